"""The policy of one run."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, field
from msgspec.structs import replace

from supervisor.errors import ConfigError
from supervisor.policy._section import Count, Seconds, Section, Size, merged
from supervisor.policy._steps import ProgressPolicy, SignaturePolicy, TurnPolicy
from supervisor.policy._stream import StreamPolicy

Preset = Literal["chat", "reasoning", "agent", "code"]
NoteKind = Literal["steer", "block", "abort", "re_ask", "invalid_call"]
_Wording = Annotated[str, Meta(min_length=1, max_length=2000)]


class Policy(Section, frozen=True, kw_only=True):
    """What counts as a loop, and what is done about one."""

    preset: Preset = "agent"
    observe_only: bool = False
    """Report loops, but hold, add, block and retry nothing."""
    buffered: bool = False
    """Release a turn's text only when the turn has passed the monitors."""
    strict: bool = False
    """Halt when a monitor crashes twice, and do not go on without it."""

    escalate_after: Count = 2
    """Aborts and blocks on one provider, without progress, before the next fallback takes over."""
    halt_after: Count = 4
    """Aborts and blocks on the last provider, without progress, before the run halts."""
    return_after: Count = 3
    """Turns with progress before an escalated run returns to its first provider."""
    on_halt: Literal["end", "pause"] = "end"
    """Whether a halt ends a launched run, or pauses it for a person. A child's halt always ends it."""

    max_depth: Size = 8
    """How many levels of children a launched run may have below it."""
    max_children: Size = 1000
    """How many descendants it may have at work at once, and how many models may start below it in all."""

    hold_chars: Size = 4000
    """The most suspect text that is held back at once."""
    hold_seconds: Seconds = 8.0
    """The longest that suspect text is held back."""
    run_on_chars: Size = 32_000
    """How far a retry may run on, held, after it trips on the same structured text again."""
    max_reply_chars: Count = 4_000_000
    """An attempt that grows past this is treated as a loop."""

    note_gap: Size = 3
    """Turns that must pass between two hints."""
    notes: dict[NoteKind, _Wording | Annotated[tuple[_Wording, ...], Meta(min_length=1)]] = {}
    """Your own wordings, used in rotation. `{seen}` stands for what the monitor saw."""

    outage_seconds: Seconds = 120.0
    """How long a turn waits when every provider is down."""
    detector_seconds: Annotated[float, Meta(gt=0)] = 5.0
    """How long your own detector may take before that counts as a crash."""

    stream: StreamPolicy = field(default_factory=StreamPolicy)
    turn: TurnPolicy = field(default_factory=TurnPolicy)
    signature: SignaturePolicy = field(default_factory=SignaturePolicy)
    progress: ProgressPolicy = field(default_factory=ProgressPolicy)

    recovery: Literal["continue", "restart"] = "continue"
    """Whether a reply that looped goes on from before the loop, where its server can do that."""

    models: dict[str, dict[str, Any]] = {}
    """Settings to lay over these, for each pattern (such as `qwen3*`) that fits a model or provider."""

    def __post_init__(self) -> None:
        super().__post_init__()
        for pattern, override in self.models.items():
            if "models" in override:
                raise ConfigError(f"models: the override for {pattern!r} cannot have models of its own")
            try:
                _overridden(self, [override])
            except msgspec.ValidationError as error:
                raise ConfigError(f"models: in the override for {pattern!r}: {error}") from None


def with_polls(policy: Policy, polls: Sequence[str]) -> Policy:
    if not polls:
        return policy
    names = tuple(dict.fromkeys((*policy.signature.poll_tools, *polls)))
    return replace(policy, signature=replace(policy.signature, poll_tools=names))


def for_model(policy: Policy, *names: str | None) -> Policy:
    """Apply, in order, each override whose pattern fits one of `names`. Case is ignored."""
    overrides = [
        override
        for pattern, override in policy.models.items()
        if any(name and fnmatchcase(name.lower(), pattern.lower()) for name in names)
    ]
    return _overridden(policy, overrides) if overrides else policy


def _overridden(policy: Policy, overrides: list[dict[str, Any]]) -> Policy:
    table = msgspec.to_builtins(policy) | {"models": {}}
    for override in overrides:
        table = merged(table, override)
    return msgspec.convert(table, Policy)
