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
"""The kind of work that the thresholds are set for."""
NoteKind = Literal["steer", "block", "abort", "re_ask", "invalid_call"]
_Wording = Annotated[str, Meta(min_length=1, max_length=2000)]


class Policy(Section, frozen=True, kw_only=True):
    """What counts as a loop, and what is done about one."""

    preset: Preset = "agent"
    """The kind of work. Under `chat`, a duplicate reply escalates at once. `reasoning` and `code` allow more
    repetition within a reply than `agent` does.
    """
    observe_only: bool = False
    """Report loops as `loop_detected` events, but hold, add, block and retry nothing."""
    buffered: bool = False
    """Release a turn's text only when the turn has passed the monitors."""
    strict: bool = False
    """Halt the run when a monitor crashes twice. Otherwise the run goes on without that monitor."""

    escalate_after: Count = 2
    """How many aborts and blocks on one provider, without progress, hand the run to the next fallback."""
    halt_after: Count = 4
    """How many aborts and blocks on the last provider, without progress, halt the run."""
    return_after: Count = 3
    """How many turns with progress return an escalated run to its first provider."""
    on_halt: Literal["end", "pause"] = "end"
    """Whether a halt ends a launched run, or pauses it for a person. A child's halt always ends it."""

    max_depth: Size = 8
    """How many levels of children a launched run may have below it."""
    max_children: Size = 1000
    """The most descendants of a run that may work at once, and the most that models may start below it."""

    hold_chars: Size = 4000
    """The most suspect text that is held back at once."""
    hold_seconds: Seconds = 8.0
    """The longest that suspect text is held back."""
    run_on_chars: Size = 32_000
    """How far a retry may go on, held back, when the same table, data or code trips the monitor again."""
    max_reply_chars: Count = 4_000_000
    """An attempt that grows past this size, or past about 500 calls, is aborted as a loop."""

    note_gap: Size = 3
    """How many turns must pass between two hints."""
    notes: dict[NoteKind, _Wording | Annotated[tuple[_Wording, ...], Meta(min_length=1)]] = {}
    """Your own wording for each kind of note to the model: a string, or a list to use in rotation. `{seen}`
    stands for what the monitor saw.
    """

    outage_seconds: Seconds = 120.0
    """How long a turn waits when every provider is down."""
    detector_seconds: Annotated[float, Meta(gt=0)] = 5.0
    """How long your own detector may take before that counts as a crash."""

    stream: StreamPolicy = field(default_factory=StreamPolicy)
    """Thresholds of the stream monitor, which watches a reply as it is written."""
    turn: TurnPolicy = field(default_factory=TurnPolicy)
    """Thresholds of the turn monitor, which compares finished replies."""
    signature: SignaturePolicy = field(default_factory=SignaturePolicy)
    """Thresholds of the signature monitor, which watches tool calls and their results."""
    progress: ProgressPolicy = field(default_factory=ProgressPolicy)
    """Thresholds of the progress monitor, which watches for turns that bring nothing new."""

    recovery: Literal["continue", "restart"] = "continue"
    """With `continue`, a reply that looped goes on from just before the loop, if its server can do that. With
    `restart`, it always starts over.
    """

    models: dict[str, dict[str, Any]] = {}
    """Overrides for each pattern, such as `qwen3*`, that matches a provider's name or model. Case is ignored,
    and all that match apply in order.
    """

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
