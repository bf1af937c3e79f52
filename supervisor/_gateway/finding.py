"""Finding, in the journal's tree of responses, the node that a request goes on from.

This only chooses the run, and the nodes to load. The Guard then follows the history as for any front end.
"""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from supervisor._guard.history import is_cut_short, requests_gone_on_from
from supervisor._guard.keys import content_key, digest, extended, ids_key
from supervisor._guard.monitors import EVIDENCE
from supervisor._journal.codec import decode
from supervisor._journal.records import Node, State
from supervisor._journal.store import Store, StoredRun
from supervisor.detect._types import Results
from supervisor.messages import Message, ToolCall


class ClientHistory(Struct, frozen=True):
    """A request's messages, without markers, and their `history_keys`. `replies` holds positions in both."""

    credential: str
    messages: Sequence[Message]
    keys: Sequence[str]
    replies: Sequence[int]


class RunName(Struct, frozen=True):
    """The name that a client gave its run, and the key that holds that name for the client's credential."""

    text: str
    key: str


class Found(Struct):
    nodes: dict[str, Node] = {}
    base: str | None = None
    """The key of the node that the request goes on from."""
    line: list[tuple[str, Node]] = []
    """That node, after as many of its ancestors as the monitors need."""
    stem: str | None = None
    edited: Node | None = None
    """The last reply's node, to be stored under the key of the client's version of that reply."""
    run: StoredRun | None = None
    state: State | None = None
    head: str | None = None
    name_taken: bool = False


def head_key(run: str) -> str:
    """Return the key that leads to the key of a run's latest node."""
    return digest("head", run)


def aliases(credential: str, request: str, before: Message, reply: Message) -> list[str]:
    """Return the keys that lead to a reply's node from a history that its client has changed.

    The first holds if earlier messages were dropped or edited. The others hold if the reply itself was: if
    its calls got other ids or arguments, or its text was cut short. `request` is the key of the history
    that the reply answers, and `before` is that history's last message.
    """
    tail = extended(digest(credential, "tail", before.tool_call_id or before.text), reply)
    if not reply.tool_calls:
        return [tail, digest(request, "text")]
    return [tail, content_key(reply, request), digest(extended(credential, before), ids_key(reply))]


def find(store: Store, history: ClientHistory, name: RunName | None) -> Found:
    replies = [history.keys[at] for at in history.replies]
    found = Found({key: decode(body, Node) for key, body in store.links(replies).items()})
    exact = next((key for key in reversed(replies) if key in found.nodes), None)
    last = exact if replies and exact == replies[-1] else _find_by_alias(store, history, found)
    found.base = last or exact
    found.stem = None if found.base else replies[-1] if replies else ""

    run = _pointer(store, name.key) if name else found.nodes[found.base].run if found.base else None
    if run and (stored := store.state(run)):
        found.run, found.state = stored[0], decode(stored[1], State)
        found.head = _pointer(store, head_key(run))
    elif name:
        found.name_taken = store.run(name.text) is not None
    if name and (head := _node(store, found, found.head)):
        dropped = head.request in requests_gone_on_from(history.messages, history.keys)
        reply = head.messages[-1]
        quoted = any(extended("", history.messages[at]) == extended("", reply) for at in history.replies[-1:])
        if head.request == history.keys[-1]:
            found.base, found.stem = found.head, head.stem
        elif (dropped and found.base in (None, head.parent)) or (quoted and reply.tool_calls):
            found.base, found.stem = found.head, None
        elif last is None:
            _go_on_by_name(found, head, quoted)

    key, evidence, line = found.base, 0, dict[str, Node]()
    while key and key not in line and evidence < EVIDENCE and (node := _node(store, found, key)):
        line[key] = node
        key, evidence = node.parent, evidence + len(node.evidence)
    found.line = list(reversed(line.items()))
    found.base = found.base if line else None
    return found


def _find_by_alias(store: Store, history: ClientHistory, found: Found) -> str | None:
    """Return the key of the node of the history's last reply, if an alias leads to it."""
    if not (at := history.replies[-1] if history.replies else 0):
        return None
    theirs = history.messages[at]
    keys = aliases(history.credential, history.keys[at - 1], history.messages[at - 1], theirs)
    for alias in keys:
        if (node := _node(store, found, key := _pointer(store, alias))) is None:
            continue
        if alias != keys[0] and theirs.tool_calls:
            found.edited = found.nodes[history.keys[at]] = _renumbered(node, theirs)
        if alias == keys[0] or theirs.tool_calls or is_cut_short(node.messages[-1], theirs):
            return key
    return None


def _go_on_by_name(found: Found, head: Node, quoted: bool) -> None:
    """A history whose last reply is unknown was compacted, unless it is another job under the same name.

    `quoted` says that this reply equals the head's.
    """
    reply = head.messages[-1]
    if found.stem is None or (quoted and found.stem != head.stem):
        found.base, found.stem = found.head, None
    elif not reply.tool_calls and any(isinstance(seen, Results) for seen in head.evidence[-2:]):
        found.base = None  # The last job ended with an answer.
    else:
        # An opening that no request went on from was a job of its own.
        found.base = found.head if head.stem is None else head.parent


def _node(store: Store, found: Found, key: str | None) -> Node | None:
    if key and key not in found.nodes and (body := store.links([key]).get(key)):
        found.nodes[key] = decode(body, Node)
    return found.nodes.get(key or "")


def _pointer(store: Store, key: str) -> str | None:
    return next((decode(body, str) for body in store.links([key]).values()), None)


def _renumbered(node: Node, theirs: Message) -> Node:
    ours, ids = node.messages[-1], (call.id for call in theirs.tool_calls)
    parts = tuple(replace(p, id=next(ids)) if isinstance(p, ToolCall) else p for p in ours.parts)
    return replace(node, messages=(*node.messages[:-1], replace(ours, content=parts)))
