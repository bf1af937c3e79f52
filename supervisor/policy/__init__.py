"""Settings: what counts as a loop, and what is done about one."""

from supervisor.policy._policy import Policy, Preset
from supervisor.policy._thresholds import (
    ProgressPolicy,
    SignaturePolicy,
    StreamPolicy,
    ToolPolicy,
    TurnPolicy,
)

__all__ = [
    "Policy",
    "Preset",
    "ProgressPolicy",
    "SignaturePolicy",
    "StreamPolicy",
    "ToolPolicy",
    "TurnPolicy",
]
