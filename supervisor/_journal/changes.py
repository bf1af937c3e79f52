"""What a write to the journal is made of."""

from collections.abc import Iterator, Sequence
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from supervisor._journal import shared_texts

Kind = Literal[
    "message",  # the history as it was first sent, by position
    "view",  # what stands for the start of that history since it was compacted
    "evidence",  # the monitors' latest observations
    "call",  # the intents and results of the calls that the history has no result for yet
    "approval",  # the requests for approval of a launched run and its descendants
    "quarantine",
    "letter",  # the mailbox
    "value",  # a run's task, checkpoint and output
    "step",  # what a custom agent has done since its checkpoint
    "mirror",  # where each of a conversation's messages ends in the history
    "reply",  # the checkpoint of each of a conversation's latest replies
    "segment",  # where a gateway's messages stand in their tree, by the position of the first
    "context",  # the position of the last message that the monitors had seen, by intervention
    "sent",  # an operator's messages, in the order in which they were given
    "draft",  # the reply that is streaming, for a page that watches it
]
INHERITED: tuple[Kind, ...] = ("message", "segment")
"""What a fork has of its base."""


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
    """A record that is found by its key alone, and goes when its run does.

    One that `replaces` another is a cache: it is stored as it is, and the other is deleted. One with a
    `position` belongs with the run's message there, and stays for as long as a fork has that message.
    """

    key: str
    body: bytes
    replaces: str | None = None
    position: int | None = None


class Fork(Struct, frozen=True):
    """Gives a new run the first `length` messages of the run `base`, without copying them.

    Its batch is fenced off if the journal does not have them, as when the base has just been pruned.
    """

    base: str
    length: int


class Answer(Struct, frozen=True):
    """An order's answer. It is written with the order's effect, so that an order is carried out just once."""

    order: int
    body: bytes


class SharedText(Struct, frozen=True):
    digest: str
    body: bytes


Change = Put | Drop | Link | Fork | Answer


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

    @property
    def links(self) -> list[Link]:
        return [change for change in self.changes if type(change) is Link]

    @property
    def fork(self) -> Fork | None:
        return next((change for change in self.changes if type(change) is Fork), None)

    @property
    def size(self) -> int:
        bodies = (change.body for change in self.changes if isinstance(change, Put | Link))
        return len(self.head + self.state) + sum(map(len, (*bodies, *(body for *_, body in self.events))))

    def stored_changes(self) -> Iterator[Change | SharedText]:
        """Yield the changes, with their long strings taken out.

        A text stays as long as its run, so records that are replaced again and again keep their own.
        """
        seen: set[str] = set()
        for change in self.changes:
            if (isinstance(change, Put) and change.kind in ("message", "evidence")) or (
                isinstance(change, Link) and change.replaces is None
            ):
                body, texts = shared_texts.take_out(change.body)
                if texts:
                    yield from (SharedText(digest, texts[digest]) for digest in texts if digest not in seen)
                    seen.update(texts)
                    change = replace(change, body=body)
            yield change
