"""Getting an operator's order to a run, wherever that run is."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Protocol

from supervisor._agents.agent import stand_in
from supervisor._agents.supervisor import Supervisor
from supervisor._config.agents import AgentEntry
from supervisor._config.tables import suggest
from supervisor._gateway.control import ConversationControls
from supervisor._journal.head import PARENT_PAUSED
from supervisor._journal.records import Order
from supervisor._journal.store import UNFINISHED, StoredRun
from supervisor.errors import ConfigError, UsageError

_BY_STATUS = {
    "queued": ("message", "pause", "continue", "cancel"),
    "running": ("message", "pause", "escalate", "cancel"),
    "waiting": ("message", "pause", "escalate", "cancel"),
    "paused": ("message", "continue", "escalate", "cancel"),
    "interrupted": ("message", "continue", "cancel"),
    "halted": ("message",),
    "failed": ("message", "continue"),
    "cancelled": ("message", "continue"),
    "completed": (),
    "idle": (),
}
_ALREADY_SO = {("pause", "paused"), ("continue", "running"), ("continue", "waiting"), ("cancel", "cancelled")}


class Dispatcher(Protocol):
    """What the server needs of a fleet."""

    async def submit(self, agent: str, task: Any) -> Any: ...

    async def _wake(self, run: StoredRun) -> None: ...


def needs_fleet(run: StoredRun) -> bool:
    """A fleet's run that has ended has no workflow, so no worker comes for it unless Temporal is told."""
    return run.queue is not None and run.head.status not in UNFINISHED


class Controls:
    """A run that no process has goes back to its fleet, or is taken up here if the config has its agent.

    With `at_rest`, no agent is started here: the order's effect is stored for whoever resumes the run.
    """

    def __init__(
        self,
        supervisor: Supervisor,
        agents: Sequence[AgentEntry],
        fleet: Dispatcher | None,
        conversations: ConversationControls,
        *,
        at_rest: bool = False,
    ) -> None:
        self._at_rest = at_rest
        self._supervisor, self._fleet, self._conversations = supervisor, fleet, conversations
        self.agents = {entry.agent.name: entry for entry in agents}

    def offered(self, run: StoredRun) -> tuple[tuple[str, ...], str | None]:
        """The actions that make sense now, and why there are no more, where the status does not say."""
        if run.head.conversation:
            return self._conversations.offered(run)
        actions, why = self._reachable(run, _BY_STATUS[run.status])
        useless = set() if run.head.can_escalate else {"escalate"}
        if run.head.reason == PARENT_PAUSED:
            useless.add("continue")
            why = why or f"it is held, and goes on when you continue its parent, {run.head.parent}"
        return tuple(action for action in actions if action not in useless), why

    def _reachable(self, run: StoredRun, actions: tuple[str, ...]) -> tuple[tuple[str, ...], str | None]:
        """Those of the actions that some process can carry out, and why not the rest."""
        if run.owned or not actions:
            return actions, None
        if run.head.parent:
            return (), f"it is a child, and goes on with its parent, {run.head.parent}"
        if self._at_rest:
            if needs_fleet(run) and not self._fleet:
                return (), f"it is {run.status}, and only its fleet can reopen it; name the fleet's config"
            return (*actions, "pause") if run.status == "interrupted" else actions, None
        if run.head.agent not in self.agents and not (run.queue and self._fleet):
            why = (
                f"this server's config has no agent {run.head.agent!r}; use `supervisor resume` with its own"
            )
            return ("cancel",) if "cancel" in actions else (), why
        return actions, None

    async def launch(self, agent: str, task: str | None) -> str:
        if (entry := self.agents.get(agent)) is None:
            fix = suggest(agent, self.agents) if self.agents else "this server's config has none"
            raise ConfigError(f"agent: {agent!r:.80} is not an agent; {fix}")
        task = entry.task if task is None else task
        starting = (
            self._fleet.submit(agent, task) if self._fleet else self._supervisor.launch(entry.agent, task)
        )
        return str((await starting).id)

    async def give(self, run: StoredRun, order: Order) -> bool:
        """As `ControlCommands.send`. An answer to a child's request goes to its launched run."""
        if order.action in ("approve", "deny"):
            return await self._answer(run, order)
        if run.head.conversation:
            return await self._conversations.give(run, order)
        commands = self._supervisor._commands
        run, unsettled = await commands.standing(run.id)
        # Behind an order that has no answer yet, the status may be about to change, so the run must judge.
        if not unsettled and not self._is_needed(run, order.action):
            return True
        return await commands.send(run, order, partial(self._wake, order))

    async def _answer(self, run: StoredRun, order: Order) -> bool:
        """A run that no process has is woken only once it has the answer, so a refused one starts nothing."""
        if run.head.conversation:
            raise UsageError(f"{run.id} is a conversation, whose client runs its own calls")
        commands = self._supervisor._commands
        while run.head.parent:
            run, _ = await commands.standing(run.head.parent)
        if not await commands.awaits(run, order):
            return True
        if not await commands.send(run, order, self._store):
            return False
        run, _ = await commands.standing(run.id)
        entry = self.agents.get(run.head.agent)
        # A fleet's run still has its workflow, which hands it to the next worker.
        if entry and run.head.status in UNFINISHED and not (run.owned or run.queue):
            with suppress(UsageError):  # Someone else was quicker.
                await commands.take_up(run.id, entry.agent)
        return True

    async def _store(self, run: StoredRun) -> None:
        if run.status == "queued":
            return  # It has no state to change until a worker starts it.
        with suppress(UsageError):  # Someone else was quicker, and will find the order.
            await self._supervisor._commands.carry_out_at_rest(run.id, run.head.agent)

    def _is_needed(self, run: StoredRun, action: str) -> bool:
        """Return false if the run is already so. Raises `UsageError` if it cannot take the action."""
        held = run.head.reason == PARENT_PAUSED
        if action == "pause" and held and run.owned:
            return True  # A pause of its own outlasts its parent's.
        if (action, run.status) in _ALREADY_SO and not held:
            return False
        actions, why = self.offered(run)
        if action in actions or (action == "escalate" and run.owned and action in _BY_STATUS[run.status]):
            return True  # The run itself says best why it has no fallback.
        instead = f"; it takes: {', '.join(actions)}" if actions else ""
        raise UsageError(f"run {run.id} cannot take {action}: {why or f'it is {run.status}{instead}'}")

    async def _wake(self, order: Order, run: StoredRun) -> None:
        entry, can_store = self.agents.get(run.head.agent), self._at_rest and not needs_fleet(run)
        if run.queue and self._fleet:
            await self._fleet._wake(run)
        elif run.head.parent or not (entry or can_store or order.action == "cancel"):
            raise UsageError(
                f"run {run.id} has just stopped: {self.offered(run)[1] or f'it is {run.status}'}"
            )
        elif can_store and order.action != "cancel":
            await self._store(run)
        else:
            with suppress(UsageError):  # Someone else was quicker, and will find the order.
                await self._supervisor._commands.take_up(
                    run.id, entry.agent if entry else stand_in(run.head.agent)
                )
