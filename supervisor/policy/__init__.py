"""Settings: what counts as a loop, and what is done about one."""

from supervisor.policy._policy import Policy, Preset
from supervisor.policy._steps import ProgressPolicy, SignaturePolicy, ToolPolicy, TurnPolicy
from supervisor.policy._stream import StreamPolicy

__all__ = [
    "Policy",
    "Preset",
    "ProgressPolicy",
    "SignaturePolicy",
    "StreamPolicy",
    "ToolPolicy",
    "TurnPolicy",
]
