"""Sources of replies."""

from supervisor._wire.types import Chunk, Delta, Done, Request
from supervisor.providers._base import Provider
from supervisor.providers._kinds import Anthropic, Completions, Gemini, OpenAI, Responses
from supervisor.providers._local.provider import Local
from supervisor.providers._ollama import Ollama
from supervisor.providers._price import Price

__all__ = [
    "Anthropic",
    "Chunk",
    "Completions",
    "Delta",
    "Done",
    "Gemini",
    "Local",
    "Ollama",
    "OpenAI",
    "Price",
    "Provider",
    "Request",
    "Responses",
]
