"""`supervisor report`."""

import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import Any

from supervisor._cli.ages import read_moment
from supervisor._cli.stored import reading
from supervisor._cli.text import columns, excerpt, json_line, print_result
from supervisor._journal.backfill import with_summaries
from supervisor._views import report_page
from supervisor._views.page_file import writing_page
from supervisor._views.report import report
from supervisor._views.wording import clock, count, money
from supervisor.errors import ConfigError

Json = dict[str, Any]

_COLUMNS = {
    "conversations": "conversations",
    "stopped": "stopped",
    "would_stop": "would stop",
    "recovered": "recovered",
    "wrong": "marked wrong",
    "loop_tokens": "tokens in loops",
}
_DAYS, _NAMES, _NAME_CHARS = 14, 10, 40


def print_report(
    source: str | None,
    journal: str | None,
    since: str | None,
    until: str | None,
    json: bool,
    html: str | None,
) -> None:
    start = None if since is None else max(read_moment(since, "--since"), 0.0)
    end = None if until is None else max(read_moment(until, "--until"), 0.0)
    if start is not None and end is not None and end < start:
        raise ConfigError("--until: it is before --since; an age counts back from now")
    with reading(source, journal) as stored, closing(with_summaries(stored)) as store:
        figures = report(store, start, end, time.localtime().tm_gmtoff // 60)
        if html is not None:
            content = report_page.html(store, figures)
            with writing_page(html) as file:
                file.write(content)
    print_result(json_line(figures) if json else "\n".join(_sections(figures)), utf8=json)


def _sections(figures: Json) -> Iterator[str]:
    yield "".join(f"{line}\n" for line in _headline(figures))
    if not figures["conversations"]:
        return
    days = [each | {"name": each["day"]} for each in figures["days"] if each["conversations"]]
    yield _table("day", days[-_DAYS:], len(days[:-_DAYS]))
    for dimension, rows in figures["by"].items():
        if any(row["name"] for row in rows):
            yield _table(dimension, rows[:_NAMES], len(rows[_NAMES:]) + figures["more"][dimension])


def _headline(figures: Json) -> Iterator[str]:
    bounds = (f" {word} {clock(figures[word])}" for word in ("since", "until") if figures[word] is not None)
    yield f"{count(figures['conversations'], 'conversation')}{''.join(bounds)}."
    if not figures["conversations"]:
        return
    yield "{stopped:,} stopped, and {would_stop:,} that would have been.".format_map(figures)
    if figures["stopped"] or figures["would_stop"]:
        yield "Of those, {recovered:,} recovered, and {wrong:,} had a stop marked wrong.".format_map(figures)
    if figures["steered"] or figures["would_steer"]:
        yield "{steered:,} only steered, and {would_steer:,} that would have been.".format_map(figures)
    if tokens := figures["loop_tokens"]:
        cost = f", cost {money(figures['loop_cost'])}" if figures["loop_cost"] else ""
        yield f"Spent in observed loops after their onset: {tokens:,} of {figures['tokens']:,} tokens{cost}."


def _table(heading: str, rows: Sequence[Json], left_out: int) -> str:
    cells = [
        (excerpt(row["name"] or "-", _NAME_CHARS), *(f"{row[name]:,}" for name in _COLUMNS)) for row in rows
    ]
    table = columns([(heading, *_COLUMNS.values()), *cells], [heading])
    return table + f"and {left_out:,} more\n" * bool(left_out)
