"""The views for a pipe: JSON lines and plain lines."""

import textwrap
from typing import Protocol

import msgspec

from supervisor._cli.output import Output
from supervisor._cli.text import one_line, safe, safe_json
from supervisor._views.wording import Labels, describe
from supervisor._wire.text import dumps
from supervisor.events import Event, RunFinished


class View(Protocol):
    def show(self, event: Event) -> None:
        """Take the next event, without waiting."""


class JsonView:
    def __init__(self, output: Output) -> None:
        self._output = output

    def show(self, event: Event) -> None:
        self._output.write(safe_json(dumps(msgspec.to_builtins(event)).decode()) + "\n")


class PlainView:
    """One line for each event. An answer is indented, so that it cannot pass for an event."""

    def __init__(self, output: Output) -> None:
        self._output = output
        self._labels = Labels()

    def show(self, event: Event) -> None:
        what, particulars = describe(event)
        self._output.write(one_line(f"[{self._labels.of(event)}] {what}: {particulars}") + "\n")
        if isinstance(event, RunFinished) and event.output:
            self._output.write(textwrap.indent(safe(event.output).rstrip("\n"), "    ") + "\n")
