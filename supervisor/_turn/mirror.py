"""Keeps a session's history in step with the list of messages that a caller holds."""

import hashlib
from collections.abc import Sequence

from msgspec.structs import replace

from supervisor._guard.ladder import Source
from supervisor._guard.markers import without_markers
from supervisor._turn.session import Session
from supervisor.detect._types import Committed, Observation, Results
from supervisor.messages import Image, Message, ToolCall, ToolResult

REPLAYED = 256
"""How much of a history that predates the conversation is given to the monitors."""


class Mirror:
    """The caller's list lacks our notes, hidden turns and signatures.

    Where that list still starts as it did, providers get what they got before. From the first change
    on, they get the caller's version, and the monitors keep their evidence either way.
    """

    def __init__(self, session: Session) -> None:
        self._session = session
        self._keys: list[str] = []
        self._ends: list[int] = []
        """The length of the session's history after each of the caller's messages."""
        self._reply: Message | None = None
        self._reply_at = 0
        self._calls: Sequence[ToolCall] = ()
        """Those that the next results answer."""

    def restore(self, entries: Sequence[tuple[str, int]]) -> None:
        self._keys, self._ends = [key for key, _ in entries], [end for _, end in entries]

    def committed(self, reply: Message) -> None:
        self._calls = reply.tool_calls
        self._reply, self._reply_at = reply, len(self._keys)
        self._mark(reply)

    async def follow(self, given: Sequence[Message], *, background: bool) -> bool:
        """Return whether the caller has cut our last reply short, as when its speech was interrupted."""
        session = self._session
        messages = [
            message for message in map(without_markers, given) if message.role != "assistant" or message.parts
        ]
        keys = [_key(message) for message in messages]
        same = next((at for at, (a, b) in enumerate(zip(keys, self._keys, strict=False)) if a != b), None)
        same = min(len(keys), len(self._keys)) if same is None else same
        after_reply = 1 + max((at for at, m in enumerate(messages) if m.role == "assistant"), default=-1)

        unseen = max(same, len(messages) - REPLAYED)
        changed = same < len(self._keys)
        ours = self._reply.text if self._reply and same == self._reply_at else ""
        theirs = messages[same] if changed and same < len(messages) else None
        cut_short = bool(
            ours and theirs and theirs.role == "assistant" and ours.startswith(theirs.text.rstrip(" .…-—"))
        )
        if changed:
            unseen = max(same, after_reply)
            if same and self._ends[same - 1] < session.transcript.compacted:
                same = 0
            session.transcript.rewind(self._ends[same - 1] if same else 0)
            del self._keys[same:], self._ends[same:]
            session.recorder.drop_from("mirror", same)

        for message in messages[same:]:
            # Signed thinking is bound to all that came before it.
            self._add(replace(message, origin=None) if changed else message)

        if unseen == len(messages) and messages[-1].role == "user" and (changed or session.halt_error):
            unseen -= 1  # asking for another answer to the same message is asking it again
        earlier = (messages[at] for at in range(unseen - 1, -1, -1) if messages[at].role == "assistant")
        self._calls = next(earlier, Message("user")).tool_calls
        if unseen < after_reply:
            await session.observe(*self._evidence(messages[unseen:after_reply], False), quiet=True)
        await session.observe(*self._evidence(messages[max(unseen, after_reply) :], background))
        return cut_short

    async def extend(self, messages: Sequence[Message]) -> None:
        """Follow a list that is known to have only grown, by these messages."""
        for message in messages:
            self._add(message)
        await self._session.observe(*self._evidence(messages, False))

    def _add(self, message: Message) -> None:
        session = self._session
        adders = {"user": session.add_prompt, "tool": session.add_tool_message}
        adders.get(message.role, session.transcript.add)(message)
        self._mark(message)

    def _mark(self, message: Message) -> None:
        self._keys.append(_key(message))
        self._ends.append(self._session.transcript.length)
        self._session.recorder.put("mirror", len(self._keys) - 1, (self._keys[-1], self._ends[-1]))

    def _evidence(self, messages: Sequence[Message], background: bool) -> list[Observation]:
        return as_evidence(self._session, messages, self._calls, background)


def as_evidence(
    session: Session, messages: Sequence[Message], open_calls: Sequence[ToolCall], background: bool
) -> list[Observation]:
    """What the monitors are to see of a caller's messages. Each prompt among them moves the ladder."""
    now, calls = session.clock(), {call.id: call for call in open_calls}
    evidence: list[Observation] = []
    for message in messages:
        if message.role == "user":
            after_results = bool(evidence) and isinstance(evidence[-1], Results)
            source: Source = "background" if background else "person"
            evidence.append(session.hear(message, source, after_results=after_results))
        elif message.role == "assistant":
            calls = {call.id: call for call in message.tool_calls}
            evidence.append(Committed(message, now))
        elif call := calls.get(message.tool_call_id or ""):
            images = tuple(part for part in message.parts if isinstance(part, Image))
            results = [ToolResult(call, message.text, message.is_error, images=images)]
            if evidence and isinstance(last := evidence[-1], Results):
                results += last.results
                evidence.pop()
            order = list(calls)
            evidence.append(Results(tuple(sorted(results, key=lambda r: order.index(r.call.id))), now))
    return evidence


def _key(message: Message) -> str:
    """A digest of what survives a trip through a caller's dicts."""
    images = tuple(part.url for part in message.parts if isinstance(part, Image))
    calls = tuple((call.id, call.name, call.arguments) for call in message.tool_calls)
    rest = ascii((message.role, images, calls, message.tool_call_id))
    return hashlib.sha256((rest + message.text.strip()).encode(errors="surrogatepass")).hexdigest()[:32]
