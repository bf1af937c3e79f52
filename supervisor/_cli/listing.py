"""Runs at a glance, as a table."""

from collections.abc import Sequence

from supervisor._cli.text import excerpt
from supervisor._journal.store import StoredRun
from supervisor._views.wording import duration, money

_HEADINGS = ("id", "agent", "status", "turns", "provider", "loopy_value", "tokens", "cost", "age")
_TEXT_COLUMNS = ("id", "agent", "status", "provider")
_CELL_CHARS = 48


def run_table(runs: Sequence[StoredRun], now: float) -> str:
    """Format runs as aligned columns that are safe to print on a terminal."""
    rows = [_HEADINGS, *(_row(run, now) for run in runs)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    aligners = [str.ljust if heading in _TEXT_COLUMNS else str.rjust for heading in _HEADINGS]
    return "".join(
        "  ".join(align(cell, width) for cell, align, width in zip(row, aligners, widths, strict=True)) + "\n"
        for row in rows
    )


def _row(run: StoredRun, now: float) -> tuple[str, ...]:
    head = run.head
    return (
        excerpt(run.id, _CELL_CHARS),
        excerpt(head.agent, _CELL_CHARS) + (" (child)" if head.parent else ""),
        run.status,
        f"{head.turns:,}",
        excerpt(head.provider or "-", _CELL_CHARS),
        f"{head.loopy_value:.2f}",
        f"{'~' if head.usage.estimated else ''}{head.usage.input_tokens + head.usage.output_tokens:,}",
        money(head.cost) if head.cost else "-",
        duration(now - run.created),
    )
