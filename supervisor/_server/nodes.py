"""What the gateway remembers of each response, and the keys by which a later request finds it."""

import hashlib
from collections.abc import Sequence

import msgspec
from msgspec import Struct

from supervisor._journal.codec import decode
from supervisor._journal.records import Node, State
from supervisor._journal.store import Store, StoredRun
from supervisor._protocol.markers import own_words
from supervisor._runtime.monitors import EVIDENCE
from supervisor._wire.text import json_object
from supervisor.detect._types import Observation
from supervisor.messages import Image, Message, ToolCall


def digest(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode(errors="surrogatepass")).hexdigest()[:32]


def extended(key: str, message: Message) -> str:
    """The key of a history with one more message. It holds only what survives a trip through a client."""
    if message.role == "system":  # Some clients put the time in it.
        return digest(key, "system")
    if message.role == "assistant":
        calls = [part for call in message.tool_calls for part in (call.id, call.name, _arguments(call))]
        text = "" if calls else message.text
        return digest(key, "assistant", "".join((own_words(text) if "[" in text else text).split()), *calls)
    images = (
        () if isinstance(message.content, str) else (p.url for p in message.parts if isinstance(p, Image))
    )
    return digest(key, message.role, message.tool_call_id or "", message.text, *images)


def head_key(run: str) -> str:
    """Leads to the key of a run's latest node."""
    return digest("head", run)


class Found(Struct):
    """What the journal knows of a request's history."""

    nodes: dict[str, Node] = {}
    base: str | None = None
    """The key of the node that the request goes on from."""
    evidence: list[Observation] = []
    run: StoredRun | None = None
    state: State | None = None
    head: str | None = None
    name_taken: bool = False


def find(store: Store, replies: Sequence[str], request: str, name: tuple[str, str] | None) -> Found:
    """`replies` are the keys of the history's replies, and `name` is a run's name with its key."""
    found = Found({key: decode(body, Node) for key, body in store.links(replies).items()})

    def node(key: str | None) -> Node | None:
        if key and key not in found.nodes and (body := store.links([key]).get(key)):
            found.nodes[key] = decode(body, Node)
        return found.nodes.get(key or "")

    def pointer(key: str) -> str | None:
        return next((decode(body, str) for body in store.links([key]).values()), None)

    found.base = next((key for key in reversed(replies) if key in found.nodes), None)
    run = pointer(name[1]) if name else found.nodes[found.base].run if found.base else None
    if run and (stored := store.state(run)):
        found.run, found.state, found.head = stored[0], decode(stored[1], State), pointer(head_key(run))
    elif name:
        found.name_taken = store.run(name[0]) is not None
    if name and (last := node(found.head)):
        # A history that matches nothing has been compacted, and keeps its run's evidence.
        found.base = last.parent if last.request == request else found.base or found.head

    key, visited = found.base, set()
    while len(found.evidence) < EVIDENCE and key not in visited and (earlier := node(key)):
        visited.add(key)
        found.evidence[:0], key = earlier.evidence, earlier.parent
    if found.base not in found.nodes:
        found.base = None
    return found


def _arguments(call: ToolCall) -> str:
    value = json_object(call.arguments)
    return call.arguments if value is None else msgspec.json.encode(value, order="sorted").decode()
