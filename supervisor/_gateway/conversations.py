"""Which run, and which branch of it, a request belongs to."""

import secrets
from collections import OrderedDict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import NamedTuple
from weakref import WeakValueDictionary

from supervisor._agents.runtime import Runtime
from supervisor._events.recorder import Recorder
from supervisor._gateway import finding, halts, holds, openings
from supervisor._gateway.branching import choose_branch
from supervisor._gateway.call import Call
from supervisor._gateway.client_history import ClientHistory
from supervisor._gateway.finding import Found, RunName
from supervisor._gateway.history_copy import Copied
from supervisor._gateway.placing import Recipient
from supervisor._gateway.recent_openings import RecentOpenings
from supervisor._gateway.run import GatewayRun
from supervisor._journal.head import GATEWAY
from supervisor._journal.journal import Journal
from supervisor._journal.lookup import Lookup
from supervisor._journal.records import Patch
from supervisor._journal.store import Fenced, StoredRun
from supervisor.errors import UsageError
from supervisor.policy import Policy

KEPT_BYTES = 128 * 2**20
"""Of the runs in memory that have no request in hand. The journal has the others."""


class Taken(NamedTuple):
    """A run that is held for one request. One that is `shared` may be wanted by another process too."""

    run: GatewayRun
    found: Found
    shared: bool


