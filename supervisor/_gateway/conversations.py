"""Which run, and which branch of it, a request belongs to."""

import secrets
from collections import OrderedDict
from typing import NamedTuple

from msgspec.structs import replace

from supervisor._agents.runtime import Runtime
from supervisor._gateway import finding
from supervisor._gateway.client_history import ClientHistory
from supervisor._gateway.finding import Found, RunName
from supervisor._gateway.history_copy import Copied
from supervisor._gateway.history_tree import ELSEWHERE
from supervisor._gateway.loading import Line, load_line
from supervisor._gateway.placing import Recipient
from supervisor._gateway.run import GatewayRun
from supervisor._guard.history import SyncState
from supervisor._guard.keys import digest
from supervisor._journal.journal import Journal
from supervisor._journal.records import Patch
from supervisor.policy import Policy

KEPT_BYTES = 128 * 2**20
"""Of the runs in memory that have no request in hand. The journal has the others."""
_AGENT = "gateway"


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

    async def take(self, history: ClientHistory, name: str | None, policy: Policy, *, apart: bool) -> Taken:
        """Find a history's run and branch, and hold them until `give_back`. With `apart`, the run is new."""
        named = RunName(name, digest(history.credential, "name", name)) if name else None
        at = history.last_reply
        key = named.key if named else finding.patch_key(history.keys[at], history.instructions)
        if not apart and (taken := await self._take_from_memory(key, history, policy)):
            return taken

        found = Found(stem="")
        if named or at >= 0:
            found = await self._journal.look(lambda lookup: finding.find(lookup, history, named))
        source = self._runs.get(found.run_id or "")
        run = None if apart else self._free_run(found, named, policy)
        shared, run = run is not None, self._hold(run or self._new(secrets.token_hex(6), policy))
        try:
            await self._choose_branch(run, source, found, policy)
        except BaseException:
            self._forget(run)
            raise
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
            await self._choose_branch(run, None, found, policy)
            await run.current.prepare(history, to)
        except BaseException:
            self._forget(run)
            raise
        run.busy, run.current.copied = False, copied
        self.give_back(run)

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

    async def _take_from_memory(self, key: str, history: ClientHistory, policy: Policy) -> Taken | None:
        """Serve a history that simply goes on from a branch, unless any run has been halted at that point."""
        run = self._index.get(key)
        branches = (each for each in run.branches if each.policy == policy) if run and not run.busy else ()
        if run is None or (branch := next((b for b in branches if b.goes_on_to(history)), None)) is None:
            return None
        halted, version = branch.session.halt_error is not None, run.recorder.version
        if halted and not run.name:
            return None  # Only the journal says whether the halt is this client's.
        halt = finding.halt_key(branch.head or "")
        if not halted and await self._journal.look(lambda lookup: halt in lookup.linked([halt])):
            return None
        if self._index.get(key) is not run or run.busy or not self._is_current(run):
            return None
        if run.recorder.version != version:
            return None  # It served another request meanwhile.
        self._hold(run).switch_to(branch)
        return Taken(run, Found(exact=history.last_reply if branch.stem is None else -1), shared=True)

    def _is_current(self, run: GatewayRun) -> bool:
        """Whether it has all that the journal has. Another process's writes show only when ours fail."""
        return not run.recorder.error and (run.recorder.active or self._journal.health.fault is not None)

    def _free_run(self, found: Found, named: RunName | None, policy: Policy) -> GatewayRun | None:
        """Return the run that a request goes on in, or None if it needs one of its own."""
        kept = self._runs.get(found.run_id or "") or (self._index.get(named.key) if named else None)
        if kept and kept.busy:
            return None  # One history cannot have two requests at once, so this is another's.
        stored = found.run
        if kept and not (
            self._is_current(kept) and kept.recorder.version >= (stored.version if stored else 0)
        ):
            self._forget(kept)
            kept = None
        if stored and not kept and stored.owned and not stored.ours:
            return None
        if not named and ((kept.head if kept else found.head) != found.base or (kept and kept.name)):
            return None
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

    async def _choose_branch(
        self, run: GatewayRun, source: GatewayRun | None, found: Found, policy: Policy
    ) -> None:
        """Go on with a branch that stands at the base, or copy one that has passed it, or else load it."""
        base, node = found.base or "", found.nodes.get(found.base or "")
        known = [each for each in (source.branches if source else ()) if each.policy == policy]
        mains = (each for each in known if each.head == base and each.stem is None)
        branch = next(mains, None) if source is run and found.stem is None else None
        if branch and (branch.session.halt_error or not found.halt):
            run.switch_to(branch)
            return

        branch, sync = run.new_branch(policy), SyncState()
        if found.state and found.state.sync and found.run_id == run.id and found.head == found.base:
            # What the monitors saw of a request that got no response is not stored, so they see it again.
            sync = replace(found.state.sync, seen=(), standing=None)
        passed = next((each for each in known if each.has_passed(base)), None)
        if passed and node and not found.halt:
            branch.fork(passed, base, node, sync)
        else:
            line = (
                await self._journal.look(lambda lookup: load_line(lookup, found, policy)) if node else Line()
            )
            branch.restore(line, found, sync)
        if passed and found.stem is None:
            branch.copy_history(passed)
        elif found.state and found.state.copy and found.stem is None:
            branch.copied = Copied(found.state.copy[0])
        run.switch_to(branch)

        if last := found.halt or node:
            if not run.reporter.seq:
                branch.session.budget.state = last.state.budget
            if (
                not (run.tree.length or run.name)
                and last.position is not None
                and last.position < found.length
            ):
                run.tree.inherit(last.run, last.position + 1)
                branch.transcript.tip = last.position
            elif last.run == run.id and last.position is not None:
                branch.transcript.tip = last.position
            elif last.run == run.id and found.head == found.base and run.tree.length:
                branch.transcript.tip = run.tree.length - 1  # Format 1 holds only the latest history.
            else:
                branch.transcript.tip = ELSEWHERE
            if node and not found.halt and branch.transcript.tip is not None:
                branch.positions[base] = branch.transcript.tip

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
        reporter = self._runtime.reporter(run, _AGENT)
        reporter.recorder.optional = self._journal.patient
        return GatewayRun(self._journal, reporter, policy, found)
