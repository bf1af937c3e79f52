"""A run's bounded inbox."""

from collections import deque
from typing import Any

from msgspec import Struct

from supervisor._protocol.ladder import Source
from supervisor._runtime.feed import Signal
from supervisor.errors import UsageError

SIZE = 256


class Letter(Struct, frozen=True):
    body: Any
    source: Source


class Mailbox:
    """Senders wait while it is full. A reader may pick a letter by type, and the rest keep their order."""

    def __init__(self) -> None:
        self.letters: deque[Letter] = deque()
        self.closed = False
        self.changed = Signal()

    async def wait_for_room(self) -> None:
        while len(self.letters) >= SIZE and not self.closed:
            await self.changed.wait()

    def put(self, letter: Letter) -> None:
        self.letters.append(letter)
        self.changed.notify()

    def take(self, kind: Any = object) -> Letter | None:
        for at, letter in enumerate(self.letters):
            if isinstance(letter.body, kind):
                del self.letters[at]
                self.changed.notify()
                return letter
        if len(self.letters) >= SIZE:
            raise UsageError(f"the mailbox is full of {SIZE} messages, and none is a {kind}; receive those")
        return None

    def close(self) -> None:
        self.closed = True
        self.changed.notify()
