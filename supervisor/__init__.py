"""Run LLM agents under a supervisor that detects loops, and steers, retries or escalates."""

from supervisor._agents.agent import Agent
from supervisor._agents.context import Context
from supervisor._agents.conversation import Conversation, Turn
from supervisor._agents.outcome import RunResult
from supervisor._agents.run import Run
from supervisor._agents.supervisor import Supervisor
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
