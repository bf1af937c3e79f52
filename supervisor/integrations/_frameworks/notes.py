"""Where notes go in a request, and how a retry samples.

A note is joined to the end of the message before a reply, since some providers refuse a user's message after
a result or after another. The framework's own history keeps the message as it was. The reply carries the note
instead, so that every later request has it in the same place, as prompt caches and signed thinking need.
"""

from collections.abc import Mapping, Sequence
from typing import Any, TypeGuard

import msgspec
from msgspec import Struct

from supervisor._guard.hosted import Ruling
from supervisor._wire.options import RETRY_SAMPLING

RETRY_TEMPERATURE: float = RETRY_SAMPLING["temperature"]
_KEY = "loop_supervisor"
_NOTES_ON_A_MESSAGE = 2


class Carried(Struct, frozen=True, omit_defaults=True):
    """What a reply carries. `before` are the notes of its dropped attempts, and `after` steers the next."""

    before: tuple[str, ...] = ()
    after: str | None = None
    refused: dict[str, str] = {}

    @classmethod
    def of(cls, retry_notes: Sequence[str], ruling: Ruling) -> "Carried":
        return cls(tuple(retry_notes), ruling.note, ruling.refused)

    @classmethod
    def read(cls, metadata: Mapping[str, Any] | None) -> "Carried":
        try:
            return msgspec.convert(metadata[_KEY], cls) if metadata and _KEY in metadata else NOTHING
        except msgspec.ValidationError:
            return NOTHING

    def added_to(self, metadata: Mapping[str, Any] | None) -> dict[str, Any]:
        return {**(metadata or {}), _KEY: msgspec.json.decode(msgspec.json.encode(self))}


NOTHING = Carried()


def place_notes(history: Sequence[Carried | None], retry_notes: Sequence[str]) -> dict[int, str]:
    """Return the text to join to each message, by position. `history` has None for all but the replies."""
    placed = {}
    due: list[str] = []
    for at, carried in enumerate([*history, Carried(tuple(retry_notes))]):
        if carried is None:
            continue
        due += carried.before
        if due and at:
            placed[at - 1] = "\n\n".join(due[-_NOTES_ON_A_MESSAGE:])
        due = [carried.after] if carried.after else []
    return placed


def joined(content: object, note: str, text_type: str = "text") -> Any:
    """Return a text, or a list of blocks, with a note at its end."""
    if isinstance(content, list):
        return [*content, {"type": text_type, "text": f"\n\n{note}"}]
    return f"{content}\n\n{note}"


def is_cold(temperature: object) -> TypeGuard[float]:
    """Whether a retry should be warmer. One that was never set stays unset, since a model may refuse any."""
    return isinstance(temperature, int | float) and temperature < RETRY_TEMPERATURE
