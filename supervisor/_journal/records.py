"""What a run's records hold. With the tables, this is the journal's format.

Add only fields with defaults, and change no default: most are not stored.
"""

import time
from collections.abc import Iterator, Sequence
from typing import Any, Literal

from msgspec import Raw, Struct

from supervisor._guard.history import Standing, SyncState
from supervisor._guard.ladder import Ladder, Source
from supervisor._guard.notes import Notes
from supervisor._journal.codec import decode, decode_event
from supervisor._journal.store import Store
from supervisor.detect._types import Observation
from supervisor.errors import HaltReason
from supervisor.events import ApprovalOutcome, ApprovalRequested, Event, Loopy
from supervisor.messages import Channel, Message, ToolCall, ToolResult

TASK, CHECKPOINT, OUTPUT = range(3)
"""The keys of `value` records."""

ELSEWHERE = -1
"""The position of a reply that another run holds, that was not stored, or that format 1 has none for."""

Stage = Literal["idle", "working", "claimed"]
"""Whether the built-in loop owes nothing, owes a reply, or has given an answer that is yet to be checked."""

OrderAction = Literal["message", "pause", "continue", "escalate", "cancel"]
Answer = Literal["approve", "deny"]
Hold = Literal["paused", "cancelled"]


class Packed(Struct, frozen=True):
    """A user's value as JSON data. `type` names its class, and is empty for plain data."""

    data: Any
    type: str = ""


class View(Struct, frozen=True):
    """`messages` stand for the first `length` of the history."""

    messages: tuple[Message, ...]
    length: int


class Intent(Struct, frozen=True):
    """A call that may have begun. Without a `result`, its outcome is unknown, unless a `child` has it."""

    call: ToolCall
    result: ToolResult | None = None
    child: str | None = None


