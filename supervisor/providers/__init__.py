"""Sources of replies."""

from supervisor._wire.types import Chunk, Delta, Done, Request
from supervisor.providers._base import Provider
from supervisor.providers._local.provider import Local

__all__ = ["Chunk", "Delta", "Done", "Local", "Provider", "Request"]
