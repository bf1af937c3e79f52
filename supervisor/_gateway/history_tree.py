"""Adds to a run's tree of messages, which only grows. `_journal/tree.py` describes it, and reads it."""

import asyncio
from collections.abc import Callable, Sequence

from supervisor._events.recorder import Recorder
from supervisor._gateway.client_history import ClientHistory
from supervisor._gateway.pacing import Pace
from supervisor._guard.keys import digest, extended
from supervisor._journal.changes import Fork
from supervisor._journal.codec import decode
from supervisor._journal.journal import Journal
from supervisor._journal.lookup import Lookup
from supervisor._journal.records import ELSEWHERE, Segment
from supervisor._journal.tree import SEGMENT_MESSAGES
from supervisor.messages import Message

BYTES_PER_MESSAGE = 300
_RECALLED = 256
"""How far back a message is sought, beyond twice the length of the request that holds it."""
_OPENING = 16


class HistoryTree:
    """A message is known by a digest of its content, so one that a client sends again is not stored again.

    Within one history, a system prompt in which only numbers or hexadecimal digits change is stored once. A
    fork starts with the messages of the run that it left, which are not copied.
    """

    def __init__(self, journal: Journal, recorder: Recorder, run: str, length: int = 0) -> None:
        self._journal, self._recorder = journal, recorder
        self.length = length
        self._source, self._unread = run, length
        """The run that has the messages before that position, whose digests are not in memory."""
        self._positions: dict[str, int] = {}
        self._children: dict[tuple[int | None, str], int] = {}
        self._parents: dict[int, int | None] = {}

    @property
    def size(self) -> int:
        return BYTES_PER_MESSAGE * len(self._parents)

    def inherit(self, base: str, length: int) -> None:
        """Start an empty tree with the first messages of another run's."""
        self._recorder.fork(Fork(base, length))
        self._source, self.length, self._unread = base, length, length

    def add(self, messages: Sequence[Message], parent: int | None) -> int:
        """Store a segment of a line, and return the position of its last message."""
        return self._store(messages, Segment(parent, tuple(map(_key, messages))))

    def add_aside(self, messages: Sequence[Message], keys: Sequence[str] = ()) -> None:
        self._store(messages, Segment(None, tuple(keys or map(_key, messages)), aside=True))

    async def add_once(self, message: Message) -> None:
        """Set a message aside, unless it was stored lately."""
        await self._recall(self.length - _RECALLED)
        if _key(message) not in self._positions:
            self.add_aside([message])

    def add_notes(self, position: int, noted: Message) -> None:
        """Store a message of the request in hand again, since notes have joined it."""
        self._recorder.put("message", position, noted)

    async def add_request(
        self,
        history: ClientHistory,
        stored: int,
        news: int,
        tip: int | None,
        read: Callable[[int], Message],
        *,
        detached: bool,
    ) -> tuple[int | None, int]:
        """Store whatever a request holds that the tree lacks.

        Return the end of its line, and how many of its first messages were there already.

        The messages before position `stored` need no looking at. Those from `news` on go on from `tip`. Any
        other that is unknown is the client's own version of the past, such as a summary, and is set aside.
        `read` gives a message as it is to be stored. For `detached`, see `Segment`.
        """
        messages, pace = history.messages, Pace()
        if tip is None or tip == ELSEWHERE:
            stored = 0
        if stored < news:
            await self._recall(self.length - 2 * len(messages) - _RECALLED)
        elif tip != self.length - 1:
            await self._recall(max(0 if tip is None else tip + 1, self.length - _RECALLED))
        keys = {}
        for at in range(min(stored, news), len(messages)):
            keys[at] = _key(messages[at])
            await pace()

        unknown = [at for at in range(stored, news) if keys[at] not in self._positions]
        if tip is None or tip == ELSEWHERE:
            replies = history.replies(0, news) if tip else ()
            known = next((at for at in reversed(replies) if keys[at] in self._positions), None)
            tip, news = (None, 0) if known is None else (self._positions[keys[known]], known + 1)
        elif unknown[-1:] == [news - 1] and messages[news - 1].tool_calls and tip in self._parents:
            # The results answer the client's version of the calls, so that takes the place of ours.
            tip, news = self._parents[tip], news - 1
        kept = min([news, *unknown[:1]])
        while news < len(messages) and (tip, keys[news]) in self._children:
            tip, news = self._children[tip, keys[news]], news + 1

        asides = [at for at in unknown if at < news and keys[at] not in self._positions]
        for page in _pages(asides):
            self.add_aside([read(at) for at in page], [keys[at] for at in page])
            await self._let_others_write(page)
        detached = detached and tip is not None
        for page in _pages(range(news, len(messages))):
            segment = Segment(tip, tuple(keys[at] for at in page), detached=detached and page[0] == news)
            tip = self._store([read(at) for at in page], segment)
            await self._let_others_write(page)
        return tip, kept

    async def _let_others_write(self, page: Sequence[int]) -> None:
        """A long history goes in many small transactions, since every run's commit waits behind each."""
        if len(page) == SEGMENT_MESSAGES:
            await self._recorder.commit()
            await asyncio.sleep(0)

    def _store(self, messages: Sequence[Message], segment: Segment) -> int:
        for position, message in enumerate(messages, self.length):
            self._recorder.put("message", position, message)
        self._recorder.put("segment", self.length, segment)
        self._learn(self.length, segment)
        self.length += len(messages)
        return self.length - 1

    def _learn(self, first: int, segment: Segment) -> None:
        parent = segment.parent
        for position, key in enumerate(segment.keys, first):
            self._positions[key] = max(position, self._positions.get(key, 0))
            if not segment.aside:
                self._children.setdefault((parent, key), position)
            self._parents[position], parent = parent, position

    async def _recall(self, start: int) -> None:
        """Read the digests of the messages from about that position on, and of the run's opening."""
        start, stop = max(start, 0), self._unread
        if start >= stop:
            return

        def read(lookup: Lookup) -> list[tuple[int, bytes]]:
            opening = lookup.records(self._source, "segment", 0, min(_OPENING, start))
            return opening + lookup.records(self._source, "segment", start, stop)

        pace = Pace()
        for first, body in await self._journal.look(read):
            self._learn(first, decode(body, Segment))
            await pace()
        self._unread = start


def _key(message: Message) -> str:
    return (digest(message.text) if message.role == "system" else extended("", message))[:16]


def _pages(positions: Sequence[int]) -> list[Sequence[int]]:
    return [positions[at : at + SEGMENT_MESSAGES] for at in range(0, len(positions), SEGMENT_MESSAGES)]
