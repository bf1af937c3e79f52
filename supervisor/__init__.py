"""Run LLM agents under a supervisor that detects loops, and steers, retries or escalates."""

from supervisor._runtime.agent import Agent
from supervisor._runtime.context import Context
from supervisor._runtime.conversation import Conversation, Turn
from supervisor._runtime.outcome import RunResult
from supervisor._runtime.run import Run
from supervisor._runtime.supervisor import Supervisor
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
from supervisor.tools import tool

__all__ = [
    "Agent",
    "ConfigError",
    "Context",
    "Conversation",
    "Draft",
    "Finding",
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
    "tool",
]
