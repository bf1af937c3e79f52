"""The links that lead to a response's node from a history that its client has changed.

They are weaker than a node's own key, so two users can have the same. Those links have a suffix each, and are
followed only if it is clear which is meant.
"""

from collections.abc import Iterator
from typing import NamedTuple

from supervisor._gateway.client_history import ClientHistory
from supervisor._guard.keys import content_key, digest, extended, ids_key
from supervisor._journal.codec import decode
from supervisor._journal.lookup import Lookup
from supervisor.messages import Message

_CANDIDATES = 16


class Match(NamedTuple):
    """`edited` says that the reply itself may differ from the node's: in ids or arguments, or cut short."""

    node: str
    edited: bool


def keys_for(history: ClientHistory, reply: Message, node: str, run: str) -> list[str]:
    """Return the aliases of a reply to this history."""
    credential, request, before = history.credential, history.keys[-1], history.messages[-1]
    answer = _answer(request, reply) + history.instructions[:8]
    if not reply.tool_calls:
        return [_tail(credential, before, reply) + digest(run)[:8], answer]
    calls = _calls(credential, reply) + node[:8]
    return [calls, _tail(credential, before, reply), answer, _ids(credential, before, reply)]


def matches(lookup: Lookup, history: ClientHistory) -> Iterator[Match]:
    """Yield the nodes that the history's last reply may be, the surest first."""
    at, credential = history.last_reply, history.credential
    reply, before = history.messages[at], history.messages[at - 1]

    def only(prefix: str, own: str | None = None) -> list[str]:
        found = lookup.links_under(prefix, _CANDIDATES)
        nodes = {decode(body, str) for body in found.values()}
        if own and (body := found.get(prefix + own) or (len(nodes) > 1 and lookup.link(prefix + own))):
            return [decode(body, str)]
        return list(nodes) if len(nodes) == 1 else []

    if reply.tool_calls:  # Calls that were only ever given once are this client's, whatever is before them.
        yield from (Match(node, False) for node in only(_calls(credential, reply)))
    if at < 1:
        return
    yield from (Match(node, False) for node in only(_tail(credential, before, reply)))
    yield from (
        Match(node, True) for node in only(_answer(history.keys[at - 1], reply), history.instructions[:8])
    )
    if reply.tool_calls:
        yield from (Match(node, True) for node in only(_ids(credential, before, reply)))


def was_given_to_others(lookup: Lookup, history: ClientHistory, node: str, run: str) -> bool:
    """Whether another run got the history's last reply, a text, to the very same request."""
    at = history.last_reply
    prefix = _tail(history.credential, history.messages[at - 1], history.messages[at])
    own = prefix, prefix + digest(run)[:8]
    found = lookup.links_under(prefix, _CANDIDATES)
    return any(key not in own and decode(body, str) == node for key, body in found.items())


def _calls(credential: str, reply: Message) -> str:
    return extended(digest(credential, "calls"), reply)


def _tail(credential: str, before: Message, reply: Message) -> str:
    """It holds if earlier messages were dropped or edited."""
    return extended(digest(credential, "tail", before.tool_call_id or before.text), reply)


def _answer(request: str, reply: Message) -> str:
    """It holds if the reply's calls got other ids, or its text was cut short."""
    return content_key(reply, request) if reply.tool_calls else digest(request, "text")


def _ids(credential: str, before: Message, reply: Message) -> str:
    """It holds if the reply's calls got other arguments."""
    return digest(extended(credential, before), ids_key(reply))
