"""Calling a user's function so that nothing it does can hold up or end the caller."""

import asyncio
import contextvars
import functools
import inspect
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import anyio

_CLEAN_UP_SECONDS = 5.0
_abandoned: set[asyncio.Task[Any]] = set()  # The loop holds its tasks only weakly.


class Outcome(NamedTuple):
    value: Any = None
    error: BaseException | None = None

    def unwrap(self) -> Any:
        """Return the value, or raise the error."""
        if self.error is not None:
            raise self.error
        return self.value


async def run_within(seconds: float, call: functools.partial[Any], name: str) -> Outcome | None:
    """The outcome of `call`, or None if time ran out.

    The call has a task of its own, so a `CancelledError` from inside it is never taken for the caller's.
    When time runs out or the caller is cancelled, a coroutine is cancelled and a thread is abandoned.
    """
    await anyio.lowlevel.checkpoint_if_cancelled()
    label = f"tool {name}"
    task = asyncio.create_task(_call(call, label), name=label)
    try:
        with anyio.move_on_after(seconds):
            await asyncio.wait([task])
        if not task.done():
            return None
        return Outcome(error=asyncio.CancelledError()) if task.cancelled() else task.result()
    finally:
        if task.cancel():
            _abandoned.add(task)
            task.add_done_callback(_abandoned.discard)
            with anyio.move_on_after(_CLEAN_UP_SECONDS, shield=True):
                await asyncio.wait([task])


async def _call(call: functools.partial[Any], name: str) -> Outcome:
    try:
        outcome = Outcome(call()) if inspect.iscoroutinefunction(call) else await in_thread(call, name)
        return Outcome(await outcome.value) if inspect.isawaitable(outcome.value) else outcome
    except (KeyboardInterrupt, GeneratorExit):
        raise
    except BaseException as error:
        return Outcome(error=error)


def in_thread(call: Callable[[], Any], name: str, *, daemon: bool = True) -> asyncio.Future[Outcome]:
    """Start a thread for this call alone: a pool would fill up with hung tools, and be joined at exit."""
    loop = asyncio.get_running_loop()
    future: asyncio.Future[Outcome] = loop.create_future()

    def deliver(outcome: Outcome) -> None:
        if not future.done():
            future.set_result(outcome)
        elif inspect.iscoroutine(outcome.value):
            outcome.value.close()

    def work() -> None:
        try:
            outcome = Outcome(call())
        except BaseException as error:
            outcome = Outcome(error=error)
        with suppress(RuntimeError):  # The loop has closed.
            loop.call_soon_threadsafe(deliver, outcome)

    context = contextvars.copy_context()
    threading.Thread(target=context.run, args=(work,), name=name, daemon=daemon).start()
    return future
