"""A tool's own word that it got something done."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_report: ContextVar[threading.Event | None] = ContextVar("report", default=None)


def report_progress() -> None:
    """Count the running tool call as progress, even if its result is the same as before or an error.

    It works in a sync or an async tool. Outside a supervised call it does nothing.
    """
    if (report := _report.get()) is not None:
        report.set()


@contextmanager
def listening() -> Iterator[threading.Event]:
    """Give an event that is set by a report from any task or tool thread that is started inside."""
    report = threading.Event()
    token = _report.set(report)
    try:
        yield report
    finally:
        _report.reset(token)