class Approval(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A request for approval. Once it is `closed`, no call can use it, and only its event has the arguments.

    A resumed call finds its request by `key`. `signature` is that of the tool and the arguments.
    """

    request: ApprovalRequested
    key: str
    signature: str
    outcome: ApprovalOutcome | None = None
    reason: str | None = None
    closed: bool = False


class Quarantined(Struct, frozen=True):
    """The unreleased text of an aborted attempt, kept for audit. `chars` is its length before clipping.

    `attempt` is the end of what was written on the `channel` at fault, released or not, from `start` on.
    """

    intervention: str
    provider: str
    text: str
    chars: int
    channel: Channel = "text"
    attempt: str = ""
    start: int = 0


class StoredLetter(Struct, frozen=True):
    body: Packed
    source: Source
    steering: bool = False
    sent: int | None = None
    """The key of its `Sent` record, if an operator wrote it."""


class Sent(Struct, frozen=True):
    """An operator's message. It is `read` once the model, or a custom agent's code, has been given it."""

    text: str
    time: float
    read: bool = False


CALL_STEP = "call "
"""How the key of a step begins if it is a tool call."""


class Step(Struct, frozen=True, omit_defaults=True):
    """One thing that a custom agent did. `key` says what was asked, and `outcome` is None until it ends."""

    key: str
    outcome: Packed | None = None
    child: str | None = None
    """The run that a call to an agent has started."""
    has_effect: bool = False
    """It is a call that must not run again, even after a restart."""
    follows_message: bool = False
    """The agent's code had received a message by then."""
    restarted: bool = False
    """The agent has been restarted since."""


class Checkpoint(Struct, frozen=True):
    value: Packed | None = None
    opened: bool = False
    """The task had been put to the model."""


class BudgetState(Struct, frozen=True, omit_defaults=True):
    """What was spent since a person last wrote. All but `own_turns` includes the children's."""

    turns: int = 0
    own_turns: int = 0
    tokens: int = 0
    cost: float = 0.0
    seconds: float = 0.0
    matched: tuple[str, ...] = ()
    delegations: int = 0
    """The children that models have started."""
    denials: tuple[str, ...] = ()
    """The signatures of the latest calls that were denied approval, and not given it since."""
    denied_turns: tuple[int, ...] = ()
    """The turns in which the latest of this run's own calls were denied."""


class AgentState(Struct, frozen=True):
    """What only a launched run has."""

    finishing: bool = False
    paused: str | None = None
    stage: Stage = "idle"
    finish: str | None = None
    baseline: dict[str, str] | None = None
    satisfied: tuple[str, ...] = ()
    fewest_missing: int | None = None
    missing: tuple[str, ...] = ()
    restarts: tuple[float, ...] = ()
    invalid_answers: int = 0


class Unread(Struct, frozen=True):
    """An operator's message, and the key of its record."""

    key: int
    sent: Sent


class OrderState(Struct, frozen=True, omit_defaults=True):
    """What an operator's orders have done to a gateway's run. `time` is that of the latest."""

    time: float = 0.0
    hold: Hold | None = None
    sent: int = 0
    """How many messages it has been sent."""
    unread: tuple[Unread, ...] = ()
    fallback: str | None = None
    """The provider that its next attempt must go to."""
    reopened: float = 0.0
    """Its halts up to this time are void."""


class LastRequest(Struct, frozen=True, omit_defaults=True):
    """What an order needs to know of the latest request of a gateway's run."""

    name: str = ""
    """The key of the name that it came with, even if that was busy."""
    unanswered: str = ""
    """Its own key, until it has a response."""
    is_opening: bool = False
    """Its history has no reply, or only ones that the gateway never gave, such as examples."""
    is_completion: bool = False
    providers: tuple[str, ...] = ()


class State(Struct, frozen=True, omit_defaults=True):
    """The small, changing part of a run. Each write replaces it. `saved_at` is the system's time then."""

    ladder: Ladder
    notes: Notes
    budget: BudgetState
    clock: float = 0.0
    loopy: Loopy = Loopy()
    note: str | None = None
    notes_on_last: int = 0
    quarantined: int = 0
    progress_turn: int = 0
    halt: tuple[HaltReason, str] | None = None
    rejected: bool = False
    agent: AgentState | None = None
    rehearsal: Ladder | None = None
    turns: int | None = None
    saved_at: float | None = None
    sync: SyncState | None = None
    """For a history that a caller or a client owns."""
    main_halt: tuple[HaltReason, str] | None = None
    """A gateway's run is halted, though the rest of this state may be that of a later side request."""
    copy: tuple[str, str] | None = None
    """The link of a copy of a gateway's long history, and the node that this history has reached since."""
    orders: OrderState | None = None
    request: LastRequest | None = None

    @property
    def standing(self) -> Standing:
        return Standing(self.ladder, self.rehearsal, self.loopy, self.note, self.turns)

    def clock_after(self, saved_at: float) -> float:
        """Return the run's time now, if the time since the system's `saved_at` counts."""
        return self.clock + max(0.0, time.time() - saved_at)


class Segment(Struct, frozen=True, omit_defaults=True):
    """Messages at consecutive positions, of which the first follows the one at `parent`.

    `keys` are digests of their content. An `aside` is on no line: a note, or a client's version of the past.
    One that is `detached` came in a request that had no reply in it: a side request, or a summary.
    """

    parent: int | None
    keys: tuple[str, ...]
    aside: bool = False
    detached: bool = False


class Patch(Struct, frozen=True):
    """What a response adds to its client's history, for providers.

    `notes` went on the client's last message, and `messages` followed it: any hidden turns, and the reply.
    """

    notes: tuple[str, ...]
    messages: tuple[Message, ...]


class Kept(Struct, frozen=True):
    """A `StoredResponse`: its id, its link, and how many items its request and its output had.

    `digest` is of the request's items, as the client wrote them, after any opening system messages.
    """

    id: str
    key: str
    inputs: int
    outputs: int
    digest: str


class Node(Struct, frozen=True, omit_defaults=True):
    """A gateway's response, linked by the history that it ends; or a halt, which has no `messages`.

    Nodes form a tree. `notes` and `messages` are its `Patch`, and `evidence` is what the monitors saw since
    the `parent`. A history that went on from no known reply has a `stem`: the key of its own last reply, or
    "" if it had none.
    """

    run: str
    parent: str | None
    request: str
    time: float
    state: State
    notes: tuple[str, ...]
    messages: tuple[Message, ...]
    evidence: tuple[Observation, ...]
    stem: str | None = None
    stored: Kept | None = None
    position: int | None = None
    """That of its last message, among its run's."""
    first: str | None = None
    """The request of its earliest ancestor."""
    snapshot: bool = False
    """The monitors' state after it may be in the journal."""
    content: str | None = None
    """A key of its request and its reply, without call ids. It was taken before any secret was hidden."""
    call_ids: tuple[str, ...] | None = None
    """Those of its reply, if it is stored without its messages and its evidence."""


class StoredResponse(Struct, frozen=True, omit_defaults=True):
    """The items, as the client has them, that a response of the Responses API added to the one before.

    `previous` is that one's id, and `after` its link. `opening` takes the place of the chain's first items,
    and `items` that of its last `replaced`.
    """

    previous: str | None
    items: list[Raw]
    after: str | None = None
    opening: list[Raw] = []
    replaced: int = 0


class Order(Struct, frozen=True):
    """What a person wants of a run. A `letter` is delivered as it is.

    `text` is a `message`, or the reason for an answer to the request for approval that has `call_id`.
    """

    action: OrderAction | Answer | Literal["letter"]
    text: str = ""
    letter: StoredLetter | None = None
    on_behalf_of: str | None = None
    """The run that was paused or cancelled, if this one only has a request in hand under that run's name."""
    call_id: str = ""


def pending_approvals(store: Store, run: str) -> list[ApprovalRequested]:
    approvals = (decode(body, Approval) for _, body in store.records(run, "approval"))
    return [each.request for each in approvals if each.outcome is None]


def whole_history(store: Store, run: str) -> list[Message]:
    """Every committed message, with those that compaction has since taken from the model's view."""
    return [decode(body, Message) for _, body in store.records(run, "message")]


def stored_events(store: Store, run: str, types: Sequence[str] = ()) -> Iterator[Event]:
    after = 0
    while page := store.events(run, after, 1000, types):
        for event in map(decode_event, page):
            after = event.seq
            yield event


def open_calls(store: Store, run: str) -> list[Intent | Step]:
    """The calls that have begun and have no result: the model's, then those of the agent's own code."""
    intents = (decode(body, Intent) for _, body in store.records(run, "call"))
    steps = (decode(body, Step) for _, body in store.records(run, "step"))
    return [
        *(intent for intent in intents if intent.result is None),
        *(step for step in steps if step.key.startswith(CALL_STEP) and step.outcome is None),
    ]
