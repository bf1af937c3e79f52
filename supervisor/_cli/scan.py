"""`supervisor scan`, and its findings in plain words."""

from collections import Counter
from contextlib import nullcontext

from supervisor._cli.recordings import chosen_policy, progress_bar
from supervisor._cli.text import complain, excerpt, json_line, one_line, printing
from supervisor._scan import sources
from supervisor._scan.html import HtmlReport, writing_report
from supervisor._scan.reader import read
from supervisor._scan.recording import Problem, Recording
from supervisor._scan.replay import CHARS_PER_TOKEN, Found, Replayed, replay, waste_after
from supervisor._views.transcript import channel_text
from supervisor._views.wording import count
from supervisor.errors import SupervisorError
from supervisor.messages import Message
from supervisor.policy import Policy

_EXCERPT = 100


class _Summary:
    """Describes each recording that has findings, and keeps the totals."""

    def __init__(self) -> None:
        self.statuses = Counter[str]()
        self.problems = self._saved_turns = self._saved_chars = 0

    def add(self, recording: Recording, replayed: Replayed) -> str:
        """Return safe text for a terminal, or nothing if the recording is clean."""
        self.statuses[replayed.status] += 1
        if not (findings := replayed.findings):
            return ""
        first = replayed.first_stop or findings[0]
        name = str(recording.id)
        lines = [name if recording.place.startswith(name) else f"{name} ({recording.place})"]
        lines.append(
            f"  turn {first.turn}: {first.action}, because {first.evidence} [{first.monitor}/{first.kind}]"
        )
        lines.append(f"  began {_beginning(first, recording.replies[first.turn])}")
        if replayed.first_stop:
            turns, chars = waste_after(first, recording.replies)
            self._saved_turns += turns
            self._saved_chars += chars
            lines.append(f"  a stop here would have saved {_amount(turns, chars)}")
        if others := Counter(found.action for found in findings if found is not first):
            halt = next((f", first at turn {found.turn}" for found in findings if found.action == "halt"), "")
            counts = (f"{n} {action}{halt * (action == 'halt')}" for action, n in others.items())
            lines.append(f"  also: {'; '.join(counts)}")
        return "\n".join(map(one_line, lines)) + "\n"

    def totals(self) -> str:
        text = f"{count(self.statuses.total(), 'conversation')}: {self.statuses['stopped']:,} with a stop, "
        text += f"{self.statuses['steered']:,} only steered, {self.statuses['clean']:,} clean."
        if self.problems:
            text += f" {count(self.problems, 'input')} could not be read."
        if self.statuses["stopped"]:
            text += f"\nStops would have saved {_amount(self._saved_turns, self._saved_chars)}."
            text += f"\nSavings count output only, at {CHARS_PER_TOKEN} characters a token, and no retries."
        return text


def scan_files(paths: list[str], json: bool, config: str | None, preset: str | None, html: str | None) -> int:
    """Return the exit code."""
    policy, summary = chosen_policy(config, preset), _Summary()
    with nullcontext() if html is None else writing_report(html, paths) as page:
        try:
            with printing(utf8=json):
                _scan(paths, policy, json, summary, page)
        except SupervisorError as error:  # Caught here, so that the page is finished if the output is lost.
            complain("error", str(error))
            return 2
    return 2 if summary.problems else 1 if summary.statuses["stopped"] else 0


def _scan(paths: list[str], policy: Policy, json: bool, summary: _Summary, page: HtmlReport | None) -> None:
    found = sources.expand(paths)
    with progress_bar("Scanning", sources.total_bytes(found)) as advance:
        for item in read(found, advance):
            if isinstance(item, Problem):
                summary.problems += 1
                complain("error", str(item))
                if page:
                    page.problems.append(str(item))
                continue
            replayed = replay(item, policy)
            for crash in replayed.crashes:
                complain("warning", f"{item.place}: {crash}")
            if page:
                page.add(item, replayed)
            text = summary.add(item, replayed)
            if json:
                print(json_line({"id": item.id, "findings": replayed.findings}), end="", flush=True)
            elif text:
                print(text, flush=True)
    if not json:
        print(summary.totals(), flush=True)


def _beginning(found: Found, reply: Message) -> str:
    if found.onset is not None:
        looped = _excerpt(channel_text(reply, found.channel, found.offset)[found.onset :])
        return f"at character {found.onset:,} of the {found.channel}, seen by {found.offset:,}: {looped}"
    calls = ", ".join(f"{call.name} {call.arguments}" for call in reply.tool_calls)
    return f"at turn {found.since}; turn {found.turn} was: {_excerpt(calls or reply.text)}"


def _excerpt(text: str) -> str:
    return excerpt(text[: 2 * _EXCERPT], _EXCERPT) or "(blank)"


def _amount(turns: int, chars: int) -> str:
    written = f"{count(chars, 'character')} (about {count(chars // CHARS_PER_TOKEN, 'token')})"
    return f"up to {count(turns, 'turn')} and {written}" if turns else written
