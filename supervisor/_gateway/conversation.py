"""One conversation through the gateway: a session that follows the history which its client sends."""

import time
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from supervisor._gateway import finding
from supervisor._guard.history import Checkpoint, HistorySync, Standing, SyncState, after_last_reply
from supervisor._guard.markers import without_markers
from supervisor._guard.monitors import Evidence
from supervisor._guard.notes import is_note
from supervisor._journal.records import Node, State
from supervisor._journal.store import Head, StoredStatus
from supervisor._turn import snapshot
from supervisor._turn.session import Session
from supervisor._turn.transcript_sync import TranscriptSync
from supervisor._wire.served import Entry
from supervisor.events import ThinkingDropped
from supervisor.messages import Message, Reasoning, Text


class GatewayConversation:
    """The session's history is the client's, with what each response's node adds: notes and hidden turns."""

    def __init__(self, session: Session, name: str | None = None) -> None:
        self.session = session
        self.id = session.reporter.run
        self.name = name
        """The key of the name that the client gave it."""
        self.sync = TranscriptSync(session)
        self.stem: str | None = None
        """For the node of the response that is being made."""
        self.busy = False
        self.weight = 0
        self.used_at = time.monotonic()
        self._stored_as: dict[str, str | None] = {}
        """The id under which the latest response is stored, by the key of its node."""
        session.recorder.snapshot = self._snapshot
        session.reporter.feed.backlog = None

    @property
    def head(self) -> str | None:
        """The key of the node that the conversation goes on from."""
        return self.session.guard.history.head.key or None

    @property
    def stored_as(self) -> str | None:
        return self._stored_as.get(self.head or "")

    def restore(self, line: Sequence[tuple[str, Node]], sync: SyncState | None) -> None:
        """Restore the ladder, notes and evidence of the last of these nodes, each the parent of the next.

        With no nodes, reset to an empty conversation. `sync` is what has been stored of later requests.
        """
        session, guard = self.session, self.session.guard
        evidence, checkpoints = Evidence(), []
        for key, node in line:
            evidence.add(node.evidence)
            checkpoint = Checkpoint.of(node.messages[-1], node.request, evidence.total, node.state.standing)
            checkpoints.append(replace(checkpoint, key=key))
        # What the monitors saw of a request that got no response is not stored, so they must see it again.
        history = HistorySync(checkpoints, replace(sync, seen=(), standing=None) if sync else SyncState())
        guard.restore(guard.state, line[-1][1].state.notes if line else guard.notes, evidence, history)
        guard.stand_at(line[-1][1].state.standing if line else Standing())
        self.sync.truncate(0)
        for key, node in line[-1:]:
            self._stored_as = {key: node.stored_as}
            session.clock.set(node.state.clock_after(node.time))

    def is_retry(self, request: str) -> bool:
        return self.session.guard.history.state.request == request

    def knows(self, keys: Sequence[str], reply_at: int) -> bool:
        """Whether a history, whose last reply is at that position, needs no node from the journal."""
        return len(self.sync.keys) > reply_at >= 0 and self.sync.keys[reply_at] == keys[reply_at] == self.head

    async def follow(self, entries: Sequence[Entry], keys: Sequence[str], nodes: Mapping[str, Node]) -> bool:
        """Take a request. Return whether the client heard only part of the last reply."""
        session, sync = self.session, self.sync
        messages = [without_markers(entry.message) for entry in entries]
        # A node holds only the notes of its own request, so those of one that failed are dropped.
        if sync.keys and sync.keys[-1] != self.head:
            sync.truncate(after_last_reply(messages, min(len(sync.keys), len(messages))))
        start = sync.follow(messages, keys, nodes)
        unknown = (
            entry for entry, key in zip(entries[start:], keys[start:], strict=True) if key not in nodes
        )
        thinking = (entry.message.parts for entry in unknown if is_ours(entry))
        if dropped := sum(Reasoning in map(type, parts) for parts in thinking):
            session.reporter.emit(ThinkingDropped, replies=dropped)
        news = session.guard.follow(messages, keys, background=False)
        await session.observe_news(news)
        return news.interrupted

    def answered(self, credential: str, last: Message, stored_as: str | None) -> None:
        """Store the node of the reply that ends the session's history. `last` ends the client's request."""
        session, guard, history = self.session, self.session.guard, self.session.transcript.messages
        parent, reply, end = guard.history.head, history[-1], self.sync.ends[-1]
        checkpoint = guard.replied(reply, session.clock())
        node = Node(
            run=self.id,
            parent=parent.key if parent.key not in ("", checkpoint.key) else None,
            request=checkpoint.request,
            time=time.time(),
            state=self._snapshot()[1],
            notes=notes_on(history[end - 1], last),
            messages=tuple(history[end:]),
            evidence=tuple(guard.evidence.between(parent.evidence, checkpoint.evidence)),
            stored_as=stored_as,
            stem=self.stem,
        )
        session.recorder.link(checkpoint.key, node)
        for pointer in (finding.head_key(self.id), *finding.aliases(credential, node.request, last, reply)):
            session.recorder.link(pointer, checkpoint.key)
        self.sync.mark(checkpoint.key)
        self._stored_as = {checkpoint.key: stored_as}

    def _snapshot(self) -> tuple[Head, State]:
        halt = self.session.guard.state.halt
        status: StoredStatus = "running" if self.busy else "halted" if halt else "waiting"
        return snapshot.snapshot(self.session, status, halt or (None, None))


def is_ours(entry: Entry) -> bool:
    """Whether the client's copy of a reply holds something that the gateway put there."""
    return entry.signed_by_us or without_markers(entry.message) is not entry.message


def notes_on(sent: Message, given: Message) -> tuple[str, ...]:
    if sent is given or isinstance(sent.content, str):
        return ()
    return tuple(
        p.text for p in sent.parts if isinstance(p, Text) and is_note(p.text) and p not in given.parts
    )
