"""The supervisor, its actors, the supervised turn and the agent loop."""
