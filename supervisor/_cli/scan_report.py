"""A scan's findings in plain words."""

from collections import Counter

from supervisor._cli.text import excerpt, one_line
from supervisor._scan.recording import Recording
from supervisor._scan.replay import CHARS_PER_TOKEN, Found, Replayed, waste_after
from supervisor._views.transcript import channel_text
from supervisor._views.wording import count
from supervisor.messages import Message

_EXCERPT = 100


class Report:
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

    def summary(self) -> str:
        text = f"{count(self.statuses.total(), 'conversation')}: {self.statuses['stopped']:,} with a stop, "
        text += f"{self.statuses['steered']:,} only steered, {self.statuses['clean']:,} clean."
        if self.problems:
            text += f" {count(self.problems, 'input')} could not be read."
        if self.statuses["stopped"]:
            text += f"\nStops would have saved {_amount(self._saved_turns, self._saved_chars)}."
            text += f"\nSavings count output only, at {CHARS_PER_TOKEN} characters a token, and no retries."
        return text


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
