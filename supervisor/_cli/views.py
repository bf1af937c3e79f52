"""The views for a pipe: JSON lines and plain lines."""

import textwrap
from typing import Protocol

from supervisor._cli.output import Output
from supervisor._cli.text import json_line, one_line, safe
from supervisor._views.wording import Labels, describe
from supervisor.events import Event, RunFinished


class View(Protocol):
    def show(self, event: Event) -> None:
        """Take the next event, without waiting."""


class JsonView:
    def __init__(self, output: Output) -> None:
        self._output = output

    def show(self, event: Event) -> None:
        self._output.write(json_line(event))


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
