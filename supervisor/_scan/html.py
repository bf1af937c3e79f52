"""A scan as one HTML file, which holds the dashboard's views and their data."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import IO, Any

from msgspec.structs import asdict

from supervisor._scan.recording import Recording
from supervisor._scan.replay import Replayed
from supervisor._scan.summary import Summary, amount, date_of, extent, task_of
from supervisor._scan.waste import Loop, total
from supervisor._views import page, timeline, transcript
from supervisor._views.page_file import reporting_write_errors, writing_page
from supervisor.events import LoopDetected, Saving

_ROOM = {"clean": 20 * 2**20, "steered": 100 * 2**20, "stopped": 200 * 2**20}
"""Once the report is this large, such a conversation gets a line in the list and no page."""
_INTERVENTIONS = 200
_PROBLEMS = 200
_TREND_TURNS = 30


class HtmlReport:
    def __init__(self, file: IO[bytes], name: str, summary: Summary) -> None:
        self._file, self._name, self._summary = file, name, summary
        self._rows: list[dict[str, Any]] = []
        self.problems: list[str] = []
        self._write(page.report()[0].encode())

    def add(self, recording: Recording, replayed: Replayed, loops: list[Loop]) -> None:
        positions = [at for at, message in enumerate(recording.messages) if message.role == "assistant"]
        found = _interventions(recording, replayed, loops, positions)
        main = max(found, key=lambda each: each.saved.tokens if each.saved else -1, default=None)
        waste = total(loops)
        row = {
            "id": str(len(self._rows) + 1),
            "agent": str(recording.id),
            "place": recording.place,
            "status": replayed.status,
            "detail": main and main.evidence,
            "provider": recording.model,
            "turns": len(positions),
            "loopy_value": replayed.loopy[-1].value if replayed.loopy else 0.0,
            "trend": [round(loopy.value, 2) for loopy in replayed.loopy[-_TREND_TURNS:]],
            "interventions": len(found),
            "project": recording.project,
            "date": date_of(recording, main.turn if main else 0),
            "wasted_tokens": waste.tokens,
            "wasted_turns": waste.turns,
            "wasted": amount(waste) if loops else None,
        }
        self._rows.append(row)
        if self._file.tell() < _ROOM[replayed.status]:
            shown = [each for at, each in enumerate(found) if at < _INTERVENTIONS or each is main]
            self._write(page.data(f"run-{row['id']}", _views(recording, replayed, positions, shown)))

    def finish(self) -> None:
        notes = {"problems": self.problems[:_PROBLEMS], "unread": len(self.problems)}
        notes["summary"] = self._summary.lines()
        self._write(page.data("report", {"time": time.time(), "runs": self._rows, **notes}))
        self._write(page.report()[1].encode())

    def _write(self, data: bytes) -> None:
        with reporting_write_errors(self._name):
            self._file.write(data)
            self._file.flush()


@contextmanager
def writing_report(name: str, inputs: Sequence[str], summary: Summary) -> Iterator[HtmlReport]:
    with writing_page(name, inputs) as file:
        yield (report := HtmlReport(file, name, summary))
        report.finish()


def _interventions(
    recording: Recording, replayed: Replayed, loops: list[Loop], positions: Sequence[int]
) -> list[LoopDetected]:
    """The first stop in each loop carries what that loop spent."""
    spent = {
        loop.found: Saving(loop.waste.tokens, 0.0, f"{extent(loop)}: {amount(loop.waste)}") for loop in loops
    }
    return [
        LoopDetected(
            **asdict(found),
            run="",
            agent="",
            seq=number,
            time=0.0,
            intervention=f"/{number}",
            enforced=found in replayed.halts,
            strikes=0,
            position=positions[found.turn] if found.turn < len(positions) else len(recording.messages),
            saved=spent.get(found),
        )
        for number, found in enumerate(replayed.findings, 1)
    ]


def _views(
    recording: Recording, replayed: Replayed, positions: Sequence[int], found: Sequence[LoopDetected]
) -> dict[str, Any]:
    messages = recording.messages
    turns = zip(positions, replayed.loopy, strict=False)
    return {
        "task": transcript.clip(task_of(recording)),
        "messages": transcript.message_fields(messages, 0),
        "timeline": timeline.timeline(found, {})
        | {"turns": [timeline.point(turn, *rest) for turn, rest in enumerate(turns)]},
        "evidence": {
            each.seq: transcript.repeated(
                each,
                messages[max(each.position - transcript.LOOK_BACK, 0) : each.position + 1],
                next(reversed(replayed.dropped_for(replayed.findings[each.seq - 1])), None),
            )
            for each in found
        },
    }
