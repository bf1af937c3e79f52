"""What a log format is, and the helpers that formats share."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, Literal, NamedTuple

from supervisor._scan.chat import Chat
from supervisor._scan.recording import BadRecord
from supervisor.detect._text import fold
from supervisor.messages import Part, Reasoning, Text

Json = dict[str, Any]


class Reader(NamedTuple):
    """A log format. `sniff` says whether a JSON object is one of its records.

    `read` gives the conversations in its argument, or raises `BadRecord`. `unit` says what that argument is:

    - "record": the one record.
    - "items": a list of consecutive records, each of which is one message or event.
    - "log": a `Log` of this record and all that follow it in the file.
    - "nothing": `read` is not called. The record is known to hold no part of a conversation.
    """

    sniff: Callable[[Json], bool]
    read: Callable[[Any], Iterable[Chat]]
    unit: Literal["record", "items", "log", "nothing"] = "record"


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


def first_at(record: Json, *keys: str) -> object:
    """Return the value of the first of these keys that has one."""
    return next((record[key] for key in keys if record.get(key) is not None), None)


def objects_at(record: Json, key: str) -> list[Json]:
    items = record.get(key)
    if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
        raise BadRecord(f'"{key}" is not a list of objects')
    return items


def object_at(record: Json, key: str) -> Json:
    if not isinstance(value := record.get(key), dict):
        raise BadRecord(f'"{key}" is not an object')
    return value


def as_object(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def as_objects(value: object) -> list[Json]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def as_text(value: object) -> str:
    return value if isinstance(value, str) else ""


def keyword(record: Json, key: str) -> str:
    """What kind of thing a record is. An unknown kind is skipped, so a known one must not pass for that."""
    return fold(as_text(record.get(key))).strip(" .")


def said(text: str, reasoning: str = "") -> list[Part]:
    return [part for part in (Reasoning(reasoning), Text(text)) if part.text]


def joined_text(parts: object) -> str:
    return "".join(str(as_object(part).get("text", "")) for part in parts) if isinstance(parts, list) else ""
