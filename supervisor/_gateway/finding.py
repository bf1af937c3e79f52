"""Finding, in the journal's tree of responses, the node that a request goes on from.

This only chooses the run and the node. The Guard then follows the history as for any front end.
"""

from msgspec import Struct
from msgspec.structs import replace

from supervisor._gateway import aliases, halts, holds
from supervisor._gateway.client_history import ClientHistory
from supervisor._gateway.refilling import Refiller
from supervisor._guard.history import is_cut_short, requests_gone_on_from
from supervisor._guard.keys import digest, extended
from supervisor._journal.codec import decode
from supervisor._journal.lookup import Lookup
from supervisor._journal.records import Node, State
from supervisor._journal.store import StoredRun
from supervisor.detect._types import Results
from supervisor.messages import Message, ToolCall


class RunName(Struct, frozen=True):
    """The name that a client gave its run, and the key that holds that name for the client's credential."""

    text: str
    key: str


class Found(Struct):
    """The fields from `run_id` on describe the run to go on in or fork from: the named one, or the base's."""

    nodes: dict[str, Node] = {}
    refiller: Refiller | None = None
    exact: int = -1
    """The position of the last reply that has a node for the whole history up to it."""
    own_patch: bool = False
    """The last reply was given to a request with these very instructions."""
    base: str | None = None
    """The key of the node that the request goes on from."""
    stem: str | None = None
    """Is set if the history lacks the reply that it goes on from, as a side request does. See `Node`."""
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
    is_ordered: bool = False
    """An operator's order needs the request to go on in this run, whatever its name and its head."""


def head_key(run: str) -> str:
    """Return the key that leads to the key of a run's latest node."""
    return digest("head", run)


def patch_key(node: str, instructions: str) -> str:
    """Users whose instructions differ only in numbers can share a node's key, but each has its own patch."""
    return node + instructions


def find(lookup: Lookup, history: ClientHistory, name: RunName | None, given_name: str | None) -> Found:
    """Without a `name`, the `given_name` is one that is busy. Raises `Held`."""
    found, keys, at = Found(refiller=Refiller(history)), history.keys, history.last_reply
    if at >= 0 and node_of(lookup, found, keys[at]):
        found.exact, last = at, keys[at]
    else:
        replies = history.replies()
        linked = lookup.linked([keys[each] for each in replies])
        found.exact = next((each for each in reversed(replies) if keys[each] in linked), -1)
        last = _find_by_alias(lookup, history, found) or ""
    found.own_patch = bool(last and lookup.linked([patch_key(last, history.instructions)]))
    found.base = last or (keys[found.exact] if found.exact >= 0 else None)
    found.stem = None if found.base else keys[at] if at >= 0 else ""

    base = node_of(lookup, found, found.base)
    named_run = _pointer(lookup, holds.name_key(history, given_name)) if given_name else None
    read_run(lookup, found, named_run if name else base.run if base else None)
    if ordered := _ordered_run(lookup, found, history, given_name, named_run, recognised=bool(last)):
        read_run(lookup, found, ordered)
        found.is_ordered, name = True, None
    if name and not found.run:
        found.name_taken = lookup.state(name.text) is not None
    if name and (head := node_of(lookup, found, found.head)):
        _go_on_by_name(lookup, found, history, head, bool(last))
    if not node_of(lookup, found, found.base):
        found.base = None
    _find_halt(lookup, found, history, given_name, named=name is not None)
    return found


def node_of(lookup: Lookup, found: Found, key: str | None) -> Node | None:
    if key and key not in found.nodes and (body := lookup.link(key)):
        node = decode(body, Node)
        found.nodes[key] = found.refiller.refill(key, node) if found.refiller else node
    return found.nodes.get(key or "")


def read_run(lookup: Lookup, found: Found, run: str | None) -> None:
    if run and run != found.run_id:
        found.run_id, found.head = run, _pointer(lookup, head_key(run))
        found.run, found.state, found.length = None, None, 0
        if stored := lookup.state(run):
            found.run, found.state = stored[0], decode(stored[1], State)
            found.length = lookup.extent(run, "message")


