"""The keys under which a halt is linked, so that it holds the requests that it should and no others.

A halt is a node without a reply, whose parent is the response that the halted request went on from.

    it ended with results    in its own run, any request from that response is held, whatever its results;
                             in another, such as one made while its name was busy, the same results are
    it ended with a prompt   only a request with that prompt is held, and only in its own run, since other
                             users may well have the same few messages
    no response is known     only that request is held; and if it ended with a prompt and has no name of its
                             own, see `openings.py`

A prompt that is added lifts the halt for that history, and the link stays for the history without it. It is
void once its parent has been answered afresh, as when a server that reuses call ids does a job again.

So two unnamed clients with one key, the same history and the same call ids are both held if both had the
reply at which one was halted. If the second is given that reply only later, the halt is void.
"""

from collections.abc import Iterator

from supervisor._gateway.client_history import ClientHistory
from supervisor._guard.keys import content_key, digest, extended
from supervisor._journal.records import Node
from supervisor.messages import Message

_ADDED = 16
"""How many messages a client may add to a halted request, and still be known by it."""


def in_run(run: str, base: Node, last: Message | None = None) -> str:
    """Return the key for a halt in that run, of a request that ended with `last`, or with results."""
    prompt = extended("", last) if last and last.role == "user" else ""
    return digest("halt", run, _point(base), prompt)


def in_any_run(name: str | None, base: Node, last: Message) -> str | None:
    return None if last.role == "user" else digest("halt", name or "", extended(_point(base), last))


def of_request(name: str | None, request: str, last: Message, head: str | None) -> str | None:
    """A named request that ends with a prompt is another job once the run's `head` has moved on."""
    if last.role != "user":
        return digest("halt", name or "", request)
    return digest("halt", name, request, head or "") if name else None


def after(base: Node, history: ClientHistory, run: str | None, name: str | None) -> list[str]:
    """Return the keys of the halts that would hold a history which goes on from `base`, the latest first."""
    keys: list[str | None] = []
    for at in _newest(history):
        last = history.messages[at]
        keys += (run and in_run(run, base, last), in_any_run(name, base, last))
    return list(dict.fromkeys(filter(None, (*keys, run and in_run(run, base)))))


def of_requests(history: ClientHistory, name: str | None, head: str | None) -> list[str]:
    keys = (of_request(name, history.keys[at], history.messages[at], head) for at in _newest(history))
    return list(filter(None, keys))


def is_void(halt: Node, base: Node, *, own_run: bool) -> bool:
    """A named run's halt outlasts another run's getting the very same reply."""
    return base.time > halt.time and (base.run == halt.run or not own_run)


def _point(base: Node) -> str:
    """Identify a response in a way that holds if its client gives the calls other ids."""
    return base.content or content_key(base.messages[-1], base.request)


def _newest(history: ClientHistory) -> Iterator[int]:
    last = len(history.keys) - 1
    return iter(range(last, max(history.last_reply, last - _ADDED), -1))
