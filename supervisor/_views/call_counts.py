"""How often a stored run made each of its calls, and what became of them."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Literal

from msgspec import Struct

from supervisor._guard.intervention import BATCH_BLOCKED
from supervisor._guard.notes import is_note, without_notes
from supervisor._journal.store import Store
from supervisor._journal.tree import Tree
from supervisor._views.runs import history
from supervisor._views.transcript import by_supervisor, is_denial
from supervisor.detect import call_signature
from supervisor.messages import Message

_Fate = Literal["ran", "blocked", "denied", "unknown"]
_MESSAGES_PER_READ = 500


class CallCount(Struct):
    """`positions` has the reply's for each time. A call that is in none of the counts has no result."""

    positions: list[int] = []
    ran: int = 0
    blocked: int = 0
    denied: int = 0


class _Made(Struct):
    signature: str
    position: int
    fate: _Fate | None = None


def repeated_calls(store: Store, run: str) -> dict[str, CallCount]:
    """Count each call that was made more than once, by its signature."""
    counts = defaultdict[str, CallCount](CallCount)
    for made in _calls(store, run):
        count = counts[made.signature]
        count.positions.append(made.position)
        count.ran += made.fate == "ran"
        count.blocked += made.fate == "blocked"
        count.denied += made.fate == "denied"
    return {signature: count for signature, count in counts.items() if len(count.positions) > 1}


def _calls(store: Store, run: str) -> list[_Made]:
    tree = Tree(store, run)
    calls: list[_Made] = []
    awaited: dict[str | None, _Made] = {}
    for position, message in _messages(store, run):
        if position in tree.asides:
            continue
        if message.role == "assistant":
            for call in message.tool_calls:
                calls.append(made := _Made(call_signature(call), position))
                awaited[call.id] = made
        elif answered := awaited.pop(message.tool_call_id, None):
            answered.fate = _fate(message)
    # An earlier call that was never answered has been replaced, by a retry or by the client's own version.
    return [made for made in calls if made.fate or made.position == calls[-1].position]


def _messages(store: Store, run: str) -> Iterator[tuple[int, Message]]:
    for start in range(0, store.extent(run, "message"), _MESSAGES_PER_READ):
        yield from enumerate(history(store, run, start, start + _MESSAGES_PER_READ), start)


def _fate(result: Message) -> _Fate:
    if not by_supervisor(result):
        return "ran"
    if is_denial(result):
        return "denied"
    text = without_notes(result).text
    return "blocked" if is_note(text) or text == BATCH_BLOCKED else "unknown"
