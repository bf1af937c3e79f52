"""One conversation through the gateway: its session, kept in step with the history that its client sends."""

import time
from collections.abc import Mapping, Sequence

from supervisor._gateway import nodes
from supervisor._guard.ladder import Ladder
from supervisor._guard.markers import without_markers
from supervisor._guard.notes import Notes, is_note
from supervisor._journal.records import Node, State
from supervisor._journal.store import Head, StoredStatus
from supervisor._turn import snapshot
from supervisor._turn.mirror import REPLAYED, as_evidence
from supervisor._turn.session import Session
from supervisor._wire.served import Entry
from supervisor.detect._types import Observation
from supervisor.events import Loopy, ThinkingDropped
from supervisor.messages import Message, Reasoning, Text


class GatewayConversation:
    """The session's history is the client's, with what each response's node adds: notes and hidden turns."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self.id = session.reporter.run
        self.name: str | None = None
        """The key of the name that the client gave it."""
        self.credential = ""
        self.head: str | None = None
        self.stem: str | None = None
        """For the node of the response that is being made."""
        self.stored_as: str | None = None
        """The id under which the response at `head` is stored."""
        self.busy = False
        self.weight = 0
        self.used_at = time.monotonic()
        self.ends: list[int] = []
        """The length of the session's history after each of the client's messages."""
        self._keys: list[str] = []
        self._seen = 0
        """How many of those messages the monitors have had."""
        self._unanswered: tuple[str, Ladder] | None = None
        """A request that got no response, and the ladder as it found it."""
        self._evidence: list[Observation] = []
        session.keep_evidence = self._evidence.extend
        session.recorder.snapshot = self._snapshot
        session.reporter.feed.backlog = None

    def go_back(self, key: str | None, node: Node | None, evidence: Sequence[Observation], seen: int) -> None:
        """Be as the conversation was after that response, or before its first. `seen` is its length then."""
        session, state = self.session, node.state if node else None
        self.head, self._seen, self._unanswered = key, seen, None
        self.stored_as = node.stored_as if node else None
        self._evidence.clear()
        self._truncate(0)
        session.restore_evidence(list(enumerate(evidence)))
        session.ladder, session.loopy = (state.ladder, state.loopy) if state else (Ladder(), Loopy())
        session.transcript.note, session.halt_error = state.note if state else None, None
        if node and state:
            session.notes = Notes(state.notes.secret, state.notes.written, state.notes.recent)
            # The client has been at work meanwhile, so the time counts.
            snapshot.set_clock(session, state.clock + max(0.0, time.time() - node.time))

    def is_retry(self, request: str) -> bool:
        return self._unanswered is not None and self._unanswered[0] == request

    def knows(self, keys: Sequence[str], reply_at: int) -> bool:
        """Whether a history, whose last reply is at that position, needs no node from the journal."""
        return len(self._keys) > reply_at >= 0 and self._keys[reply_at] == keys[reply_at] == self.head

    async def follow(self, entries: Sequence[Entry], keys: Sequence[str], known: Mapping[str, Node]) -> None:
        session = self.session
        messages = [entry.message for entry in entries]
        after_reply = _after_last_reply(messages, len(messages))
        same = next(
            (at for at, pair in enumerate(zip(keys, self._keys, strict=False)) if pair[0] != pair[1]), None
        )
        same = min(len(keys), len(self._keys)) if same is None else same
        seen = max(same, after_reply) if same < len(self._keys) else max(same, self._seen)
        if self.is_retry(keys[-1]) and self._unanswered:
            if not session.halt_error:
                session.ladder = self._unanswered[1]
            seen = len(keys) - bool(session.halt_error and messages[-1].role == "user")

        # From the last reply that both have, since a request that failed may have left notes after it.
        self._truncate(start := _after_last_reply(messages, same))
        dropped = sum(self._add(entries[at], keys[at], known.get(keys[at])) for at in range(start, len(keys)))
        if dropped:
            session.reporter.emit(ThinkingDropped, replies=dropped)

        await session.recall()
        seen = max(min(seen, len(messages)), len(messages) - REPLAYED)
        if seen < after_reply:
            await session.observe(*self._as_evidence(messages, seen, after_reply), quiet=True)
        news = self._as_evidence(messages, max(seen, after_reply), len(messages))
        if after_reply or self.head or self._unanswered or self.name:
            await session.observe(*news)
        else:
            session.remember(*news)  # A new conversation's first token need not wait for the monitors.
        self._seen, self._unanswered = len(messages), (keys[-1], session.ladder)

    def answered(self, last: Message, stored_as: str | None) -> None:
        """Record the reply that ends the session's history. `last` is the client's message before it."""
        session, request = self.session, self._keys[-1]
        history = session.transcript.messages
        key = nodes.extended(request, history[-1])
        node = Node(
            self.id,
            self.head if self.head != key else None,
            request,
            time.time(),
            self._snapshot()[1],
            notes_on(history[self.ends[-1] - 1], last),
            tuple(history[self.ends[-1] :]),
            tuple(self._evidence),
            stored_as,
            self.stem,
        )
        session.recorder.link(key, node)
        for pointer in (nodes.head_key(self.id), *nodes.aliases(self.credential, request, last, history[-1])):
            session.recorder.link(pointer, key)
        self._keys.append(key)
        self.ends.append(session.transcript.length)
        self._evidence.clear()
        self.head, self._seen, self._unanswered, self.stored_as = key, len(self._keys), None, stored_as

    def _add(self, entry: Entry, key: str, node: Node | None) -> bool:
        """Return whether the message held thinking that no provider would now accept."""
        session, message, dropped = self.session, entry.message, False
        if message.role != "assistant":
            adders = {"user": session.add_prompt, "tool": session.add_tool_message}
            adders.get(message.role, session.transcript.add)(message)
        elif node:
            if node.notes and session.transcript.messages:
                session.transcript.append_to_last(node.notes)
            for each in node.messages:
                session.transcript.add(each)
        else:
            if is_ours(entry):
                dropped = any(isinstance(part, Reasoning) for part in message.parts)
                message = without_markers(message)
            session.transcript.add(message)
        self._keys.append(key)
        self.ends.append(session.transcript.length)
        return dropped

    def _truncate(self, count: int) -> None:
        transcript = self.session.transcript
        if transcript.length > (length := self.ends[count - 1] if count else 0) or not count:
            transcript.rewind(length)
        del self._keys[count:], self.ends[count:]

    def _as_evidence(self, messages: Sequence[Message], start: int, stop: int) -> list[Observation]:
        reply_at = _after_last_reply(messages, start) - 1
        calls = messages[reply_at].tool_calls if reply_at >= 0 else ()
        return as_evidence(self.session, [without_markers(m) for m in messages[start:stop]], calls, False)

    def _snapshot(self) -> tuple[Head, State]:
        halt = self.session.halt_error
        status: StoredStatus = "running" if self.busy else "halted" if halt else "waiting"
        return snapshot.snapshot(self.session, status, (halt.reason, str(halt)) if halt else (None, None))


def is_ours(entry: Entry) -> bool:
    """Whether the client's copy of a reply holds something that the gateway put there."""
    return entry.signed_by_us or without_markers(entry.message) is not entry.message


def notes_on(sent: Message, given: Message) -> tuple[str, ...]:
    if sent is given or isinstance(sent.content, str):
        return ()
    return tuple(
        p.text for p in sent.parts if isinstance(p, Text) and is_note(p.text) and p not in given.parts
    )


def _after_last_reply(messages: Sequence[Message], before: int) -> int:
    return next((at + 1 for at in range(before - 1, -1, -1) if messages[at].role == "assistant"), 0)
