"""The `on_event` function that `supervise` and each adapter take."""

import inspect
import logging
from collections.abc import Callable, Iterable

from supervisor.errors import ConfigError
from supervisor.events import Event

OnEvent = Callable[[Event], object]

_log = logging.getLogger("supervisor")


def check_on_event(on_event: OnEvent | None) -> None:
    if on_event is not None and (not callable(on_event) or inspect.iscoroutinefunction(on_event)):
        raise ConfigError("on_event: expected a plain function that takes an event, such as print")


def deliver(on_event: OnEvent | None, events: Iterable[Event]) -> None:
    if on_event is None:
        return
    for event in events:
        try:
            on_event(event)
        except Exception:  # A fault in reporting must not stop the work.
            _log.exception("on_event failed")
