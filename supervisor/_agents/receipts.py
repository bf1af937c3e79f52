"""Whether an operator's messages have been read."""

import time

from msgspec.structs import replace

from supervisor._events.recorder import Recorder
from supervisor._journal.codec import decode
from supervisor._journal.records import Sent


class Receipts:
    """Keeps a run's `Sent` records.

    A message is read when a custom agent receives it, or when a provider begins to answer a request that
    has it. To be in the history is not enough, since the run may be paused or may end before that request.
    """

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self.next_key = 0
        self._unread: dict[int, Sent] = {}

    def restore(self, records: list[tuple[int, bytes]]) -> None:
        self.next_key = records[-1][0] + 1 if records else 0
        self._unread = {key: sent for key, body in records if not (sent := decode(body, Sent)).read}

    @property
    def unread(self) -> set[int]:
        return set(self._unread)

    def add(self, text: str) -> None:
        """Record the message that was delivered with `next_key`."""
        self._unread[self.next_key] = sent = Sent(text, time.time())
        self._recorder.put("sent", self.next_key, sent)
        self.next_key += 1

    def mark_read(self, key: int) -> None:
        self._recorder.put("sent", key, replace(self._unread.pop(key), read=True))
