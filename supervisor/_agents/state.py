"""What one launched run consists of, and how that is saved and restored."""

from collections.abc import Iterator
from typing import Any, Protocol

from msgspec.structs import replace

from supervisor._agents.approvals import Approvals
from supervisor._agents.completion import Completion
from supervisor._agents.control import Control
from supervisor._agents.handle import Handle
from supervisor._agents.lifecycle import Life, Phase, Trigger
from supervisor._agents.mailbox import SIZE, Envelope, Mailbox
from supervisor._agents.outcome import RunResult, RunStatus, as_text
from supervisor._agents.output_type import result_in_journal
from supervisor._agents.receipts import Receipts
from supervisor._agents.spec import AgentSpec
from supervisor._agents.steps import Steps
from supervisor._agents.values import pack, try_to_pack
from supervisor._events import items
from supervisor._journal.head import APPROVAL, PARENT_PAUSED
from supervisor._journal.records import TASK, AgentState, Checkpoint, State
from supervisor._journal.store import Head
from supervisor._turn.session import Session
from supervisor._turn.settings import Settings
from supervisor._turn.snapshot import Queued, Saved, restore, snapshot
from supervisor.errors import JournalError

_FAIL_UPWARD = ("restart_limit", "child_failed")


class Driver(Protocol):
    """The `Runner`, as the layers below it see it. They call up only to have a task started or dropped."""

    @property
    def handle(self) -> Handle: ...

    def reopen(self, envelope: Envelope | None) -> None: ...

    def abandon(self) -> None: ...

    def launch_child(self, agent: AgentSpec, task: Any) -> "RunState": ...

    async def reattach(self, run_id: str, agent: AgentSpec | str) -> "RunState": ...

    async def completed_child(self, run_id: str, agent: AgentSpec, output: Any) -> "RunState": ...


