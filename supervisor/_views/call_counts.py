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
from supervisor._views.transcript import by_supervisor
from supervisor.detect import call_signature
from supervisor.messages import Message

_MESSAGES_PER_READ = 500


class CallCount(Struct):
    """`positions` has that of the reply for each time. Those that neither ran nor were blocked have no result."""

    positions: list[int] = []
    ran: int = 0
    blocked: int = 0


class _Made(Struct):
    signature: str
    position: int
    fate: Literal["ran", "blocked"] | None = None


def repeated_calls(store: Store, run: str) -> dict[str, CallCount]:
    """Count each call that was made more than once, by its signature."""
    counts = defaultdict[str, CallCount](CallCount)
    for made in _calls(store, run):
        count = counts[made.signature]
        count.positions.append(made.position)
        count.ran += made.fate == "ran"
        count.blocked += made.fate == "blocked"
    return {signature: count for signature, count in counts.items() if len(count.positions) > 1}


def _calls(store: Store, run: str) -> list[_Made]:
    tree = Tree(store, run)
    calls: list[_Made] = []
    awaited: dict[str | None, _Made] = {}
    latest_reply: dict[int | None, int] = {}
    for position, message in _messages(store, run):
        if position in tree.asides:
            continue
        if message.role == "assistant":
            latest_reply[tree.parent(position)] = position
            for call in message.tool_calls:
                calls.append(made := _Made(call_signature(call), position))
                awaited[call.id] = made
        elif answered := awaited.pop(message.tool_call_id, None):
            answered.fate = _fate(message)
    # A retry, or a client's own version of a reply, takes the place of the reply that it never answered.
    return [made for made in calls if made.fate or latest_reply[tree.parent(made.position)] == made.position]


def _messages(store: Store, run: str) -> Iterator[tuple[int, Message]]:
    for start in range(0, store.extent(run, "message"), _MESSAGES_PER_READ):
        yield from enumerate(history(store, run, start, start + _MESSAGES_PER_READ), start)


def _fate(result: Message) -> Literal["ran", "blocked"] | None:
    if not by_supervisor(result):
        return "ran"
    text = without_notes(result).text
    return "blocked" if is_note(text) or text == BATCH_BLOCKED else None
