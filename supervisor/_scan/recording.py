"""The results of reading logs: conversations, and input that could not be read."""

from typing import Any

from msgspec import Struct

from supervisor.messages import Message


class Recording(Struct, frozen=True):
    """One conversation. `times` has each message's time in seconds, all equal if none was recorded.

    `place` is its file and line. `label` and `onset` are as the record gave them, for calibration.
    """

    id: str | int
    place: str
    messages: tuple[Message, ...]
    times: tuple[float, ...]
    model: str | None = None
    label: Any = None
    onset: Any = None
    finishes: dict[int, str] = {}
    """Why each reply ended, by its place in `messages`, where that was recorded."""
    supervised: frozenset[int] = frozenset()
    """The places of messages that a supervisor wrote: results of blocked calls, and rejections."""

    @property
    def replies(self) -> list[Message]:
        return [message for message in self.messages if message.role == "assistant"]


class Problem(Struct, frozen=True):
    """Input that could not be read. `place` is a file, with the line where there is one."""

    place: str
    cause: str

    def __str__(self) -> str:
        return f"{self.place}: {self.cause}"


class BadRecord(ValueError):
    """A value is not the conversation or message that it should be."""