def _ordered_run(
    lookup: Lookup,
    found: Found,
    history: ClientHistory,
    name: str | None,
    named_run: str | None,
    *,
    recognised: bool,
) -> str | None:
    """Return the run, other than the named one, whose orders are about this request. Raises `Held`."""

    def state_of(run: str) -> State | None:
        return found.state if run == found.run_id else holds.state_of(lookup, run)

    if named_run and (state := state_of(named_run)):
        holds.ensure_not_held(named_run, state.orders)
    start = 1 + (history.last_reply if recognised else found.exact)
    runs = dict(holds.waiting_for(lookup, holds.request_keys(history, name, start)))
    base = found.nodes.get(found.base or "")
    state = state_of(base.run) if base and base.run != named_run else None
    if base and state and (orders := state.orders) and (orders.hold or orders.unread or orders.fallback):
        head = node_of(lookup, found, _pointer(lookup, head_key(base.run)))
        if holds.goes_on_in(lookup, history, name, (found.base or "", base), state, head):
            runs[base.run] = state
    for run, state in runs.items():
        holds.ensure_not_held(run, state.orders)
    return next((run for run in runs if run != named_run), None)


def _find_by_alias(lookup: Lookup, history: ClientHistory, found: Found) -> str | None:
    """Return the key of the node of the history's last reply, if an alias leads to it."""
    at = history.last_reply
    for key, edited in aliases.matches(lookup, history) if at >= 0 else ():
        node, theirs = node_of(lookup, found, key), history.messages[at]
        if node is None or (edited and not (theirs.tool_calls or is_cut_short(node.messages[-1], theirs))):
            continue
        # After any other history, the reply may be another user's, with ids that a server has reused.
        if edited and theirs.tool_calls and node.request == history.keys[at - 1]:
            found.edited = _renumbered(node, theirs)
        return key
    return None


def _go_on_by_name(
    lookup: Lookup, found: Found, history: ClientHistory, head: Node, recognised: bool
) -> None:
    """Choose the base by the named run's latest node. `recognised` says that the last reply has a node."""
    keys, reply = history.keys, head.messages[-1]
    theirs = history.messages[history.last_reply]
    quoted = history.last_reply >= 0 and extended("", theirs) == extended("", reply)
    dropped = found.base in (None, head.parent) and head.request in requests_gone_on_from(
        history.messages, keys
    )
    if head.request == keys[-1]:
        found.base, found.stem = found.head, head.stem
        node_of(lookup, found, head.parent)  # The Guard will go back to it.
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


def _find_halt(
    lookup: Lookup, found: Found, history: ClientHistory, name: str | None, *, named: bool
) -> None:
    base, run = found.nodes.get(found.base or ""), found.run_id if named or found.head == found.base else None
    by_request = halts.of_requests(history, name, found.head)
    by_base = halts.after(base, history, run, name) if base else []
    linked = lookup.links([*by_request, *by_base])
    for key in filter(linked.__contains__, (*by_request, *by_base)):
        halt = decode(linked[key], Node)
        parent = node_of(lookup, found, halt.parent)
        if key in by_request and parent and halt.stem is None:
            continue  # That link is for when its parent has been pruned.
        if base and key in by_base and halts.is_void(halt, base, own_run=named and halt.run == run):
            continue
        if holds.is_reopened(lookup, halt):
            continue
        found.halt, found.base, found.is_ordered = halt, halt.parent if parent else None, False
        if not named:
            read_run(lookup, found, halt.run)
            found.head = found.head if parent else None
        return
    if found.run and found.state and found.state.halt and not found.state.sync and found.head == found.base:
        # The first release stored a halt only in its run's state.
        found.halt = Node(found.run.id, found.base, "", found.run.updated, found.state, (), (), ())


def _pointer(lookup: Lookup, key: str) -> str | None:
    return decode(body, str) or None if (body := lookup.link(key)) else None


def _renumbered(node: Node, theirs: Message) -> Node:
    ours, ids = node.messages[-1], (call.id for call in theirs.tool_calls)
    parts = tuple(replace(p, id=next(ids)) if isinstance(p, ToolCall) else p for p in ours.parts)
    return replace(node, messages=(*node.messages[:-1], replace(ours, content=parts)))
