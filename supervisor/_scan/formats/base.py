"""What a log format is, and the helpers that formats share."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from supervisor._scan.recording import BadRecord

Json = dict[str, Any]


class Reader(NamedTuple):
    """A log format. `sniff` says whether a JSON object is one of its records.

    `read` turns a record into messages in OpenAI's or Anthropic's form, or raises `BadRecord`. If the format
    is `itemised`, a record is only one message or event, and `read` gets a list of consecutive records.
    """

    sniff: Callable[[Json], bool]
    read: Callable[[Any], Iterable[object]]
    itemised: bool = False


class Action(NamedTuple):
    """A shell command that a reply wrote as text, and the rest of that reply."""

    thought: Any
    command: str


def with_calls(messages: Iterable[Json], action_of: Callable[[Json], Action | None]) -> Iterator[Json]:
    """Turn each action into a tool call, and the user message after it into that call's result."""
    called = False
    for message in messages:
        role = message.get("role")
        action = action_of(message) if role == "assistant" and not message.get("tool_calls") else None
        if action:
            call = {"function": {"name": "bash", "arguments": {"command": action.command}}}
            message = message | {"content": action.thought, "tool_calls": [call]}
        elif called and role == "user":
            message = message | {"role": "tool"}
        called = action is not None
        yield message


def objects_at(record: Json, key: str) -> list[Json]:
    items = record[key]
    if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
        raise BadRecord(f'"{key}" is not a list of objects')
    return items


def as_object(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def joined_text(parts: object) -> str:
    return "".join(str(as_object(part).get("text", "")) for part in parts) if isinstance(parts, list) else ""
