"""Which conversation a request belongs to."""

import secrets
import time
from collections import OrderedDict
from collections.abc import Sequence

from msgspec import Struct

from supervisor._agents.runtime import Runtime
from supervisor._gateway import nodes
from supervisor._gateway.conversation import GatewayConversation
from supervisor._gateway.finding import Found, Sought, find
from supervisor._journal.journal import Journal
from supervisor._journal.records import Node
from supervisor._turn import snapshot
from supervisor._wire.served import Entry

KEPT = 256
KEPT_BYTES = 128 * 2**20
"""Of the requests that the conversations in memory last made. The journal has the others."""
_FRESH_SECONDS = 0.25
"""After this, the journal is asked whether a run was pruned, or taken on by another process."""
_AGENT = "gateway"


class Taken(Struct, frozen=True):
    thread: GatewayConversation
    keys: list[str]
    nodes: dict[str, Node]


class GatewayConversations:
    """A named conversation is one run. Any other goes on from its last known reply, and forks if that has
    been answered already: so a retry starts from the same state, and two clients with one opening part ways.
    """

    def __init__(self, runtime: Runtime, journal: Journal) -> None:
        self._runtime, self._journal = runtime, journal
        self._runs: OrderedDict[str, GatewayConversation] = OrderedDict()
        self._index: dict[str, GatewayConversation] = {}
        """By name, or else by head."""
        self._weight = 0

    async def take(self, entries: Sequence[Entry], credential: str, name: str | None) -> Taken:
        """Find a history's thread, and hold it until `give_back`."""
        taken = await self._take(entries, credential, name)
        taken.thread.credential = credential
        return taken

    async def _take(self, entries: Sequence[Entry], credential: str, name: str | None) -> Taken:
        keys, key = [], credential
        for entry in entries:
            keys.append(key := nodes.extended(key, entry.message))
        replies = [at for at, entry in enumerate(entries) if entry.message.role == "assistant"]
        named = (name, nodes.digest(credential, "name", name)) if name else None
        if named and (thread := self._index.get(named[1])) and thread.busy:
            named = None  # One history cannot have two requests at once, so this is another's.

        last = replies[-1] if replies else -1
        thread = self._index.get(named[1] if named else keys[last])
        if thread and await self._is_fresh(thread):
            if thread.knows(keys, last):
                thread.stem = None
                return Taken(self._hold(thread), keys, {})
            if not replies and thread.is_retry(keys[-1]):
                return Taken(self._hold(thread), keys, {})
        if not (replies or named):
            return Taken(self._hold(self._new(None)), keys, {})

        reply = entries[last].message if replies else None
        aliases = []
        if reply and last:
            aliases = nodes.aliases(credential, keys[last - 1], entries[last - 1].message, reply)
        sought = Sought(keys[-1], [keys[at] for at in replies], reply, aliases)
        found = await self._journal.call(lambda store: find(store, sought, named))
        thread, current = self._settle(found, named)
        thread.stem = found.stem
        if found.renumbered:
            thread.session.recorder.link(keys[last], found.renumbered)
        if not current or thread.head != found.base:
            base = found.nodes[found.base] if found.base else None
            seen = keys.index(found.base) + 1 if found.base in keys else last + 1 if base else 0
            thread.go_back(found.base, base, found.evidence, seen)
            if base and not thread.session.reporter.seq:
                thread.session.budget.state = base.state.budget
        return Taken(self._hold(thread), keys, found.nodes)

    def give_back(self, thread: GatewayConversation, weight: int) -> None:
        thread.busy, thread.used_at, thread.weight = False, time.monotonic(), weight
        self._forget(thread)
        if thread.session.recorder.active and (key := thread.name or thread.head):
            self._runs[thread.id], self._index[key] = thread, thread
            self._weight += weight
        while len(self._runs) > KEPT or self._weight > KEPT_BYTES:
            if (oldest := next((each for each in self._runs.values() if not each.busy), None)) is None:
                break
            self._weight -= oldest.weight
            self._forget(oldest)

    async def _is_fresh(self, thread: GatewayConversation) -> bool:
        recorder = thread.session.recorder
        if time.monotonic() - thread.used_at >= _FRESH_SECONDS:
            run = await self._journal.call(lambda store: store.run(thread.id))
            if run is None or run.version > recorder.version:
                return False
        return recorder.active and not thread.busy and self._runs.get(thread.id) is thread

    def _hold(self, thread: GatewayConversation) -> GatewayConversation:
        if self._runs.get(thread.id) is thread:
            self._weight -= thread.weight
        if self._index.get(thread.head or "") is thread:
            del self._index[thread.head or ""]
        thread.busy, thread.weight = True, 0
        self._runs[thread.id] = thread
        self._runs.move_to_end(thread.id)
        if thread.name:
            self._index[thread.name] = thread
        return thread

    def _forget(self, thread: GatewayConversation) -> None:
        self._runs.pop(thread.id, None)
        for key in (thread.name, thread.head):
            if key and self._index.get(key) is thread:
                del self._index[key]

    def _settle(self, found: Found, named: tuple[str, str] | None) -> tuple[GatewayConversation, bool]:
        """Return the thread, and whether it was in memory and up to date."""
        kept = self._runs.get(found.run.id) if found.run else self._index.get(named[1]) if named else None
        if kept and kept.busy:
            return self._new(None), False
        if not named and (found.run is None or found.head != found.base or (kept and kept.name)):
            return self._new(None), False
        sound = kept is not None and kept.session.recorder.active
        if kept and sound and found.run and kept.session.recorder.version >= found.run.version:
            return kept, True
        if kept:
            self._weight -= kept.weight
            self._forget(kept)
        if found.run and found.state:
            thread = self._new(found.run.id)
            snapshot.restore_counts(thread.session, found.run, found.state)
        else:
            assert named
            taken = found.name_taken or named[0] in self._runs  # by a client with another credential
            thread = self._new(f"{named[0]}~{named[1][:8]}" if taken else named[0])
            thread.session.recorder.link(named[1], thread.id)
        thread.name = named[1] if named else None
        return thread, False

    def _new(self, run: str | None) -> GatewayConversation:
        return GatewayConversation(self._runtime.session(run or secrets.token_hex(6), _AGENT))
