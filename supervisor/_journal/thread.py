"""The thread in which a store's blocking calls run.

An executor makes two linked futures, with their locks, for each call. That is too slow for a commit, of which
every turn has two.
"""

import asyncio
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")

Callback = Callable[[Any, BaseException | None], None]
"""Receives a job's result, and the error that it raised or None."""

_POLL_SECONDS = 0.25


class StoreThread:
    """Runs jobs in order for the current event loop. Between jobs, it calls `poll` four times a second."""

    def __init__(self, poll: Callable[[], None]) -> None:
        self.loop = asyncio.get_running_loop()
        self._poll = poll
        self._jobs: SimpleQueue[tuple[Callable[[], object], Callback] | None] = SimpleQueue()
        self._began: float | None = None
        threading.Thread(target=self._serve, name="supervisor journal", daemon=True).start()

    @property
    def busy_seconds(self) -> float:
        """How long it has been at its present job or poll."""
        began = self._began
        return 0.0 if began is None else time.monotonic() - began

    def submit(self, job: Callable[[], object], callback: Callback) -> None:
        """Queue a job. The event loop calls `callback` when it has ended."""
        self._jobs.put((job, callback))

    def run(self, job: Callable[[], T]) -> asyncio.Future[T]:
        """Queue a job, and return its future. The job runs even if the future is cancelled."""
        future: asyncio.Future[T] = self.loop.create_future()
        self.submit(job, partial(_settle, future))
        return future

    def stop(self) -> None:
        """End the thread once the queued jobs have run."""
        self._jobs.put(None)

    def _serve(self) -> None:
        poll_at = 0.0
        while True:
            if time.monotonic() >= poll_at:
                self._began = time.monotonic()
                self._poll()
                self._began = None
                poll_at = time.monotonic() + _POLL_SECONDS
            try:
                entry = self._jobs.get(timeout=max(0.0, poll_at - time.monotonic()))
            except Empty:
                continue
            if entry is None:
                return
            self._work(*entry)

    def _work(self, job: Callable[[], object], callback: Callback) -> None:
        self._began = time.monotonic()
        try:
            result, error = job(), None
        except BaseException as raised:
            result, error = None, raised
        self._began = None
        with suppress(RuntimeError):  # The loop has closed, so no one is waiting.
            self.loop.call_soon_threadsafe(callback, result, error)


def _settle(future: asyncio.Future[Any], result: object, error: BaseException | None) -> None:
    if future.cancelled():
        return
    if error is None:
        future.set_result(result)
    else:
        future.set_exception(error)
