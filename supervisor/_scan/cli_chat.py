"""A conversation from a coding CLI's log, with its calls and results as our hook would have seen them.

A call that our hook denied is not progress. Each CLI's reader marks the CLI's own prompts, such as reminders
and compaction summaries, as not a person's, and takes a rewind for a compaction. It makes one turn of a reply
that is spread over several lines, timed at its end, and counts its usage once.
"""

import re

from supervisor._coding_clis import essential_arguments, without_process_group
from supervisor._scan.chat import Call, Chat, parts_of
from supervisor._wire.text import json_object
from supervisor.messages import Message, Part, Text, Usage

_NOTE = r"\(Note [0-9a-f]{8}: "
_DENIAL = re.compile(rf"(?:[^\n]{{0,160}}?: )?(?:<tool_use_error>)?{_NOTE}|Agent execution stopped by hook: ")
_HINTS = re.compile(rf"(?:\A|\n\n)(?:<hook_context>)?{_NOTE}.*\)(?:</hook_context>)?\s*\Z", re.DOTALL)


class CliChat(Chat):
    """Leaves out what differs between two calls that do the same, and the hints added to results."""

    def __init__(self, host: str, name: str | None = None) -> None:
        super().__init__(name or None)
        self.host = host

    def add_result(self, call_id: object, content: object, stamp: object, *, error: bool = False) -> None:
        parts = parts_of(content)
        if error and parts and isinstance(parts[0], Text) and _DENIAL.match(parts[0].text):
            self.supervised.add(len(self.messages))
        else:
            parts = tuple(filter(None, map(_tidied, parts)))
        self._append(Message("tool", parts, self._answered(call_id), error), stamp)

    def share_usage(self, total: Usage, start: int) -> None:
        """Divide what the replies from `start` on cost together, and did not state, evenly among them."""
        places = [at for at in range(start, len(self.messages)) if self.messages[at].role == "assistant"]
        stated = sum((self.usage.get(at, Usage()) for at in places), Usage())
        rest = (
            total.input_tokens - stated.input_tokens,
            total.output_tokens - stated.output_tokens,
            total.cached_tokens - stated.cached_tokens,
        )
        if max(rest) > 0:
            for number, at in enumerate(places):
                read, written, cached = ((max(0, tokens) + number) // len(places) for tokens in rest)
                self.usage[at] = self.usage.get(at, Usage()) + Usage(read, written, cached)

    def _arguments(self, call: Call) -> str:
        given = json_object(call.arguments) if isinstance(call.arguments, str) else call.arguments
        if not isinstance(given, dict):
            return super()._arguments(call)
        return super()._arguments(Call(call.id, call.name, essential_arguments(call.name, given)))


def _tidied(part: Part) -> Part | None:
    if not isinstance(part, Text):
        return part
    text = _HINTS.sub("", part.text) if "(Note " in part.text else part.text
    return Text(without_process_group(text)) if text else None
