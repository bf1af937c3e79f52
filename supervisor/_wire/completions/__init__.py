"""OpenAI's /v1/completions, in which a model writes the rest of a text."""
