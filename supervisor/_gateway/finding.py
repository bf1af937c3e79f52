"""Finding, in the journal's tree of responses, the node that a request goes on from.

This only chooses the run and the node. The Guard then follows the history as for any front end.
"""

from msgspec import Struct
from msgspec.structs import replace

from supervisor._gateway.client_history import ClientHistory
from supervisor._guard.history import is_cut_short, requests_gone_on_from
from supervisor._guard.keys import content_key, digest, extended, ids_key
from supervisor._journal.codec import decode
from supervisor._journal.lookup import Lookup
from supervisor._journal.records import Node, State
from supervisor._journal.store import StoredRun
from supervisor.detect._types import Results
from supervisor.messages import Message, ToolCall

_PROMPTS_AFTER_A_HALT = 16
"""How many messages a client may add to a halted request, and still be known by that request alone."""


class RunName(Struct, frozen=True):
    """The name that a client gave its run, and the key that holds that name for the client's credential."""

    text: str
    key: str


class Found(Struct):
    nodes: dict[str, Node] = {}
    exact: int = -1
    """The position of the last reply that has a node for the whole history up to it."""
    own_patch: bool = False
    """That reply was given to a request with these very instructions."""
    base: str | None = None
    """The key of the node that the request goes on from."""
    stem: str | None = None
    edited: Node | None = None
    """The last reply's node, to be stored under the key of the client's version of that reply."""
    halt: Node | None = None
    """Where the run stood when it was halted at this point."""
    run_id: str | None = None
    run: StoredRun | None = None
    state: State | None = None
    length: int = 0
    """How many messages the run has."""
    head: str | None = None
    name_taken: bool = False


def head_key(run: str) -> str:
    """Return the key that leads to the key of a run's latest node."""
    return digest("head", run)


def patch_key(node: str, instructions: str) -> str:
    """Users whose instructions differ only in numbers can share a node's key, but each has its own patch."""
    return node + instructions


def halt_key(base: str) -> str:
    return digest("halt", base)


def request_halt_key(name: RunName | None, request: str, last: Message, head: str | None) -> str | None:
    """Return the key of a halt that goes on from no reply that the request holds.

    A request that ends with a prompt has none without a name, since it could be anyone's. With one, it is
    another job once the run has answered anything else.
    """
    if last.role != "user":
        return digest("halt", "", request)
    return digest("halt", name.key, request, head or "") if name else None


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


def calls_key(credential: str, reply: Message) -> str:
    """Return the start of the keys that lead to each node whose reply has these calls, with these ids."""
    return extended(digest(credential, "calls"), reply)


def find(lookup: Lookup, history: ClientHistory, name: RunName | None) -> Found:
    found, keys, at = Found(), history.keys, history.last_reply
    if at >= 0 and node_of(lookup, found, keys[at]):
        found.exact, last = at, keys[at]
        found.own_patch = bool(lookup.linked([patch_key(last, history.instructions)]))
    else:
        replies = history.replies()
        linked = lookup.linked([keys[each] for each in replies])
        found.exact = next((each for each in reversed(replies) if keys[each] in linked), -1)
        last = _find_by_alias(lookup, history, found) or ""
    found.base = last or (keys[found.exact] if found.exact >= 0 else None)
    found.stem = None if found.base else keys[at] if at >= 0 else ""

    base = node_of(lookup, found, found.base)
    read_run(lookup, found, _pointer(lookup, name.key) if name else base.run if base else None)
    if name and not found.run:
        found.name_taken = lookup.state(name.text) is not None
    if name and (head := node_of(lookup, found, found.head)):
        _go_on_by_name(found, history, head, bool(last))
    if not node_of(lookup, found, found.base):
        found.base = None
    _find_halt(lookup, found, history, name)
    return found


def node_of(lookup: Lookup, found: Found, key: str | None) -> Node | None:
    if key and key not in found.nodes and (body := lookup.link(key)):
        found.nodes[key] = decode(body, Node)
    return found.nodes.get(key or "")


def read_run(lookup: Lookup, found: Found, run: str | None) -> None:
    if run:
        found.run_id, found.head = run, _pointer(lookup, head_key(run))
        if stored := lookup.state(run):
            found.run, found.state = stored[0], decode(stored[1], State)
            found.length = lookup.extent(run, "message")


