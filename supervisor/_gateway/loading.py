"""Reading from the journal what a branch needs when it is not in memory."""

from collections.abc import Sequence
from contextlib import suppress

import msgspec
from msgspec import Struct

from supervisor._gateway.finding import Found, node_of, patch_key
from supervisor._guard.keys import digest
from supervisor._guard.monitors import EVIDENCE, STATE_VERSION, SavedMonitors
from supervisor._journal.codec import decode
from supervisor._journal.lookup import Lookup
from supervisor._journal.records import Node, Patch
from supervisor.errors import JournalError
from supervisor.policy import Policy


class Line(Struct, frozen=True):
    """Nodes, each the parent of the next, by their keys. `monitors` are as they were after the first."""

    nodes: Sequence[tuple[str, Node]] = ()
    monitors: SavedMonitors | None = None


def snapshot_key(node: str, policy: Policy) -> str:
    return digest("snapshot", STATE_VERSION, node, msgspec.json.encode(policy, order="sorted").decode())


def load_line(lookup: Lookup, found: Found, policy: Policy) -> Line:
    """Go back from the base to the nearest snapshot, or else as far as the monitors' evidence reaches.

    The base's own snapshot will not do, since the request may be for that same reply again.
    """
    key, evidence, nodes, monitors = found.base, 0, dict[str, Node](), None
    while key and key not in nodes and evidence < EVIDENCE and (node := node_of(lookup, found, key)):
        nodes[key] = node
        if node.snapshot and key != found.base and (monitors := _snapshot(lookup, key, policy)):
            break
        key, evidence = node.parent, evidence + len(node.evidence)
    return Line(list(reversed(nodes.items())), monitors)


def load_patches(lookup: Lookup, keys: Sequence[str], instructions: str) -> dict[str, Patch]:
    """Return the patches of those replies that have one. A node has the same fields, for any instructions."""
    own = {patch_key(key, instructions): key for key in keys}
    bodies = {own[key]: body for key, body in lookup.links(list(own)).items()}
    bodies |= lookup.links([key for key in keys if key not in bodies])
    patches = {key: decode(body, Patch) for key, body in bodies.items()}
    return {key: patch for key, patch in patches.items() if patch.messages}  # A node may be stored without.


def _snapshot(lookup: Lookup, node: str, policy: Policy) -> SavedMonitors | None:
    with suppress(JournalError):  # It is only a cache.
        if (body := lookup.link(snapshot_key(node, policy))) and (
            saved := decode(body, SavedMonitors)
        ).is_whole():
            return saved
    return None
