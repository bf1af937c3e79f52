"""Decisions: the ladder, notes, text release and circuit breakers. Synchronous, with no I/O."""
