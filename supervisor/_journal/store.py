"""What the journal needs from a database."""

from collections.abc import Sequence
from typing import Literal, Protocol, get_args

from msgspec import Struct

from supervisor.errors import JournalError
from supervisor.events import Status
from supervisor.messages import Usage

Kind = Literal[
    "message",  # the history as it was first sent, by position
    "view",  # what stands for the start of that history since it was compacted
    "evidence",  # the monitors' latest observations
    "call",  # the intents and results of the calls that the history has no result for yet
    "quarantine",
    "letter",  # the mailbox
    "value",  # a run's task, checkpoint and output
    "step",  # what a custom agent has done since its checkpoint
    "mirror",  # where each of a conversation's messages ends in the history
]
StoredStatus = Status | Literal["queued", "running", "waiting", "paused"]
UNFINISHED = ("queued", "running", "waiting", "paused")
STATUSES: tuple[str, ...] = (*get_args(Status), *UNFINISHED, "interrupted")
Verdict = Literal["right", "wrong"]


class Unreachable(JournalError):
    """The database is down, and may come back."""


class Head(Struct, frozen=True):
    """A run at a glance. Each write replaces it. `trend` is the `loopy_value` of its latest turns."""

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


class StoredRun(Struct, frozen=True):
    """`owned` means that a live process has it. `version` grows with each write and each claim.

    A run with a `queue` is a fleet's, and that is its Temporal task queue.
    """

    id: str
    head: Head
    created: float
    updated: float
    version: int
    seq: int
    owned: bool
    queue: str | None = None

    @property
    def status(self) -> str:
        """One of `STATUSES`. A paused run waits for a person, so it is never interrupted."""
        active = ("running",) if self.head.conversation else ("running", "waiting")
        return "interrupted" if self.head.status in active and not self.owned else self.head.status


class Selection(Struct, frozen=True):
    """Which runs to list. `text` is part of an id or an agent's name; `before` is a `created` and an id."""

    statuses: Sequence[str] = ()
    agent: str | None = None
    text: str | None = None
    before: tuple[float, str] | None = None


class Put(Struct, frozen=True):
    kind: Kind
    key: int
    body: bytes


class Drop(Struct, frozen=True):
    """Deletes the records from `start`, up to but without `stop`."""

    kind: Kind
    start: int = 0
    stop: int = 2**62

    def deletes(self, change: "Change") -> bool:
        """Whether `change` puts one of those records."""
        return type(change) is Put and change.kind == self.kind and self.start <= change.key < self.stop


class Link(Struct, frozen=True):
    """A record that is found by its key alone, and goes when its run does."""

    key: str
    body: bytes


class Answer(Struct, frozen=True):
    """An order's answer. It is written with the order's effect, so that an order is carried out just once."""

    order: int
    body: bytes


Change = Put | Drop | Link | Answer


class Batch(Struct, frozen=True):
    """One run's changes. They apply only if the stored run still has `version`, which is 0 for a new one."""

    run: str
    version: int
    head: bytes
    state: bytes
    changes: Sequence[Change] = ()
    events: Sequence[tuple[int, str, bytes]] = ()
    """Each one's `seq`, type and JSON."""
    spend: Sequence[tuple[str, int, float]] = ()
    """A provider, an hour since the epoch, and a cost to add."""
    parent_version: int = 0
    """What a new child's parent must have, so that a process that has lost a run can give it no child."""
    queue: str | None = None


class Store(Protocol):
    """Every method blocks, and raises `JournalError` for any trouble. One thread uses a store at a time."""

    def write(self, batches: Sequence[Batch]) -> set[str]:
        """Apply all in one durable transaction, except those of runs that were fenced off; return those."""

    def claim(self, run: str, ticket: float | None = None) -> tuple[StoredRun, bytes] | None:
        """Own a run, fence its last owner off from it and its descendants, and return it with its state.

        Raises `UsageError` if another live process owns it. A scheduler's `ticket` overrides that, unless
        a later ticket has been used.
        """

    def release(self, run: str) -> None:
        """Give up a claim that came to nothing."""

    def run(self, run: str) -> StoredRun | None: ...

    def state(self, run: str) -> tuple[StoredRun, bytes] | None:
        """As `claim` gives, for a run that is guarded only by its version."""

    def links(self, keys: Sequence[str]) -> dict[str, bytes]: ...

    def runs(
        self,
        *,
        unfinished: bool = False,
        parent: str | None = None,
        limit: int | None = None,
        among: Selection | None = None,
    ) -> list[StoredRun]:
        """Newest first."""

    def counts(self) -> dict[str, int]:
        """How many runs have each of `STATUSES`."""

    def records(self, run: str, kind: Kind, start: int = 0, stop: int = 2**62) -> list[tuple[int, bytes]]:
        """Keys and bodies, in the order of the keys."""

    def extent(self, run: str, kind: Kind) -> int:
        """One more than the last key, or 0."""

    def events(self, run: str, after: int, limit: int, types: Sequence[str] = ()) -> list[bytes]: ...

    def position(self, *, seconds: float = 0.0) -> int:
        """That of the last event of any run, up to `seconds` ago. None is ever written at or before it."""

    def feed(
        self, after: int, through: int, limit: int, run: str | None = None, types: Sequence[str] = ()
    ) -> list[tuple[int, bytes]]:
        """All runs' events with their positions, in the order in which they were written."""

    def mark(self, run: str, intervention: int, verdict: Verdict | None) -> None: ...

    def marks(self, run: str | None = None) -> list[tuple[str, int, Verdict]]: ...

    def order(self, run: str, body: bytes, seconds: float) -> int:
        """Leave an order for whoever owns a run within that time. Return its number."""

    def ordered(self) -> list[str]:
        """The runs that this store owns, and that have orders."""

    def unanswered(self, run: str) -> list[bytes]:
        """A run's orders that have no answer yet, whoever owns it."""

    def take_orders(self, run: str) -> list[tuple[int, bytes]]:
        """Those that have no answer yet, oldest first, if this store owns the run."""

    def answer(self, order: int, body: bytes) -> None: ...

    def collect(self, order: int) -> bytes | None:
        """An order's answer, if it has one."""

    def withdraw(self, order: int) -> bool:
        """Forget an order, and say whether that was before anyone took it."""

    def spend(self, since_hour: int) -> list[tuple[str, int, float]]: ...

    def prune(self, before: float, *, dry_run: bool = False) -> list[str]:
        """Delete each run that had ended by then, with its children. Return their ids."""

    def close(self) -> None:
        """Give up every run."""
