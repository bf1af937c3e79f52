"""Which conversation a request belongs to."""

import secrets
import time
from collections import OrderedDict
from collections.abc import Sequence

from msgspec import Struct

from supervisor._agents.runtime import Runtime
from supervisor._gateway.conversation import GatewayConversation
from supervisor._gateway.finding import ClientHistory, Found, RunName, find
from supervisor._guard.keys import digest, history_keys
from supervisor._guard.markers import without_markers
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
    """A conversation held for one request, the keys of that request's history, and the nodes loaded."""

    conversation: GatewayConversation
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

    async def take(self, entries: Sequence[Entry], credential: str, name: str | None) -> Taken:
        """Find a history's conversation, and hold it until `give_back`."""
        messages = [without_markers(entry.message) for entry in entries]
        keys = history_keys(messages, credential)
        replies = [at for at, message in enumerate(messages) if message.role == "assistant"]
        named = RunName(name, digest(credential, "name", name)) if name else None
        if named and (conversation := self._index.get(named.key)) and conversation.busy:
            named = None  # One history cannot have two requests at once, so this is another's.

        last = replies[-1] if replies else -1
        conversation = self._index.get(named.key if named else keys[last])
        if conversation and await self._is_fresh(conversation):
            if conversation.knows(keys, last):
                conversation.stem = None
                return Taken(self._hold(conversation), keys, {})
            if not replies and conversation.is_retry(keys[-1]):
                return Taken(self._hold(conversation), keys, {})
        if not (replies or named):
            return Taken(self._hold(self._new()), keys, {})

        history = ClientHistory(credential, messages, keys, replies)
        found = await self._journal.call(lambda store: find(store, history, named))
        conversation, current = self._settle(found, named)
        conversation.stem = found.stem
        if found.edited:
            conversation.session.recorder.link(keys[last], found.edited)
        if not current or conversation.head != found.base:
            same_run = found.run is not None and found.run.id == conversation.id
            state = found.state if same_run and found.head == found.base else None
            conversation.restore(found.line, state.sync if state else None)
            if found.line and not conversation.session.reporter.seq:
                conversation.session.budget.state = found.line[-1][1].state.budget
        return Taken(self._hold(conversation), keys, found.nodes)

    def give_back(self, conversation: GatewayConversation, weight: int) -> None:
        conversation.busy, conversation.used_at, conversation.weight = False, time.monotonic(), weight
        self._forget(conversation)
        if conversation.session.recorder.active and (key := conversation.name or conversation.head):
            self._runs[conversation.id], self._index[key] = conversation, conversation
        total = sum(each.weight for each in self._runs.values())
        while len(self._runs) > KEPT or total > KEPT_BYTES:
            if (oldest := next((each for each in self._runs.values() if not each.busy), None)) is None:
                break
            total -= oldest.weight
            self._forget(oldest)

    async def _is_fresh(self, conversation: GatewayConversation) -> bool:
        recorder = conversation.session.recorder
        if time.monotonic() - conversation.used_at >= _FRESH_SECONDS:
            run = await self._journal.call(lambda store: store.run(conversation.id))
            if run is None or run.version > recorder.version:
                return False
        return recorder.active and not conversation.busy and self._runs.get(conversation.id) is conversation

    def _hold(self, conversation: GatewayConversation) -> GatewayConversation:
        if self._index.get(conversation.head or "") is conversation:
            del self._index[conversation.head or ""]
        conversation.busy, conversation.weight = True, 0
        self._runs[conversation.id] = conversation
        self._runs.move_to_end(conversation.id)
        if conversation.name:
            self._index[conversation.name] = conversation
        return conversation

    def _forget(self, conversation: GatewayConversation) -> None:
        self._runs.pop(conversation.id, None)
        for key in (conversation.name, conversation.head):
            if key and self._index.get(key) is conversation:
                del self._index[key]

    def _settle(self, found: Found, named: RunName | None) -> tuple[GatewayConversation, bool]:
        """Return the conversation, and whether it was in memory and up to date."""
        kept = self._runs.get(found.run.id) if found.run else self._index.get(named.key) if named else None
        if kept and kept.busy:
            return self._new(), False
        if not named and (found.run is None or found.head != found.base or (kept and kept.name)):
            return self._new(), False
        if kept:
            recorder = kept.session.recorder
            if recorder.active and found.run and recorder.version >= found.run.version:
                return kept, True
            self._forget(kept)
        if found.run and found.state:
            conversation = self._new(found.run.id, named.key if named else None)
            snapshot.restore_counts(conversation.session, found.run, found.state)
        else:
            assert named
            taken = found.name_taken or named.text in self._runs  # by a client with another credential
            conversation = self._new(f"{named.text}~{named.key[:8]}" if taken else named.text, named.key)
            conversation.session.recorder.link(named.key, conversation.id)
        return conversation, False

    def _new(self, run: str | None = None, name: str | None = None) -> GatewayConversation:
        session = self._runtime.session(run or secrets.token_hex(6), _AGENT, record_evidence=False)
        return GatewayConversation(session, name)
