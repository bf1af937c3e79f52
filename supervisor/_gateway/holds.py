"""Which requests an operator's orders to a run are about.

A request is a run's if any of these is so, under the same credential:

    it has the run's name
    it is the run's unanswered request, perhaps with more messages
    it goes on from one of the run's replies, under the name that the run's last request had, or under none

While that run is paused or cancelled, the request is refused. Otherwise it is served in that run, and not in
a fork, if that is needed for an order to take effect.

Another user may well send the same first request, so that is the run's for only `OPENING_SECONDS`.

A hold on a named run also ends the requests that got runs of their own because the name was busy. Unnamed
requests that are in flight side by side are separate runs, and an order ends only its own run's. Two unnamed
clients with one key and the same history both follow the orders to the run that got their last reply later.
"""

import time
from collections.abc import Iterator

from supervisor._gateway import aliases
from supervisor._gateway.client_history import ClientHistory
from supervisor._guard.keys import digest
from supervisor._journal.codec import decode
from supervisor._journal.lookup import Lookup
from supervisor._journal.records import Hold, Node, OrderState, State
from supervisor._wire.types import ApiError

OPENING_SECONDS = 300.0
_ADDED = 256
"""How many messages a client may add to an unanswered request, and still be known by it."""


class Held(ApiError):
    """The refusal of a request whose conversation is paused or cancelled."""

    def __init__(self, run: str, hold: Hold) -> None:
        said = f"loop-supervisor: an operator has {hold} this conversation (run {run})."
        super().__init__(400, f"supervisor_{hold}", f"{said} It goes on only when an operator continues it.")
        self.run = run


def name_key(history: ClientHistory, name: str | None) -> str:
    return digest(history.credential, "name", name) if name else ""


def request_keys(history: ClientHistory, name: str | None, start: int) -> list[str]:
    """Return the links of the requests that this one starts with, from that position on, the longest first.

    A history's keys ignore the numbers in its instructions, which may be all that tells two openings apart.
    """
    messages = history.messages
    opening = next((at for at, each in enumerate(messages) if each.role == "assistant"), len(messages))
    return [
        digest("unanswered", name or "", history.keys[at], history.instructions if at < opening else "")
        for at in reversed(range(start, len(messages))[-_ADDED:])
        if messages[at].role in ("user", "tool") or at == len(messages) - 1
    ]


def state_of(lookup: Lookup, run: str) -> State | None:
    return decode(stored[1], State) if (stored := lookup.state(run)) else None


def ensure_not_held(run: str, orders: OrderState | None) -> None:
    if orders and orders.hold:
        raise Held(run, orders.hold)


def is_reopened(lookup: Lookup, halt: Node) -> bool:
    """Whether an operator has sent the halted run a message since."""
    state = state_of(lookup, halt.run)
    return bool(state and state.orders and halt.time <= state.orders.reopened)


def waiting_for(lookup: Lookup, keys: list[str]) -> Iterator[tuple[str, State]]:
    """Yield the runs that were given an order while one of these requests was unanswered, and it still is."""
    linked = lookup.links(keys)
    for key in filter(linked.__contains__, keys):
        state = state_of(lookup, run := decode(linked[key], str))
        if not (state and state.orders and state.request and state.request.unanswered == key):
            continue
        if not state.request.is_opening or time.time() < state.orders.time + OPENING_SECONDS:
            yield run, state


def goes_on_in(
    lookup: Lookup,
    history: ClientHistory,
    name: str | None,
    base: tuple[str, Node],
    state: State,
    head: Node | None,
) -> bool:
    """Whether a request is that of the run of its `base`, which has that `state` and latest node."""
    key, node = base
    if state.request and state.request.name != name_key(history, name):
        return False
    has_moved_on = head is not node or bool(state.request and state.request.unanswered)
    if not has_moved_on or (head and head.request == history.keys[-1]):
        return True
    return not aliases.was_given_to_others(lookup, history, key, node.run)
