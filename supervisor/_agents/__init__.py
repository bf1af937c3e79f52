"""The supervisor, the agents that it launches, and the conversations of a caller's own loop."""
