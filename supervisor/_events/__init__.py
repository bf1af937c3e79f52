"""How a run's events and records reach subscribers, the log and the journal."""
