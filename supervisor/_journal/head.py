"""The summary that each write of a run replaces, and the columns by which runs are found and counted."""

import re
from typing import Any, Literal

from msgspec import Struct

from supervisor._journal.tally import Spent, Tally
from supervisor.events import Status
from supervisor.messages import Usage

StoredStatus = Status | Literal["queued", "running", "waiting", "paused"]
GATEWAY = "gateway"
"""The agent of a gateway's conversations."""
_NAME_CHARS = 200
PARENT_PAUSED = "parent_paused"
"""The reason of a child that is paused only because a run above it is."""
APPROVAL = "approval"
"""The reason of a waiting run that can do nothing until a person has decided on a call."""


class Head(Struct, frozen=True, omit_defaults=True):
    """A summary of a run. Each write replaces it. `trend` is the `loopy_value` of its latest turns."""

    agent: str
    status: StoredStatus
    parent: str | None = None
    conversation: bool = False
    reason: str | None = None
    detail: str | None = None
    provider: str | None = None
    turns: int = 0
    loopy_value: float = 0.0
    usage: Usage = Usage()
    cost: float = 0.0
    trend: tuple[float, ...] = ()
    interventions: int = 0
    saved_tokens: int = 0
    saved_cost: float = 0.0
    answered: bool = False
    """A gateway's conversation has given an answer, and so expects no results."""
    user: str | None = None
    """The name of the gateway's key that its requests come with."""
    client: str | None = None
    """What a gateway's client calls itself."""
    model: str | None = None
    task: str | None = None
    """Its start."""
    transcripts: bool = True
    """False if it is stored without its text."""
    can_escalate: bool = False
    """Whether it has a fallback that a person could give it to."""
    is_completion: bool = False
    tally: Tally = Tally()
    saved_by_halt: Spent = Spent()
    """The part of the saving that lasts only until the run goes on."""
    approvals: int = 0
    """How many calls, its own or its descendants', wait for a person. A child has none."""


def summary_columns(run: str, head: Head) -> dict[str, Any]:
    """Where a run has no such name, its column is empty."""
    tally = head.tally
    names = {
        "account": head.user,
        "client": head.client if head.agent == GATEWAY else head.agent,
        "model": head.model,
        "tool": tally.tool,
        "kind": tally.kind,
    }
    words = " ".join(filter(None, (run, head.agent, head.client, head.user, head.model, head.task)))
    return {column: storable((name or "")[:_NAME_CHARS]) for column, name in names.items()} | {
        "outcome": tally.outcome,
        "recovered": int(tally.recovered and head.status != "halted"),
        "tokens": min(head.usage.input_tokens + head.usage.output_tokens, 2**40),
        "cost": head.cost,
        "loop_tokens": min(tally.in_loops.tokens, 2**40),
        "loop_cost": tally.in_loops.cost,
        "words": searchable(words),
    }


def searchable(text: str) -> str:
    """The databases disagree on the case of letters outside ASCII, so it is folded here."""
    return storable(" ".join(text.casefold().split()))


def storable(name: str) -> str:
    """Replace the characters that a database's text cannot hold."""
    return re.sub("[\0\ud800-\udfff]", "\ufffd", name)


SUMMARY_COLUMNS = tuple(summary_columns("", Head("", "running")))
