"""The part of the live view that is redrawn: a table of runs, and the end of each one's text."""

from collections.abc import Sequence

from rich.console import Console, Group, RenderableType
from rich.panel import Panel
from rich.table import Table
from rich.text import Text

from supervisor import messages
from supervisor._cli.text import one_line, safe
from supervisor._secrets import Secrets
from supervisor.messages import Item, Message

STATUS_STYLES = {
    "running": "cyan",
    "waiting": "yellow",
    "paused": "yellow",
    "suspended": "yellow",
    "completed": "green",
    "halted": "red",
    "failed": "red",
    "cancelled": "yellow",
}
_TAIL_CHARS = 4000
_PANE_LINES = 14
_WIDE = 72


class Pane:
    """What is shown of one run."""

    def __init__(self, label: str, secrets: Secrets | None = None) -> None:
        self.label = label
        self.secrets = secrets or Secrets()
        """The text comes from the run's stream, where they are not hidden as they are in events."""
        self.status = "running"
        self.provider = ""
        self.loopy_value = 0.0
        self.turns = 0
        self.loops = 0
        self.text = ""
        self.reasoning = ""
        self.lead = ""
        """The marker that came before the text. `note` comes after it."""
        self.note = "no text yet"
        self._stale = True

    @property
    def active(self) -> bool:
        return self.status in ("running", "waiting")

    def read(self, item: Item | Message) -> None:
        """A committed turn stays in view until the next one begins."""
        if self._stale:
            self.text = self.reasoning = self.lead = self.note = ""
        self._stale = isinstance(item, Message)
        if self.note and isinstance(item, messages.Text | messages.Reasoning):
            self.lead, self.note = self.note, ""
        match item:
            case messages.Text():
                self.text = (self.text + item.text)[-_TAIL_CHARS:]
            case messages.Reasoning():
                self.reasoning = (self.reasoning + item.text)[-_TAIL_CHARS:]
            case messages.Retraction():
                self.lead = ""
                self.text = self.text[: max(0, len(self.text) - item.chars)]
                self.reasoning = self.reasoning[: max(0, len(self.reasoning) - item.reasoning_chars)]
            case messages.Marker():
                self.note = item.text
            case Message():
                calls = ", ".join(call.name for call in item.tool_calls)
                self.note = f"calling {calls}" if calls else ""


def draw(panes: Sequence[Pane], stray: str, console: Console) -> RenderableType:
    """Fits the terminal, since lines that scroll off it cannot be redrawn. Active runs come first."""
    if not panes:
        return Group()
    room = console.height - 3 - bool(stray)
    ordered = sorted(panes, key=lambda pane: not pane.active)
    listed = ordered[: max(1, room // 2)]
    parts: list[RenderableType] = [Text(), _table(listed, console)]
    if hidden := ordered[len(listed) :]:
        more = f"and {len(hidden)} more, {sum(pane.active for pane in hidden)} active"
        parts.append(Text(more, "dim", no_wrap=True))
    room -= len(listed) + bool(hidden)
    opened = [pane for pane in listed if pane.active][: max(0, room // 4)]
    parts += (_panel(pane, min(_PANE_LINES, room // len(opened) - 2), console) for pane in opened)
    if stray:
        parts.append(Text(one_line(stray), "dim", no_wrap=True))
    return Group(*parts)


def _table(panes: Sequence[Pane], console: Console) -> Table:
    wide = console.width >= _WIDE
    names = max(5, (console.width - (50 if wide else 20)) // 2)
    table = Table(box=None, pad_edge=False, header_style="dim", padding=(0, 1 if wide else 0, 0, 1))
    table.add_column("agent", style="bold", no_wrap=True, max_width=names)
    table.add_column("status", no_wrap=True, min_width=9)
    table.add_column("provider", no_wrap=True, max_width=names)
    table.add_column("loopy_value" if wide else "loopy", no_wrap=True)
    for heading in ("turns", "loops") if wide else ():
        table.add_column(heading, justify="right", no_wrap=True)
    full, empty = "#-" if console.options.ascii_only else "█░"
    for pane in panes:
        value = pane.loopy_value
        bar = " " + (full * round(value * 10)).ljust(10, empty) if wide else ""
        table.add_row(
            Text(one_line(pane.label)),
            Text(pane.status, STATUS_STYLES.get(pane.status, "")),
            Text(one_line(pane.provider)),
            Text(f"{value:.2f}{bar}", "green" if value < 0.4 else "yellow" if value < 0.7 else "red"),
            *((str(pane.turns), str(pane.loops)) if wide else ()),
        )
    return table


def _panel(pane: Pane, height: int, console: Console) -> Panel:
    width = max(1, console.width - 4)
    said = safe(pane.secrets.hide_unfinished(pane.text or pane.reasoning))
    text = Text(said.strip("\n")) if pane.text else Text(said.strip(), "dim italic")
    lines = list(text.wrap(console, width)) if text else []
    above, below = _aside(pane.secrets.hide(pane.lead)), _aside(pane.secrets.hide(pane.note))
    lines = above + (lines + below)[len(above) - height :]
    title = Text(one_line(pane.label), "bold")
    return Panel(Group(*lines), title=title, title_align="left", border_style="dim")


def _aside(text: str) -> list[Text]:
    return [Text(one_line(text[:500]), "dim", no_wrap=True, overflow="ellipsis")] if text else []
