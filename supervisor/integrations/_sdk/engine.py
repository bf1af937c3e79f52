"""The thread in which one supervised client's requests are judged."""

import asyncio
import atexit
import logging
import os
import selectors
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from contextlib import closing, suppress
from contextvars import Context
from functools import partial
from typing import Any

import anyio

from supervisor._agents.supervisor import Supervisor
from supervisor._config.gateway import GatewayConfig
from supervisor._gateway.exchange import Exchange
from supervisor._gateway.service import Service
from supervisor.events import Event

Work = Callable[[Service], Coroutine[Any, Any, None]]

_STOP_SECONDS = 15.0
_THREADS = ("supervisor engine", "supervisor journal")
_log = logging.getLogger("supervisor")
_running: set["Engine"] = set()


class _Selector(selectors.DefaultSelector):
    """Lets go of a lock for as long as its event loop sleeps."""

    def __init__(self, lock: threading.RLock) -> None:
        super().__init__()
        self._lock = lock

    def select(self, timeout: float | None = None) -> list[Any]:
        self._lock.release()
        try:
            return super().select(timeout)
        finally:
            self._lock.acquire()


class Engine:
    """Runs a `Supervisor` and the gateway's core. Another thread may use their objects under `lock`.

    But it should wake a task only through `call_soon`. If Ctrl-C came while it was settling a future, the
    task that waits for that would never run again.
    """

    def __init__(self, supervisor: Supervisor, config: GatewayConfig, *, has_journal: bool) -> None:
        self.has_journal = has_journal
        self._supervisor, self._config = supervisor, config
        self.pid = os.getpid()
        self.lock = threading.RLock()
        self.loop = asyncio.SelectorEventLoop(_Selector(self.lock))
        self.loop.set_debug(False)  # It would refuse what callers do under the lock.
        self.events: dict[Exchange, list[Event]] = {}
        """Where the events of each request in flight go."""
        self.stray_events: list[Event] = []
        """Those of requests that their callers have left."""
        self.started: Future[None] = Future()
        """Has the error if the journal cannot be opened. The thread then ends."""
        self.started.set_running_or_notify_cancel()
        self._queue = asyncio.Queue[Work | None]()
        self.stopped = False
        self._thread = threading.Thread(target=self._run, name="supervisor engine", daemon=True)
        self._thread.start()

    def start_soon(self, work: Work) -> bool:
        """Call `work` in a task of its own. Return False if the engine has stopped."""
        with self.lock:
            if not self.stopped:
                self.call_soon(partial(self._queue.put_nowait, work))
            return not self.stopped

    def call_soon(self, callback: Callable[[], object]) -> None:
        """It takes no lock, so the garbage collector may call it at any moment."""
        if self.pid == os.getpid():
            with suppress(RuntimeError):  # The loop has closed.
                self.loop.call_soon_threadsafe(callback, context=Context())

    def take_stray_events(self) -> list[Event]:
        with self.lock:
            events = self.stray_events.copy()
            self.stray_events.clear()
        return events

    def stop(self) -> None:
        self.call_soon(self._stop)

    def join(self) -> None:
        """A signal handler or a finalizer may call this in the middle of the work that it would wait for."""
        in_the_way = self.lock._is_owned() or threading.current_thread().name in _THREADS  # type: ignore[attr-defined]
        if self.pid == os.getpid() and not in_the_way:
            self._thread.join(_STOP_SECONDS)

    def take(self, event: Event, /) -> None:
        """A run serves one request at a time, which is the latest to have taken it."""
        ours = (events for exchange, events in reversed(self.events.items()) if exchange.run == event.run)
        next(ours, self.stray_events).append(event)

    def end(self) -> None:
        pass

    def _stop(self) -> None:
        self.stopped = True
        self.loop.call_soon(self._queue.put_nowait, None)  # It follows all the work that was accepted.

    def _run(self) -> None:
        _running.add(self)
        try:
            with self.lock, closing(self.loop):
                self.loop.run_until_complete(self._serve())
                self.loop.run_until_complete(self.loop.shutdown_asyncgens())
        except BaseException as error:
            if self.started.done():
                _log.exception("the supervisor did not stop cleanly")
            else:
                self.started.set_exception(error)
        finally:
            _running.discard(self)

    async def _serve(self) -> None:
        runtime = self._supervisor._runtime
        assert runtime.journal is not None
        runtime.events.listeners += (self,)
        async with self._supervisor, anyio.create_task_group() as tasks:
            service = Service(runtime, runtime.journal, self._config)
            self.started.set_result(None)
            while work := await self._queue.get():
                tasks.start_soon(work, service)
            tasks.cancel_scope.cancel()


@atexit.register
def _stop_all() -> None:
    """One with no journal to close is left to a daemon thread that is using it, and ends as that does."""
    engines = [engine for engine in tuple(_running) if engine.has_journal or not engine.events]
    for engine in engines:
        engine.stop()
    for engine in engines:
        engine.join()
