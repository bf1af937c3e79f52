"""What the journal knows of a request's history."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from supervisor._gateway import nodes
from supervisor._journal.codec import decode
from supervisor._journal.records import Node, State
from supervisor._journal.store import Store, StoredRun
from supervisor._turn.monitors import EVIDENCE
from supervisor.detect._types import Observation, Results
from supervisor.messages import Message, ToolCall


class Sought(Struct, frozen=True):
    """`replies` are the keys of a history's replies. `reply` is the last of them, and has `aliases`."""

    request: str
    replies: Sequence[str]
    reply: Message | None
    aliases: Sequence[str]


class Found(Struct):
    nodes: dict[str, Node] = {}
    base: str | None = None
    """The key of the node that the request goes on from."""
    stem: str | None = None
    renumbered: Node | None = None
    """The last reply's node, with the ids that the client has given its calls."""
    evidence: list[Observation] = []
    run: StoredRun | None = None
    state: State | None = None
    head: str | None = None
    name_taken: bool = False


def find(store: Store, sought: Sought, name: tuple[str, str] | None) -> Found:
    """`name` is a run's name with its key."""
    found = Found({key: decode(body, Node) for key, body in store.links(sought.replies).items()})

    def node(key: str | None) -> Node | None:
        if key and key not in found.nodes and (body := store.links([key]).get(key)):
            found.nodes[key] = decode(body, Node)
        return found.nodes.get(key or "")

    def pointer(key: str) -> str | None:
        return next((decode(body, str) for body in store.links([key]).values()), None)

    exact = next((key for key in reversed(sought.replies) if key in found.nodes), None)
    last = exact if sought.replies and exact == sought.replies[-1] else None
    for alias in () if last else sought.aliases:
        if sought.reply and (known := node(aliased := pointer(alias))):
            last = aliased
            if alias != sought.aliases[0]:
                found.renumbered = found.nodes[sought.replies[-1]] = _renumbered(known, sought.reply)
            break
    found.base = last or exact
    found.stem = None if found.base else sought.replies[-1] if sought.replies else ""

    run = pointer(name[1]) if name else found.nodes[found.base].run if found.base else None
    if run and (stored := store.state(run)):
        found.run, found.state = stored[0], decode(stored[1], State)
        found.head = pointer(nodes.head_key(run))
    elif name:
        found.name_taken = store.run(name[0]) is not None
    if name and (head := node(found.head)):
        if head.request == sought.request:
            found.base, found.stem = head.parent, head.stem
        elif last is None:
            _go_on_by_name(found, head, sought)

    key, visited = found.base, set()
    while len(found.evidence) < EVIDENCE and key not in visited and (earlier := node(key)):
        visited.add(key)
        found.evidence[:0], key = earlier.evidence, earlier.parent
    if found.base not in found.nodes:
        found.base = None
    return found


def _go_on_by_name(found: Found, head: Node, sought: Sought) -> None:
    """A history whose last reply is unknown was compacted, unless it is another job under the same name."""
    reply = head.messages[-1]
    quoted = sought.reply is not None and nodes.extended("", sought.reply) == nodes.extended("", reply)
    if found.stem is None or (quoted and found.stem != head.stem):
        found.base, found.stem = found.head, None
    elif not reply.tool_calls and any(isinstance(seen, Results) for seen in head.evidence[-2:]):
        found.base = None  # The last job ended with an answer.
    else:
        # An opening that no request went on from was a job of its own.
        found.base = found.head if head.stem is None else head.parent


def _renumbered(node: Node, theirs: Message) -> Node:
    ours, ids = node.messages[-1], (call.id for call in theirs.tool_calls)
    parts = tuple(replace(p, id=next(ids)) if isinstance(p, ToolCall) else p for p in ours.parts)
    return replace(node, messages=(*node.messages[:-1], replace(ours, content=parts)))
