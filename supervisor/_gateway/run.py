"""A gateway's run while it is in memory: its branches, and what it stores of each response and halt."""

import asyncio
import time
from collections.abc import Sequence
from typing import Protocol

from msgspec.structs import replace

from supervisor._agents.outcome import RunResult, report_end
from supervisor._events.reporter import Reporter
from supervisor._gateway import aliases, finding, halts, history_copy, holds, openings, recent_openings
from supervisor._gateway.branch import Branch
from supervisor._gateway.call import Call
from supervisor._gateway.client_history import ClientHistory
from supervisor._gateway.finding import Found, RunName
from supervisor._gateway.history_tree import HistoryTree
from supervisor._gateway.loading import snapshot_key
from supervisor._gateway.placing import notes_on
from supervisor._guard.history import CHECKPOINTS, Checkpoint
from supervisor._guard.keys import content_key
from supervisor._journal.journal import Journal
from supervisor._journal.records import Kept, LastRequest, Node, OrderState, Patch, State
from supervisor._journal.store import Head, StoredStatus
from supervisor._turn import snapshot
from supervisor.errors import HaltReason
from supervisor.events import RunPaused, RunRestarted
from supervisor.messages import Message
from supervisor.policy import Policy

BRANCHES = 4
"""How many a run keeps in memory. The journal has the others."""
SNAPSHOT_EVERY = 6
"""Observations, of which a turn usually has two."""
_EVIDENCE_CHARS = 1_000_000
_NO_ORDERS = OrderState()


class InFlight(Protocol):
    """The request that a run has in hand."""

    def notice(self) -> None:
        """The run's orders have changed."""

    def refuse(self, refusal: holds.Held) -> None: ...


