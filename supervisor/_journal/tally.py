"""What became of a run, in the terms of the report. Whoever writes the run keeps this up to date."""

from collections.abc import Iterable
from typing import Literal, NamedTuple, get_args

from msgspec import Struct
from msgspec.structs import replace

from supervisor._guard.notes import is_note
from supervisor.events import Action
from supervisor.messages import Message, Text, Usage

Outcome = Literal["clean", "would_steer", "steered", "would_stop", "stopped"]
"""From the mildest to the gravest. A stop is any intervention that does more than steer."""
OUTCOMES: tuple[Outcome, ...] = get_args(Outcome)
STOPS: tuple[Outcome, ...] = ("would_stop", "stopped")
TASK_CHARS = 500
OPENING_MESSAGES = 20
"""How many of a run's first messages its task is sought in."""


class Spent(NamedTuple):
    tokens: int = 0
    cost: float = 0.0

    @classmethod
    def of(cls, usage: Usage, cost: float) -> "Spent":
        return cls(usage.input_tokens + usage.output_tokens, cost)

    def plus(self, other: "Spent") -> "Spent":
        return Spent(self.tokens + other.tokens, self.cost + other.cost)


class Tally(Struct, frozen=True, omit_defaults=True):
    """`kind` and `tool` are those of the first intervention with the run's `outcome`.

    A loop's cost is counted only while it is observed, since then it is really spent. It runs from the first
    turn that brought nothing new to the last that a monitor objected to, or from the onset inside a reply.
    """

    outcome: Outcome = "clean"
    kind: str | None = None
    tool: str | None = None
    recovered: bool = False
    """Since its last stop it has made progress, or has given an answer."""
    in_loops: Spent = Spent()
    stopped_turn: int = -1
    was_let_through: bool = False
    """The last stop was only observed."""
    since: int = 0
    pending: Spent = Spent()
    """What the turns from `since` on have cost, and is not yet `in_loops`."""

    def intervened(self, action: Action, enforced: bool, turn: int, kind: str, tool: str | None) -> "Tally":
        outcome = OUTCOMES[(1 if action == "steer" else 3) + enforced]
        graver = OUTCOMES.index(outcome) > OUTCOMES.index(self.outcome)
        tally = replace(self, outcome=outcome, kind=kind, tool=tool) if graver else self
        if action == "steer":
            return tally
        return replace(tally, recovered=False, stopped_turn=turn, was_let_through=not enforced)

    def replied(
        self, turn: int, since: int, spent: Spent, *, is_answer: bool, after_onset: Spent | None = None
    ) -> "Tally":
        """`since` is the first turn after the last progress. `after_onset` is for a loop inside the reply."""
        pending = self.pending if since == self.since else Spent()
        if self.was_let_through and turn == self.stopped_turn:
            if after_onset is not None:
                return replace(self, in_loops=self.in_loops.plus(after_onset), since=since, pending=pending)
            return replace(
                self, in_loops=self.in_loops.plus(pending).plus(spent), since=since, pending=Spent()
            )
        got_out = self.outcome in STOPS and (is_answer or since > self.stopped_turn)
        pending = pending.plus(spent) if since <= turn else Spent()
        return replace(self, recovered=self.recovered or got_out, since=since, pending=pending)


def task_in(messages: Iterable[Message]) -> str | None:
    """Return the first thing that a user wrote. Coding CLIs put blocks of context in tags before it."""
    parts = (part for message in messages if message.role == "user" for part in message.parts)
    texts = [part.text.strip() for part in parts if isinstance(part, Text) and not is_note(part.text)]
    return next(filter(None, (*map(_after_blocks, texts), *texts[-1:])), None)


def _after_blocks(text: str) -> str:
    at = 0
    while text.startswith("<", at) and (name := text[at + 1 : at + 64].partition(">")[0]):
        if (end := text.find(f"</{name}>", at)) < 0:
            break
        at = end + len(name) + 3
        while text[at : at + 1].isspace():
            at += 1
    return text[at:]
