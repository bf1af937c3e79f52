"""One request for approval on a terminal's screen, and the answer that is typed there."""

import re
import time
from typing import NamedTuple

import anyio

from supervisor._cli.output import Output
from supervisor._cli.requests import shown
from supervisor._cli.terminal import Terminal
from supervisor._cli.text import visible
from supervisor.events import ApprovalRequested

_POLL_SECONDS = 0.05
_QUIET_SECONDS = 0.25
"""How long other output must have paused, so that it does not push the question up at once."""
_PATIENCE_SECONDS = 1.0
_REPEATED_CHARS = 1000
_YES = re.compile(r"y|yes|approve", re.IGNORECASE)
_NO = re.compile(r"(?:n|no|deny)(?:[\s,.:;]+(.*))?", re.IGNORECASE)


class Decision(NamedTuple):
    approved: bool
    reason: str = ""


class Question:
    """Nothing that was typed before the whole request was on the screen is read."""

    def __init__(self, terminal: Terminal, output: Output, request: ApprovalRequested) -> None:
        self._terminal, self._request, self._text = terminal, request, shown(request)
        self._writer = output if output.isatty() else terminal.screen
        """Standard output, if that shares the screen, so that the two keep their order."""

    async def put(self) -> None:
        with anyio.move_on_after(_PATIENCE_SECONDS):
            while not self._is_quiet():
                await anyio.sleep(_POLL_SECONDS)
        self._writer.write(f"\n{self._text}")
        await self._writer.drain()
        self._terminal.discard_input()
        self._prompt()

    async def poll(self) -> Decision | None:
        """Wait a moment for a decision. Raises `EOFError` if none can come."""
        if (line := self._terminal.read_line()) is None:
            if not self._writer.is_mid_line and self._is_quiet():  # Other output has pushed it up.
                short = len(self._text) <= _REPEATED_CHARS
                self._writer.write(f"\n{self._text}" if short else "\nEnter shows the request again.\n")
                self._prompt()
            await anyio.sleep(_POLL_SECONDS)
            return None
        self._writer.is_mid_line, line = False, line.strip()
        if _YES.fullmatch(line):
            return Decision(approved=True)
        if no := _NO.fullmatch(line):
            return Decision(approved=False, reason=no[1] or "")
        self.say('Type "y" alone to approve, or "n" and your reason to deny.' if line else self._text[:-1])
        self._prompt()
        return None

    def say(self, text: str) -> None:
        self._writer.write(f"{text}\n")

    def close(self) -> None:
        """Half an answer must reach neither the next question nor the shell."""
        self._terminal.discard_input()
        self._writer.write("")

    def _prompt(self) -> None:
        request = self._request
        self._writer.write(
            visible(f"Approve {request.tool} (call {request.call_id})? [y, or n and a reason] ")
        )
        self._writer.is_mid_line = True

    def _is_quiet(self) -> bool:
        return time.monotonic() > self._writer.last_write + _QUIET_SECONDS
