"""Threads that can be abandoned, and that neither hang nor crash the interpreter's exit."""

import atexit
import logging
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache

_EXIT_SECONDS = 30.0


class Abandoned(BaseException):
    """Unwinds a worker whose result nobody wants."""


class Worker(threading.Thread):
    """A daemon thread, so that a download never holds the process open."""

    def __init__(self, job: Callable[[], None]) -> None:
        super().__init__(name="supervisor-local", daemon=True)
        self.abandoned = False
        self.in_native_code = False
        self._job = job
        _watch_for_exit()

    def run(self) -> None:
        with suppress(Abandoned):
            self._job()
        del self._job  # It may hold the last reference to a model, and freeing that runs C++ too.


def checkpoint(*_: object) -> None:
    """Unwind the calling worker if it was abandoned. Also fits torch as a forward hook."""
    if getattr(threading.current_thread(), "abandoned", False):
        raise Abandoned


def enter_native_code() -> None:
    """From here on, exit waits for this worker: a daemon thread that dies in C++ aborts the process."""
    worker = threading.current_thread()
    assert isinstance(worker, Worker)
    worker.in_native_code = True
    checkpoint()


@contextmanager
def outside_native_code() -> Iterator[None]:
    """For a long wait, such as a download, that exit should not sit through."""
    worker = threading.current_thread()
    assert isinstance(worker, Worker)
    worker.in_native_code = False
    try:
        checkpoint()
        yield
    finally:
        enter_native_code()


def silence(library: str) -> None:
    """Keep what a library logs from workers off the terminal, and leave the host's use of it alone."""
    logger = logging.getLogger(library)
    for sink in (logger, *logger.handlers):
        sink.addFilter(_from_elsewhere)


def _from_elsewhere(record: logging.LogRecord) -> bool:
    return not isinstance(threading.current_thread(), Worker)


@cache
def _watch_for_exit() -> None:
    # An import of torch may end while exit waits. It makes finalizers, which run in good order only if
    # weakref's own exit hook is there already; the first finalizer installs that.
    weakref.finalize(_settle, int).detach()
    atexit.register(_settle)


def _settle() -> None:
    workers = [thread for thread in threading.enumerate() if isinstance(thread, Worker)]
    for worker in workers:
        worker.abandoned = True
    for worker in workers:
        if worker.in_native_code:
            worker.join(_EXIT_SECONDS)
