"""Run LLM agents under a supervisor that detects loops, and steers, retries or escalates."""

from importlib import import_module
from typing import TYPE_CHECKING

from supervisor._guard.guard import Guard, Verdict
from supervisor.detect import Draft, Finding
from supervisor.errors import (
    ConfigError,
    Halted,
    JournalError,
    ProviderError,
    ProvidersUnavailable,
    SupervisorError,
    UsageError,
)
from supervisor.messages import Image, Marker, Message, Reasoning, Retraction, Text
from supervisor.policy import Policy

if TYPE_CHECKING:
    from supervisor._agents.agent import Agent
    from supervisor._agents.context import Context
    from supervisor._agents.conversation import Conversation, Turn
    from supervisor._agents.outcome import RunResult
    from supervisor._agents.run import Run
    from supervisor._agents.supervisor import Supervisor
    from supervisor.tools import tool

__all__ = [
    "Agent",
    "ConfigError",
    "Context",
    "Conversation",
    "Draft",
    "Finding",
    "Guard",
    "Halted",
    "Image",
    "JournalError",
    "Marker",
    "Message",
    "Policy",
    "ProviderError",
    "ProvidersUnavailable",
    "Reasoning",
    "Retraction",
    "Run",
    "RunResult",
    "Supervisor",
    "SupervisorError",
    "Text",
    "Turn",
    "UsageError",
    "Verdict",
    "tool",
]

# These need anyio, which a program that uses only the Guard does not load.
_ON_FIRST_USE = {
    "Agent": "_agents.agent",
    "Context": "_agents.context",
    "Conversation": "_agents.conversation",
    "Run": "_agents.run",
    "RunResult": "_agents.outcome",
    "Supervisor": "_agents.supervisor",
    "Turn": "_agents.conversation",
    "tool": "tools",
}
_SUBMODULES = ("checks", "providers", "stop", "tools")

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name in _SUBMODULES:
            return import_module(f"{__name__}.{name}")
        if name not in _ON_FIRST_USE:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_ON_FIRST_USE[name]}"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *_ON_FIRST_USE, *_SUBMODULES})
