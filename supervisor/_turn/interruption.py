"""Telling a real cancellation from an error that only looks like one."""

import asyncio
import math

import anyio


def is_interruption(error: BaseException) -> bool:
    """Whether `error` must go on up.

    Code that awaits someone else's cancelled future raises `CancelledError` too. Let out of a task, that
    would cancel every other agent.
    """
    if isinstance(error, BaseExceptionGroup):
        return any(map(is_interruption, error.exceptions))
    if isinstance(error, asyncio.CancelledError):
        task = asyncio.current_task()
        return anyio.current_effective_deadline() == -math.inf or bool(task and task.cancelling())
    return isinstance(error, KeyboardInterrupt | GeneratorExit)
