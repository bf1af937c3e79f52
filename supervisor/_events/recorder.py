"""One run's changes, on their way to the journal."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from supervisor._events.feed import Signal
from supervisor._journal import codec, redaction
from supervisor._journal.changes import Answer, Batch, Change, Drop, Fork, Kind, Link, Put
from supervisor._journal.journal import Journal
from supervisor._journal.records import State
from supervisor._journal.store import Head
from supervisor.errors import JournalError
from supervisor.events import Event


class Recorder:
    """Gathers changes, and writes them with the run's state. Without a journal it does nothing.

    A write may start at any `await`, so changes that belong together have none between them, or are made
    inside `together`. An event is published only once it is durable: no one sees what a crash can undo.
    """

    snapshot: Callable[[], tuple[Head, State]]
    publish: Callable[[Event], None]
    on_event: "Callable[[Event, Recorder], None] | None" = None
    on_failure: Callable[[], None] | None = None
    parent: "Recorder | None" = None
    """Is written with this one, since its budget counts what this run has spent."""
    optional = False
    """While the journal cannot be written, `commit` does not wait and events are published at once."""

    def __init__(self, run: str, journal: Journal | None = None) -> None:
        self.journal = journal
        self.version = 0
        self.error: JournalError | None = None
        self.secrets: Sequence[str] = ()
        """What only this run knows, and must neither store nor report."""
        self._run = run
        self._changes: list[Change] = []
        self._events: list[Event] = []
        self._spend: list[tuple[str, int, float]] = []
        self._dirty = False
        self._holds = 0
        self._submitted: list[list[Event]] = []
        self._written = 0
        self._changed = Signal()

    @property
    def active(self) -> bool:
        return self.journal is not None and self.error is None

    def touch(self) -> None:
        """Have the run's state written soon."""
        if not self._dirty and self.journal and not self.error:
            self._dirty = True
            self.journal.soon(self)

    def put(self, kind: Kind, key: int, value: object) -> None:
        if self.journal and (self.journal.transcripts or kind in redaction.KINDS):
            self._change(Put(kind, key, self.journal.encode(value, self.secrets)))

    def link(self, key: str, value: object, position: int | None = None) -> None:
        """With a `position`, forks that have the message there need the link too."""
        if self.journal and (self.journal.transcripts or redaction.is_kept(value)):
            value = value if self.journal.transcripts else redaction.bare_link(value)
            self._change(Link(key, self.journal.encode(value, self.secrets), position=position))

    def cache(self, key: str, value: object, replaces: str) -> None:
        """Link a value that can be worked out again, in the place of another."""
        if self.journal and self.journal.transcripts:
            self._change(Link(key, self.journal.encode(value, self.secrets), replaces))

    def post(self, key: str, message: object) -> None:
        """Put a webhook's message in the outbox, in the place of any draft of it."""
        if self.journal:
            self._change(Link(key, self.journal.encode(message, self.secrets), replaces=key))

    def fork(self, fork: Fork) -> None:
        self._change(fork)

    def answer(self, order: int, body: bytes) -> None:
        self._change(Answer(order, body))

    def drop(self, kind: Kind, key: int | None = None) -> None:
        """Delete one record, or all of a kind."""
        self._drop(Drop(kind) if key is None else Drop(kind, key, key + 1))

    def drop_from(self, kind: Kind, start: int) -> None:
        self._drop(Drop(kind, start))

    def event(self, event: Event) -> None:
        if self.on_event:
            self.on_event(event, self)
        if self.active:
            self._events.append(event)
            self.touch()
        else:
            self.publish(event)

    def spend(self, provider: str, hour: int, cost: float) -> None:
        if self.active:
            self._spend.append((provider, hour, cost))
            self.touch()

    @contextmanager
    def together(self) -> Iterator[None]:
        """Write nothing until the block ends. It must be brief, and must not `commit`."""
        self._holds += 1
        try:
            yield
        finally:
            self._holds -= 1
            if self.journal and self._dirty and not self._holds:
                self.journal.soon(self)
            self._changed.notify()

    @property
    def held(self) -> bool:
        return self._holds > 0 and self.active

    async def released(self) -> None:
        while self.held:
            await self._changed.wait()

    async def commit(self) -> None:
        """Wait until all so far is durable, or raise `JournalError`."""
        await self.released()
        self.seal()
        wanted = self._written + len(self._submitted)
        while self._written < wanted and not self.error:
            await self._changed.wait()
        if self.error:
            raise type(self.error)(str(self.error))

    def seal(self) -> None:
        if self._holds or not (self._dirty and self.journal and self.active):
            return
        encode, secrets = self.journal.encode, self.secrets
        (head, state), events = self.snapshot(), self._events
        if not self.journal.transcripts:
            head, events = redaction.bare_head(head), [*map(redaction.bare_event, events)]
        batch = Batch(
            run=self._run,
            version=self.version,
            head=encode(head, secrets),
            state=encode(state, secrets),
            changes=self._changes,
            events=[(event.seq, event.type, codec.encode(event)) for event in events],
            spend=self._spend,
            parent_version=self.parent.version if self.parent else 0,
        )
        self._submitted.append(self._events)
        self._changes, self._events, self._spend, self._dirty = [], [], [], False
        self.version += 1
        self.journal.submit(self, batch)
        if self.parent:
            self.parent.seal()

    def written(self) -> None:
        self._written += 1
        for event in self._submitted.pop(0) if self._submitted else ():
            self.publish(event)
        self._changed.notify()

    def fail(self, error: JournalError) -> None:
        if self.error is None and self.journal:
            self.error = error
            self._changes, self._events = [], []
            self._submitted.clear()
            self._changed.notify()
            if self.on_failure:
                self.on_failure()

    def detach(self) -> None:
        while self._submitted:
            self.written()
        events, self.journal = self._events, None
        self._changes, self._events, self._spend = [], [], []
        for event in events:
            self.publish(event)

    def _drop(self, drop: Drop) -> None:
        """A record that is dropped before it was written, as a quick call's result is, is never written."""
        self._changes = [change for change in self._changes if not drop.deletes(change)]
        self._change(drop)

    def _change(self, change: Change) -> None:
        if self.active:
            self._changes.append(change)
            self.touch()
