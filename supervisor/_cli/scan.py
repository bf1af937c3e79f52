"""`supervisor scan`."""

from contextlib import nullcontext

import msgspec

from supervisor._cli.printing import printing
from supervisor._cli.recordings import chosen_policy, progress_bar
from supervisor._cli.scan_report import Report
from supervisor._cli.text import complain, safe_json
from supervisor._scan import sources
from supervisor._scan.html import HtmlReport, writing_report
from supervisor._scan.reader import read
from supervisor._scan.recording import Problem
from supervisor._scan.replay import replay
from supervisor.errors import SupervisorError
from supervisor.policy import Policy


def scan_files(paths: list[str], json: bool, config: str | None, preset: str | None, html: str | None) -> int:
    """Return the exit code."""
    policy, report = chosen_policy(config, preset), Report()
    with nullcontext() if html is None else writing_report(html, paths) as page:
        try:
            with printing(utf8=json):
                _scan(paths, policy, json, report, page)
        except SupervisorError as error:  # Caught here, so that the page is finished if the output is lost.
            complain("error", str(error))
            return 2
    return 2 if report.problems else 1 if report.statuses["stopped"] else 0


def _scan(paths: list[str], policy: Policy, json: bool, report: Report, page: HtmlReport | None) -> None:
    found = sources.expand(paths)
    with progress_bar("Scanning", sources.total_bytes(found)) as advance:
        for item in read(found, advance):
            if isinstance(item, Problem):
                report.problems += 1
                complain("error", str(item))
                if page:
                    page.problems.append(str(item))
                continue
            replayed = replay(item, policy)
            for crash in replayed.crashes:
                complain("warning", f"{item.place}: {crash}")
            if page:
                page.add(item, replayed)
            text = report.add(item, replayed)
            if json:
                text = safe_json(msgspec.json.encode({"id": item.id, "findings": replayed.findings}).decode())
            if text:
                print(text, flush=True)
    if not json:
        print(report.summary(), flush=True)
