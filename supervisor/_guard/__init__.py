"""The synchronous core, which makes every decision. It does no I/O, and is told the time."""
