"""Getting an operator's order to a gateway's conversation.

Between two requests no process has the run, so any gateway changes it, and the run's version guards that
write. During a request the order goes through the journal to the gateway that serves it. An order that loses
a race with the start or the end of a request has changed nothing, and is tried again.
"""

import asyncio
from contextlib import suppress
from operator import methodcaller
from weakref import WeakValueDictionary

import anyio
from msgspec import Struct

from supervisor._agents.commands import ANSWER_SECONDS
from supervisor._agents.runtime import Runtime
from supervisor._gateway import holds, recent_openings, run_orders
from supervisor._gateway.conversations import GatewayConversations
from supervisor._journal.codec import decode, encode
from supervisor._journal.head import GATEWAY
from supervisor._journal.journal import Journal
from supervisor._journal.lookup import Lookup
from supervisor._journal.records import Hold, Order
from supervisor._journal.store import Fenced, Selection, Store, StoredRun
from supervisor.errors import JournalError, UsageError

_POLL_SECONDS = 0.05
_AT_WORK = ("message", "pause", "escalate", "cancel")
_BY_STATUS = {
    "paused": ("message", "continue", "escalate", "cancel"),
    "cancelled": ("message", "continue"),
    "halted": ("message", "pause", "cancel"),
}
_NOT_OURS = "its client runs this conversation without a gateway, so it is steered there"


class _Answer(Struct, frozen=True):
    """An order that is neither `done` nor refused has found its run gone to another process."""

    done: bool = False
    refusal: str | None = None


class ConversationControls:
    def __init__(self, runtime: Runtime, journal: Journal, conversations: GatewayConversations) -> None:
        self._runtime, self._journal, self._conversations = runtime, journal, conversations
        self._locks = WeakValueDictionary[str, asyncio.Lock]()
        self._serving: dict[str, asyncio.Task[None]] = {}
        """For each run, the task that carries out other processes' orders."""
        journal.listen(self._notice)

    def offered(self, run: StoredRun) -> tuple[tuple[str, ...], str | None]:
        """Return the actions that can work now, and why there are no more."""
        if run.head.agent != GATEWAY:
            return (), _NOT_OURS
        useless = (
            ("message", "escalate")
            if run.head.is_completion
            else ()
            if run.head.can_escalate
            else ("escalate",)
        )
        return tuple(each for each in _BY_STATUS.get(run.status, _AT_WORK) if each not in useless), None

    async def give(self, run: StoredRun, order: Order) -> bool:
        """Return true once the order's effect is durable. Raises `UsageError` if the run refuses it.

        Raises `TimeoutError` if the gateway that serves its request does not answer.
        """
        if run.head.agent != GATEWAY:
            raise UsageError(f"run {run.id} cannot take {order.action}: {_NOT_OURS}")
        if self._journal.health.fault:  # With `pass_unrecorded`, a commit would not wait for the journal.
            await self._journal.probe()
        await self._deliver(run.id, order)
        if order.action in ("pause", "cancel"):
            others = await self._journal.browse(lambda store: _under_its_name(store, run.id))
            cut = Order(order.action, on_behalf_of=run.id)
            # The order stands even if one of those is at a gateway that does not answer.
            await asyncio.gather(*(self._deliver(other, cut) for other in others), return_exceptions=True)
        return True

    async def _deliver(self, run: str, order: Order) -> None:
        deadline = anyio.current_time() + ANSWER_SECONDS
        while not (await self._carry_out(run, order) or await self._send(run, order, deadline)):
            if anyio.current_time() > deadline:
                raise _no_answer(run, "nothing was done")

    async def _carry_out(self, run_id: str, order: Order) -> bool:
        """Return false, with nothing changed, if another process has the run or has just changed it."""
        async with self._locks.setdefault(run_id, asyncio.Lock()), self._conversations.lend(run_id) as run:
            if run is None:
                return False
            if order.on_behalf_of:
                hold: Hold = "paused" if order.action == "pause" else "cancelled"
                if run.in_flight:
                    run.in_flight.refuse(holds.Held(order.on_behalf_of, hold))
                return True
            run_orders.apply(run, order)
            if run.orders.hold:
                await run.request_ended()
            try:
                await run.recorder.commit()
            except Fenced:
                return False
            await recent_openings.wait_until_known(run.request)
            return True

    async def _send(self, run: str, order: Order, deadline: float) -> bool:
        """Leave an order for the gateway that has the run. Return false if none has it, or no longer."""
        journal, body = self._journal, self._journal.encode(order)
        number = await journal.call(lambda store: store.order(run, body, ANSWER_SECONDS))

        def is_undeliverable(store: Store) -> bool:
            stored = store.run(run)
            return not (stored and stored.owned and not stored.ours) and store.withdraw_if_untaken(number)

        try:
            while (given := await journal.call(lambda store: store.collect(number))) is None:
                if await journal.call(is_undeliverable):
                    return False
                if anyio.current_time() > deadline:
                    break
                await anyio.sleep(_POLL_SECONDS)
        finally:
            untouched = await journal.call(lambda store: store.withdraw(number))
        if given is None:
            raise _no_answer(
                run, "nothing was done" if untouched else "it took the order, and may yet obey it"
            )
        if (answer := decode(given, _Answer)).refusal:
            raise UsageError(answer.refusal)
        return answer.done

    def _notice(self, run: str) -> None:
        if self._conversations.has(run) and run not in self._serving:
            self._serving[run] = task = asyncio.create_task(self._serve(run), name="conversation orders")
            task.add_done_callback(lambda _: self._serving.pop(run))

    async def _serve(self, run: str) -> None:
        with suppress(JournalError):  # The sender meets the same trouble, or its deadline.
            for number, body in await self._journal.call(lambda store: store.take_orders(run, again=False)):
                try:
                    answer = _Answer(done=await self._carry_out(run, decode(body, Order)))
                except UsageError as refusal:
                    answer = _Answer(refusal=str(refusal))
                await self._journal.call(methodcaller("answer", number, encode(answer)))


def _under_its_name(store: Store, run: str) -> list[str]:
    """List the runs that are serving a request which came while this run's name was busy."""
    lookup = Lookup(store)

    def name_of(run: str) -> str:
        return state.request.name if (state := holds.state_of(lookup, run)) and state.request else ""

    if not (name := name_of(run)) or lookup.link(name) != encode(run):
        return []
    running = store.runs(among=Selection(statuses=("running",)))
    return [each.id for each in running if each.head.agent == GATEWAY and name_of(each.id) == name]


def _no_answer(run: str, fate: str) -> TimeoutError:
    return TimeoutError(f"the gateway that has run {run} gave no answer in {ANSWER_SECONDS:g} s; {fate}")
