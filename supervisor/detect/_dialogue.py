"""Agents that act in plain replies, and get their observations as messages in the user role."""

import json
import re
from functools import lru_cache

from supervisor.detect._text import UNSPACED_CHAR, digest, tokens
from supervisor.detect._types import Committed, Observation, Prompt, Reported, Results
from supervisor.messages import ToolCall, ToolResult

_MOVE_CHARS = 2_000
_TERSE_WORDS = 6
_COMMAND = re.compile(
    r"""(?: ```(?:(?!```).)+```                     # a fenced block
          | <(?P<tag>\w+)[^<>]*>.*</(?P=tag)>       # an element
          | \{.*\}                                  # an object
          | (?<![^\s`])[\w.]+(?:\ ?\[[^\n]*\]|\([^\n]*\))  # click[12], or click(12)
          | ^(?:>|[^\s:：]{1,20}(?:\ \w{1,10})?(?::\ |：))[^\n]{1,120}(?<![.!?。！？])  # a labelled line
        )\Z""",
    re.VERBOSE | re.DOTALL | re.MULTILINE,
)
# The keys of an object are English, whatever the language of its values.
_THOUGHT = re.compile(
    r'"\w{0,20}(?:thought|think|reason|analysis|expla)\w{0,20}": ?"(?:[^"\\]|\\.)*",?', re.I
)


def command(text: str) -> str | None:
    """The whole of a terse reply, or the command that ends a longer one. Prose has none."""
    text = text.rpartition("</think>")[2].strip()
    return _command(text) if len(text) <= _MOVE_CHARS else None


@lru_cache(maxsize=256)
def _command(text: str) -> str | None:
    if weight(tokens(text)) > _TERSE_WORDS:
        if (found := _COMMAND.search(text)) is None:
            return None
        text = _THOUGHT.sub("", found[0])
    return " ".join(text.split())


def weight(sequence: list[str] | tuple[str, ...]) -> float:
    """The length in words, taking two characters of an unspaced script for one."""
    return sum(0.5 if UNSPACED_CHAR.match(token) else 1 for token in sequence)


def as_call(text: str) -> ToolCall:
    """A reply as the call that it stands for. The thoughts before a command are no part of it."""
    move = command(text) or digest(" ".join(text.split())).hex()
    return ToolCall("", "", json.dumps(move, ensure_ascii=False))


class Dialogue:
    """Turns a reply and the message that follows it into a call and its result."""

    def __init__(self) -> None:
        self._move: ToolCall | None = None

    def translate(self, seen: Observation) -> Observation | None:
        match seen:
            case Committed(message) if not message.tool_calls:
                self._move = as_call(message.text)
                return seen
            case Prompt() if self._move is not None:
                move, self._move = self._move, None
                return Results((ToolResult(move, seen.text),), seen.time)
            case Results() | Reported():
                # Work is being done in other ways, so the replies are not the actions.
                self._move = None
                return Reported(time=seen.time)
        return None
