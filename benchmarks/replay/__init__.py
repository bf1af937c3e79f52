"""Replays recorded Gemini and Ollama exchanges through the providers and the gateway, all on loopback."""