class RunState:
    """The parts of a run, shared by its `Run`, its `Context` and its `Runner`."""

    def __init__(
        self,
        driver: Driver,
        agent: AgentSpec,
        session: Session,
        settings: Settings,
        parent: "RunState | None",
    ) -> None:
        self.driver = driver
        self.agent = agent
        self.session = session
        self.settings = settings
        self.parent = parent
        self.task: Envelope | None = None
        self.children: dict[str, RunState] = {}
        self.orphans: dict[str, str] = {}
        """The agents' names of unfinished children from before a resume, until each is launched again."""
        self.called: set[str] = set()
        """The children that are calls to a tool, whose failure is only their call's."""
        self.job: str | None = None
        """The key of the step in which its parent keeps its result over a restart."""
        self.has_acted = False
        """Whether it or a descendant may have called a tool that is not idempotent."""
        self.gist: tuple[Envelope, object] | None = None
        """Its task, and what that is compared by, which is slow to work out for a large one."""
        self.cancel_requested = False
        """Since its last start. The request may have come too late to decide the result."""
        self.approvals: Approvals = parent.approvals if parent else Approvals(session)
        self.control: Control = Control(
            session, agent._restarts, self.approvals, parent.control if parent else None
        )
        self.mailbox = Mailbox(session.recorder)
        self.receipts = Receipts(session.recorder)
        self.items = items.item_feed()
        self.steps = Steps(self.id, session.recorder, custom=agent.main is not None)
        self.completion = Completion(session, agent._checklist, agent._output_type)
        self.scheduled: bool = parent is not None and parent.scheduled
        """Whether Temporal starts it again if this process loses it, so that a lost journal is no failure."""
        session.parent = parent.session if parent else None
        session.recorder.parent = parent.session.recorder if parent else None
        session.recorder.snapshot = self._snapshot
        session.recorder.on_failure = self._journal_failed

    @property
    def id(self) -> str:
        return self.session.reporter.run

    @property
    def life(self) -> Life:
        return self.control.life

    @property
    def lineage(self) -> Iterator["RunState"]:
        """This run, and then its ancestors."""
        run: RunState | None = self
        while run:
            yield run
            run = run.parent

    @property
    def status(self) -> RunStatus:
        if result := self.life.result:
            return result.status
        if self.life.paused or self.control.under_a_pause:
            return "paused"
        awaits_message = self.life.waiting and not self.mailbox.envelopes
        return "waiting" if awaits_message or self.control.awaits_approval else "running"

    @property
    def mailbox_full(self) -> bool:
        """Whether a sender must wait. One that would be refused anyway need not."""
        return len(self.mailbox.envelopes) >= SIZE and self.life.takes_messages

    def assign(self, task: Envelope) -> None:
        """Give the agent the message that it starts from."""
        if self.agent.main is None or task.steering:
            self.mailbox.put(task)
        else:
            self.steps.rewind(repeat_task=True)
        if not task.steering:
            self.task = task
            if self.session.recorder.active:
                self.session.recorder.put("value", TASK, task.stored())

    def provider_answered(self) -> None:
        """An operator's messages that have left the mailbox were in the request, so they are now read."""
        if unread := self.receipts.unread:
            for key in unread - {envelope.sent for envelope in self.mailbox.envelopes.values()}:
                self.receipts.mark_read(key)

    def finish(self) -> None:
        if self.control.apply(Trigger.FINISH):
            self.mailbox.changed.notify()
            self.session.recorder.touch()

    def took_part_in_messages(self) -> None:
        """A restart sends and awaits messages again, so the runs at their ends must be started again too."""
        for run in self.lineage:
            run.job = None

    def child_ended(self, child: "RunState", result: RunResult) -> None:
        self.children.pop(child.id, None)
        self.orphans.pop(child.id, None)
        was_called = child.id in self.called
        self.called.discard(child.id)
        if child.job and child.has_acted and result.status == "completed":
            output = try_to_pack([result.output]) or pack([as_text(result.output)])
            self.steps.record(child.job, output, child=child.id, has_effect=True)
        if result.reason == "journal_failed":
            self.session.recorder.fail(JournalError(result.detail))
        elif result.reason in _FAIL_UPWARD and self.life.phase is Phase.RUNNING and not was_called:
            detail = f"its child {child.agent.name!r} ({child.id}) failed: {result.detail}"
            self.control.interrupt(
                RunResult("failed", None, reason="child_failed", detail=detail, error=result.error)
            )

    def restore(self, saved: Saved | Queued, ticket: float | None) -> None:
        """Take on what the journal has. `ticket` is given if a fleet's worker has claimed the run."""
        head, state = saved.run.head, AgentState()
        self.scheduled |= ticket is not None
        self.task = Envelope.load(saved.task) if saved.task else None
        if isinstance(saved, Queued):
            self.session.recorder.version = saved.run.version
            self.session.reporter.seq = self.session.reporter.published = saved.run.seq
        else:
            restore(self.session, saved)
            state = saved.state.agent or state
            self.has_acted = bool(self.agent._toolbox.schemas or self.agent._toolbox._servers)
            self.completion.restore(state)
            self.mailbox.restore(saved.letters)
            if not self.parent:
                self.approvals.restore(saved.approvals)
            self.steps.restore(saved.steps, saved.checkpoint or Checkpoint())
            self.orphans = {child.id: child.head.agent for child in saved.children}
        output = None if isinstance(saved, Queued) else saved.output
        result = result_in_journal(head, output, self.agent._output_type)
        if not result:
            self.completion.restore_output(output)
        self.control.life = Life(
            phase=Phase.ENDED if result else Phase.NEW,
            started=isinstance(saved, Saved),
            outcome=result,
            paused=state.paused,
            finishing=state.finishing,
            restarts=state.restarts,
        )
        self.items.ended = self.session.reporter.feed.ended = result is not None

    def _snapshot(self) -> tuple[Head, State]:
        head, state = self._snapshot_of_life()
        if not self.parent and self.approvals.has_open:
            head = replace(head, approvals=len(self.approvals.pending))
        return head, state

    def _snapshot_of_life(self) -> tuple[Head, State]:
        life, completion, halt = self.life, self.completion, self.session.halt_error
        state = AgentState(
            finishing=life.finishing,
            paused=life.paused,
            stage=completion.stage,
            finish=completion.finish,
            baseline=completion.baseline,
            satisfied=tuple(sorted(completion.satisfied)),
            fewest_missing=completion.fewest_missing,
            missing=completion.missing,
            restarts=life.restarts,
            invalid_answers=completion.invalid_answers,
        )
        if life.stopped and (outcome := life.outcome) and outcome.status != "suspended":
            return snapshot(self.session, outcome.status, (outcome.reason, outcome.detail), state)
        if life.paused:
            return snapshot(self.session, "paused", (life.paused, str(halt) if halt else None), state)
        if self.control.under_a_pause:
            return snapshot(self.session, "paused", (PARENT_PAUSED, "held by its parent"), state)
        if self.control.awaits_approval:
            return snapshot(self.session, "waiting", (APPROVAL, None), state)
        return snapshot(self.session, "waiting" if life.waiting else "running", (None, None), state)

    def _journal_failed(self) -> None:
        self.session.reporter.rewind()
        self.control.interrupt(RunResult("suspended", None))