def _find_by_alias(lookup: Lookup, history: ClientHistory, found: Found) -> str | None:
    """Return the key of the node of the history's last reply, if an alias leads to it."""
    if (at := history.last_reply) < 1:
        return None
    theirs, request = history.messages[at], history.keys[at - 1]
    keys = aliases(history.credential, request, history.messages[at - 1], theirs)
    for alias in keys:
        if (node := node_of(lookup, found, key := _pointer(lookup, alias))) is None:
            continue
        # After any other history, the reply may be another user's, with ids that a server has reused.
        if alias != keys[0] and theirs.tool_calls and node.request == request:
            found.edited = _renumbered(node, theirs)
        if alias == keys[0] or theirs.tool_calls or is_cut_short(node.messages[-1], theirs):
            return key
    # Calls that were only ever given once are this client's, whatever now comes before them.
    given = lookup.links_under(calls_key(history.credential, theirs)) if theirs.tool_calls else {}
    return decode(given.popitem()[1], str) if len(given) == 1 else None


def _go_on_by_name(found: Found, history: ClientHistory, head: Node, recognised: bool) -> None:
    """Choose the base by the named run's latest node. `recognised` says that the last reply has a node."""
    keys, reply = history.keys, head.messages[-1]
    theirs = history.messages[history.last_reply]
    quoted = history.last_reply >= 0 and extended("", theirs) == extended("", reply)
    dropped = found.base in (None, head.parent) and head.request in requests_gone_on_from(
        history.messages, keys
    )
    if head.request == keys[-1]:
        found.base, found.stem = found.head, head.stem
    elif dropped or (quoted and reply.tool_calls):
        found.base, found.stem = found.head, None
    elif recognised:
        pass
    # A history whose last reply is unknown was compacted, unless it is another job under the same name.
    elif found.stem is None or (quoted and found.stem != head.stem):
        found.base, found.stem = found.head, None
    elif keys[-1] == head.first:
        found.base = None  # The whole job is being done again.
    elif not reply.tool_calls and any(isinstance(seen, Results) for seen in head.evidence[-2:]):
        found.base = None  # The last job ended with an answer.
    else:
        # An opening that no request went on from was a job of its own.
        found.base = found.head if head.stem is None else head.parent


def _find_halt(lookup: Lookup, found: Found, history: ClientHistory, name: RunName | None) -> None:
    """Without a name, a halt holds others who share its base only while no one has gone on from there."""
    keys, messages = history.keys, history.messages
    newest = range(len(keys) - 1, max(history.last_reply, len(keys) - 1 - _PROMPTS_AFTER_A_HALT), -1)
    wanted = [key for at in newest if (key := request_halt_key(name, keys[at], messages[at], found.head))]
    halts = lookup.links([*wanted, *([halt_key(found.base)] if found.base else [])])
    if body := next((halts[key] for key in wanted if key in halts), None):
        found.halt = decode(body, Node)
        found.base = found.halt.parent if node_of(lookup, found, found.halt.parent) else None
        if not name:
            read_run(lookup, found, found.halt.run)
    elif halts:
        halt = decode(halts.popitem()[1], Node)
        if name or halt.request in keys or found.head == found.base:
            found.halt = halt
            if not name and halt.run != found.run_id:
                read_run(lookup, found, halt.run)
    elif found.run and found.state and found.state.halt and not found.state.sync and found.head == found.base:
        # The first release stored a halt only in its run's state.
        found.halt = Node(found.run.id, found.base, "", found.run.updated, found.state, (), (), ())


def _pointer(lookup: Lookup, key: str) -> str | None:
    return decode(body, str) or None if (body := lookup.link(key)) else None


def _renumbered(node: Node, theirs: Message) -> Node:
    ours, ids = node.messages[-1], (call.id for call in theirs.tool_calls)
    parts = tuple(replace(p, id=next(ids)) if isinstance(p, ToolCall) else p for p in ours.parts)
    return replace(node, messages=(*node.messages[:-1], replace(ours, content=parts)))
