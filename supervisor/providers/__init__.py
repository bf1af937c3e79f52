"""Sources of replies."""

from supervisor._wire.types import Chunk, Delta, Done, Request
from supervisor.providers._base import Provider

__all__ = ["Chunk", "Delta", "Done", "Provider", "Request"]
