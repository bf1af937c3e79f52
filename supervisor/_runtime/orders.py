"""A person's orders to a run. Those for another process's run go through the journal."""

import asyncio
from contextlib import suppress

import anyio

from supervisor._journal.codec import decode, encode
from supervisor._journal.journal import Journal
from supervisor._journal.records import Order
from supervisor._runtime.host import Host
from supervisor._runtime.runner import Runner
from supervisor.errors import JournalError, SupervisorError, UsageError

ANSWER_SECONDS = 10.0
_ENDING_SECONDS = 5.0
_POLL_SECONDS = 0.05


async def obey(runner: Runner, order: Order) -> None:
    """Carry out an order, and wait until that is durable. Raises `UsageError` if it makes no sense now."""
    run = runner.handle
    if order.action == "message":
        # A custom agent that waits is waiting for a letter. At any other time the model must hear it.
        reads = runner.agent.main is not None and (runner.waiting or runner.agent.provider is None)
        if runner.mailbox.full:
            raise UsageError(f"run {run.id} has a full mailbox; send the message again when it has read some")
        await (run.send if reads else run.steer)(order.text)
    elif runner.ending or runner.result:
        raise UsageError(f"run {run.id} has ended")
    elif order.action == "cancel":
        run.cancel()
        with anyio.move_on_after(_ENDING_SECONDS):
            await run.result()
    else:
        {"pause": run.pause, "continue": run.unpause, "escalate": run.escalate}[order.action]()
        await runner.session.recorder.commit()


def listen(host: Host, journal: Journal) -> None:
    in_turn = anyio.Lock()
    tasks: set[asyncio.Task[None]] = set()

    async def carry_out(number: int, run: str, body: bytes) -> None:
        refusal = None
        async with in_turn:
            try:
                if host.closing or (runner := host.get(run)) is None:
                    raise UsageError(f"run {run} is changing hands; try again")
                await obey(runner, decode(body, Order))
            except SupervisorError as error:
                refusal = str(error)
        with suppress(JournalError):
            await journal.call(lambda store: store.answer(number, encode(refusal)))

    def take(number: int, run: str, body: bytes) -> None:
        tasks.add(task := asyncio.create_task(carry_out(number, run, body), name="order"))
        task.add_done_callback(tasks.discard)

    journal.listen(take)


async def send(journal: Journal, run: str, order: Order) -> None:
    """Have a run's owner carry out an order, at most once. Raises `UsageError` or `TimeoutError`."""
    body, answer = journal.encode(order), None
    number = await journal.call(lambda store: store.order(run, body, ANSWER_SECONDS))
    try:
        with anyio.move_on_after(ANSWER_SECONDS):
            while (answer := await journal.call(lambda store: store.collect(number))) is None:
                await anyio.sleep(_POLL_SECONDS)
    finally:
        untouched = await journal.call(lambda store: store.withdraw(number))
    if answer is None:
        fate = "nothing was done" if untouched else "it took the order, and may yet carry it out"
        raise TimeoutError(f"the process that has run {run} gave no answer in {ANSWER_SECONDS:g} s; {fate}")
    if refusal := decode(answer, str | None):
        raise UsageError(refusal)