class GatewayConversations:
    """A named conversation is one run. Any other goes on from its last known reply, and forks if that has
    been answered already: so a retry starts from the same state, and two clients with one opening part ways.
    """

    def __init__(self, runtime: Runtime, journal: Journal) -> None:
        self._runtime, self._journal = runtime, journal
        self._runs: dict[str, GatewayRun] = {}
        self._index: dict[str, GatewayRun] = {}
        """By the key of its name, or else of its head's patch."""
        self._resting: OrderedDict[str, tuple[int, str]] = OrderedDict()
        """The size and the index key of each run that is not busy. The least recently used is first."""
        self._bytes = 0
        self._openings = RecentOpenings()
        self._recorders = WeakValueDictionary[str, Recorder]()
        """One outlives its run until its last changes are written."""

    async def take(self, call: Call, *, apart: bool) -> Taken:
        """Find a request's run and branch, and hold them until `give_back`. With `apart`, the run is new.

        Raises `Held` or `HaltedOpening` for a request that is refused without a run.
        """
        history, name, policy = call.history, call.name, call.settings.policy
        named = RunName(name, holds.name_key(history, name)) if name and not apart else None
        if named and (holder := self._index.get(named.key)) and holder.busy:
            holds.ensure_not_held(holder.id, holder.orders)
            named = None  # One history cannot have two requests at once, so this is another's.
        at = history.last_reply
        key = named.key if named else finding.patch_key(history.keys[at], history.instructions)
        if not apart and (taken := await self._take_from_memory(key, history, name, policy)):
            return taken

        found = await self._find(call, named)
        named = None if found.is_ordered else named
        run = None if apart else self._free_run(found, named, policy)
        if named and run is None:
            found = await self._find(call, None)
            run = self._free_run(found, None, policy)
        source = self._runs.get(found.run_id or "")
        shared, run = run is not None, self._hold(run or self._new(secrets.token_hex(6), policy))
        try:
            await choose_branch(self._journal, run, source, found, policy)
        except BaseException:
            self._forget(run)
            raise
        if (
            found.halt and not found.halt.request and run.current.node
        ):  # It is from format 1, and has no link.
            run.recorder.link(halts.in_run(run.id, run.current.node), found.halt)
        run.current.stem = found.stem
        if edited := found.edited:
            run.recorder.link(history.keys[at], edited)
            patch = Patch(edited.notes, edited.messages)
            run.recorder.link(
                finding.patch_key(history.keys[at], history.instructions), patch, run.tree.length - 1
            )
        return Taken(run, found, shared)

    async def preload(
        self, found: Found, history: ClientHistory, to: Recipient, copied: Copied, policy: Policy
    ) -> None:
        """Put a stored run in memory at its base, ready for a request that starts with this history."""
        assert found.run
        run = self._hold(self._new(found.run.id, policy, found))
        try:
            await choose_branch(self._journal, run, None, found, policy)
            await run.current.prepare(history, to)
        except BaseException:
            self._forget(run)
            raise
        run.busy, run.current.copied = False, copied
        self.give_back(run)

    @asynccontextmanager
    async def lend(self, run_id: str) -> AsyncIterator[GatewayRun | None]:
        """Give a run for an order to change, or None if another process has it. Requests may still take it.

        It has one writer in this process, since of two that share a transaction both would be fenced off.
        """
        while True:
            await self._journal.look(partial(finding.read_run, found=(found := Found()), run=run_id))
            if (stored := found.run) is None:
                raise UsageError(f"run {run_id} has been pruned")
            kept, last = self._runs.get(run_id), self._recorders.get(run_id)
            run = kept if kept and kept.busy else self.in_memory(stored)
            if run or not (last and last.active and last.version > stored.version):
                break
            with suppress(Fenced):
                await last.commit()
        if stored.owned and not stored.ours:
            yield None
            return
        if run is None:
            if kept:
                self._forget(kept)
            run = self._runs[run_id] = self._new(run_id, self._runtime.policy, found)
        try:
            yield run
        finally:
            if not run.busy and (run.recorder.error or not run.branches):
                self._forget(run)

    def in_memory(self, stored: StoredRun) -> GatewayRun | None:
        """Return a run if it is in memory, with all that the journal has of it."""
        run = self._runs.get(stored.id)
        return run if run and self._is_current(run) and run.recorder.version >= stored.version else None

    def has(self, run_id: str) -> bool:
        return run_id in self._runs

    def give_back(self, run: GatewayRun) -> None:
        """Call it once the run's changes are on their way to the journal."""
        key = run.name.key if run.name else finding.patch_key(run.head or "", run.current.instructions)
        if self._runs.get(run.id) is not run or run.recorder.error or not (run.name or run.head):
            self._forget(run)
            return
        self._index[key], self._resting[run.id] = run, (size := run.size, key)
        self._bytes += size
        while self._bytes > KEPT_BYTES:
            self._forget(self._runs[next(iter(self._resting))])

    async def _find(self, call: Call, named: RunName | None) -> Found:
        is_opening = not call.name and call.history.last_reply < 0
        if is_opening and not self._openings.may_have(holds.request_keys(call.history, None, 0)):
            return Found(stem="")

        def find(lookup: Lookup) -> Found:
            if is_opening:
                self._openings.refresh(lookup)
            found = finding.find(lookup, call.history, named, call.name)
            if not (named or found.halt):
                openings.ensure_not_halted(lookup, call)
            return found

        return await self._journal.look(find)

    async def _take_from_memory(
        self, key: str, history: ClientHistory, name: str | None, policy: Policy
    ) -> Taken | None:
        """Serve a history that simply goes on from a branch, unless a halt or an order is in the way."""
        run = self._index.get(key)
        branches = (each for each in run.branches if each.policy == policy) if run and not run.busy else ()
        if run is None or (branch := next((b for b in branches if b.goes_on_to(history)), None)) is None:
            return None
        version, stops = (
            run.recorder.version,
            halts.after(branch.node, history, run.id, name) if branch.node else [],
        )
        stops += holds.request_keys(history, name, history.last_reply + 1)
        if await self._journal.look(lambda lookup: bool(lookup.linked(stops))):
            return None
        if self._index.get(key) is not run or run.busy or not self._is_current(run):
            return None
        if run.recorder.version != version or run.orders.hold:
            return None  # It served another request meanwhile, or the journal knows best whom it refuses.
        self._hold(run).switch_to(branch)
        return Taken(run, Found(exact=history.last_reply if branch.stem is None else -1), shared=True)

    def _is_current(self, run: GatewayRun) -> bool:
        """Whether it has all that the journal has. Another process's writes show only when ours fail."""
        return not run.recorder.error and (run.recorder.active or self._journal.health.fault is not None)

    def _free_run(self, found: Found, named: RunName | None, policy: Policy) -> GatewayRun | None:
        """Return the run that a request goes on in, or None if it needs one of its own."""
        kept = self._runs.get(found.run_id or "") or (self._index.get(named.key) if named else None)
        if kept and kept.busy:
            return None
        stored = found.run
        if kept and not (
            self._is_current(kept) and kept.recorder.version >= (stored.version if stored else 0)
        ):
            self._forget(kept)
            kept = None
        if stored and not kept and stored.owned and not stored.ours:
            return None
        head = kept.head if kept and not found.halt else found.head
        if not (named or found.is_ordered) and (head != found.base or (kept and kept.name)):
            return None
        if not (named or found.halt) and (
            kept.is_halted if kept else stored and stored.head.status == "halted"
        ):
            return None  # That halt is of another request, which may be another user's.
        if kept:
            run = kept
        elif stored:
            run = self._new(stored.id, policy, found)
        elif named:
            taken = found.name_taken or named.text in self._runs  # by a client with another credential
            run = self._new(f"{named.text}~{named.key[:8]}" if taken else named.text, policy)
            run.recorder.link(named.key, run.id)
        else:
            return None
        run.name = named
        return run

    def _hold(self, run: GatewayRun) -> GatewayRun:
        self._wake(run)
        run.busy, self._runs[run.id] = True, run
        if run.name:
            self._index[run.name.key] = run
        return run

    def _wake(self, run: GatewayRun) -> None:
        size, key = self._resting.pop(run.id, (0, run.name.key if run.name else ""))
        self._bytes -= size
        if self._index.get(key) is run:
            del self._index[key]

    def _forget(self, run: GatewayRun) -> None:
        if self._runs.get(run.id) is run:
            self._wake(run)
            del self._runs[run.id]
        run.release()

    def _new(self, run: str, policy: Policy, found: Found | None = None) -> GatewayRun:
        reporter = self._runtime.reporter(run, GATEWAY)
        self._recorders[run] = reporter.recorder
        reporter.recorder.optional = self._journal.patient
        return GatewayRun(self._journal, reporter, policy, found)