class GatewayRun:
    """It serves one request at a time, on its `current` branch. A side request has a branch of its own.

    A branch has its own ladder, evidence, budget and halt. All share the run's events and tree of messages.

    A halted run stays halted through a side request, such as "write a title". If that request includes the
    halted history, or goes on for a second turn, the run has its status until the halted request is sent
    again. That resend is no new halt, so it has no `run_finished` event and no webhook message.
    """

    def __init__(
        self, journal: Journal, reporter: Reporter, policy: Policy, found: Found | None = None
    ) -> None:
        """With `found`, go on with the stored run."""
        self._journal, self.reporter, self.recorder = journal, reporter, reporter.recorder
        self.id = reporter.run
        self.name: RunName | None = None
        self.tree = HistoryTree(journal, self.recorder, self.id, found.length if found else 0)
        self.current = Branch(journal, reporter, self.tree, policy)
        self.branches: list[Branch] = []
        """Those that have served a request. The latest is first."""
        self.head = found.head if found else None
        """The key of the node that the latest response or halt left the run at."""
        self.busy = False
        self.failure: tuple[str, str] | None = None
        """Why the latest request failed."""
        self.halt: tuple[HaltReason, str] | None = None
        """For the run's status only. It stays through side requests, while any request clears the next."""
        self._side_halt: tuple[HaltReason, str] | None = None
        self._owed_results = False
        self.orders, self.request = _NO_ORDERS, LastRequest()
        self.hold_is_new = False
        """It has been paused or cancelled, which is reported once its request has ended."""
        self.in_flight: InFlight | None = None
        self.is_on_side_request = False
        """The request in hand leaves the conversation's calls unanswered."""
        self._request_ended = asyncio.Event()
        self._stored = found.state if found else None
        """Its state until a branch has taken a request."""
        if found and found.run and found.state:
            head = found.run.head
            self.failure = (head.reason or "", head.detail or "") if head.status == "failed" else None
            self._owed_results = not head.answered
            self.orders, self.request = found.state.orders or self.orders, found.state.request or self.request
            snapshot.restore_counts(self.current.session, found.run, found.state)
            self.halt = found.state.main_halt or (None if found.state.sync else found.state.halt)
            self._side_halt = found.state.halt
        self.recorder.snapshot = self._snapshot
        reporter.feed.backlog = None

    @property
    def size(self) -> int:
        return self.tree.size + sum(branch.size for branch in self.branches)

    @property
    def is_halted(self) -> bool:
        return bool(self.halt or self._side_halt)

    @property
    def next_fallback(self) -> str | None:
        names, last = self.request.providers, self.orders.fallback or self.current.session.totals.provider
        return next(iter(names[names.index(last) + 1 :]), None) if last in names else None

    def switch_to(self, branch: Branch) -> None:
        if branch is not self.current:
            branch.session.take_over(self.current.session)
        self.current = branch
        self.branches = [branch, *(each for each in self.branches if each is not branch)][:BRANCHES]

    def new_branch(self, policy: Policy) -> Branch:
        return Branch(self._journal, self.reporter, self.tree, policy) if self.branches else self.current

    def release(self) -> None:
        """Let its memory be freed at once, and not at the next garbage collection."""
        self.busy = False
        last = self._snapshot()
        self.recorder.snapshot = lambda: last

    def begin_request(self, call: Call, in_flight: InFlight) -> None:
        history, self.in_flight, self._stored = call.history, in_flight, None
        self._request_ended.clear()
        self.request = LastRequest(
            name=holds.name_key(history, call.name),
            unanswered=holds.request_keys(history, call.name, len(history.keys) - 1)[0],
            is_opening=history.last_reply < 0 or self.current.node is None,
            is_completion=call.request.is_completion,
            providers=tuple(each.name for each in call.settings.chain),
        )

    def end_request(self) -> None:
        self.busy, self.in_flight = False, None
        self._request_ended.set()
        if self.orders.hold or self.orders.unread or self.orders.fallback:
            self.on_order()
        self.recorder.touch()

    async def request_ended(self) -> None:
        if self.in_flight:
            await self._request_ended.wait()

    def on_order(self) -> None:
        """Pass a change of its orders on to the request in flight, or else to the journal."""
        self.recorder.touch()
        if self.in_flight:
            self.in_flight.notice()
            return
        if self.request.unanswered:
            self.recorder.link(self.request.unanswered, self.id)
            recent_openings.add(self.recorder, self.request)
        if self.hold_is_new and self.recorder.active:
            totals = self.current.session.totals
            if self.orders.hold == "paused":
                self.reporter.emit(RunPaused, reason="requested")
            else:
                report_end(
                    self.reporter, RunResult("cancelled", None, totals.usage, "cancelled", cost=totals.cost)
                )
        self.hold_is_new = False

    def reopen(self) -> None:
        """Make all its halts so far void."""
        self.orders = replace(self.orders, reopened=time.time())
        if self.is_halted:
            self.halt = self._side_halt = None
            self._stored = self._stored and replace(self._stored, halt=None)
            self.current.session.reopen()
            self.reporter.emit(RunRestarted, reason="reopened")

    def went_on(self, call: Call) -> None:
        """Note that the current branch has taken a request, which may have lifted its halt."""
        self.failure, base = None, self.current.node
        is_detached, was_owed = self.current.stem is not None, self._owed_results
        self._owed_results = bool(is_detached and base and base.messages[-1].tool_calls)
        # After a first reply there is no base, since the request could be a new job. That would have tools.
        self.is_on_side_request = self._owed_results or (is_detached and was_owed and not call.request.tools)
        if not self.current.session.guard.state.halt:
            self._side_halt = None
            self.halt = None if self.current.stem is None else self.halt

    def answered(self, history: ClientHistory, stored: Kept | None) -> None:
        """Store the node of the reply that ends the current branch. `stored` is for the Responses API."""
        branch, link = self.current, self.recorder.link
        guard, sent, last = branch.session.guard, branch.transcript.messages, history.messages[-1]
        parent, reply, end = guard.history.head, sent[-1], branch.sync.ends[-1]
        checkpoint = guard.replied(reply, branch.session.clock())
        key, patch = checkpoint.key, Patch(notes_on(sent[end - 1], last), tuple(sent[end:]))
        node = self._node(parent, checkpoint.request, patch.messages)
        node = replace(node, notes=patch.notes, stored=stored, content=content_key(reply, checkpoint.request))
        node = replace(
            node, parent=None if node.parent == key else node.parent, snapshot=self._save_monitors(key)
        )
        link(key, node)
        link(finding.patch_key(key, history.instructions), patch, self.tree.length - 1)
        for pointer in (finding.head_key(self.id), *aliases.keys_for(history, reply, key, self.id)):
            link(pointer, key)
        # A history that its client keeps editing would be copied again and again, and never be the same.
        if history.keys[history.last_reply] == parent.key and (to := branch.placer.recipient):
            branch.copied = history_copy.refresh(self.recorder, branch.copied, history, to)
        branch.sync.mark(key)
        branch.node, branch.stem, branch.positions[key] = node, None, self.tree.length - 1
        if len(branch.positions) > CHECKPOINTS:
            del branch.positions[next(iter(branch.positions))]
        self.head, self._owed_results = key, self._owed_results or bool(reply.tool_calls)
        self.request = replace(self.request, unanswered="")

    def halted(self, call: Call) -> None:
        """Store the current branch's halt where a client's resend will find it."""
        history, name = call.history, call.name
        branch, request, last = self.current, history.keys[-1], history.messages[-1]
        guard, keys = branch.session.guard, list[str | None]()
        if base := branch.node if branch.stem is None and branch.head else None:
            keys += (halts.in_run(self.id, base, last), halts.in_any_run(name, base, last))
            self.head = branch.head
            self.recorder.link(finding.head_key(self.id), branch.head)
        if last.role != "user" or (self.name and not base):
            keys.append(halts.of_request(name, request, last, self.head))
        if base or last.role != "user":
            self.halt = guard.state.halt
        else:
            self._side_halt = guard.state.halt
        node = self._node(guard.history.head, request, ())
        for key in filter(None, keys):
            self.recorder.link(key, node if base or node.stem is not None else replace(node, parent=None))
        if not any(keys):
            openings.link_halt(self.recorder, call, node)
            recent_openings.add(self.recorder, self.request)

    def _node(self, parent: Checkpoint, request: str, messages: Sequence[Message]) -> Node:
        branch = self.current
        guard = branch.session.guard
        opening = guard.history.checkpoints[0].request if guard.history.checkpoints else request
        return Node(
            run=self.id,
            parent=parent.key or None,
            request=request,
            time=time.time(),
            state=replace(self._snapshot()[1], orders=None, request=None),
            notes=(),
            messages=tuple(messages),
            evidence=tuple(guard.evidence.between(parent.evidence, guard.evidence.total)),
            stem=branch.stem,
            position=branch.transcript.tip,
            first=branch.node.first if branch.node and branch.node.first and parent.key else opening,
        )

    def _save_monitors(self, key: str) -> bool:
        """Take a snapshot if one is due, and say whether it was.

        One is stored only when the branch goes on from it, and then takes the place of the one before.
        """
        branch = self.current
        guard = branch.session.guard
        if guard.snapshots and not (latest := guard.snapshots[-1]).stored:
            old = [snapshot_key(each.key, each.policy) for each in guard.snapshots[:-1]]
            self.recorder.cache(snapshot_key(latest.key, latest.policy), latest.monitors, "".join(old[-1:]))
            latest.stored = True
        since = guard.snapshots[-1].evidence if guard.snapshots else 0
        if guard.evidence.total - since < SNAPSHOT_EVERY or not guard.take_snapshot(key):
            return False
        branch.evidence_bytes = guard.evidence.trim(_EVIDENCE_CHARS, guard.snapshots[0].evidence)
        return True

    def _snapshot(self) -> tuple[Head, State]:
        head, state = snapshot.snapshot(self.current.session, *self._status())
        copies = ((each.copied.key, each.head) for each in self.branches if each.copied.key and each.head)
        state = self._stored or replace(state, copy=next(copies, None))
        orders = None if self.orders is _NO_ORDERS else self.orders
        state = replace(state, main_halt=self.halt, orders=orders, request=self.request)
        return replace(
            head,
            answered=not self._owed_results,
            provider=self.orders.fallback or head.provider,
            can_escalate=self.next_fallback is not None,
            is_completion=self.request.is_completion,
        ), state

    def _status(self) -> tuple[StoredStatus, tuple[str | None, str | None]]:
        """It is `running` for as long as an upstream may be at work, so that no other process writes it."""
        if (hold := self.orders.hold) and not self.hold_is_new:
            return hold, ("requested" if hold == "paused" else "cancelled", None)
        halt = self.halt or self._side_halt
        status: StoredStatus = "halted" if halt else "failed" if self.failure else "waiting"
        return "running" if self.in_flight else status, halt or self.failure or (None, None)
