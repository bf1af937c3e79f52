"""API formats, in both directions. Synchronous, with no I/O."""
