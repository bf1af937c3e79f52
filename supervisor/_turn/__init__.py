"""The supervised turn: attempts, routing, the monitors' actors and the context window."""
