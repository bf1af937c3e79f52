"""Reads the items of the OpenAI Agents SDK, which are those of the Responses API."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any

from supervisor._guard.hosted import Reply
from supervisor.integrations._frameworks.content import as_json, read_input, read_output
from supervisor.integrations._frameworks.conversations import Entry
from supervisor.integrations._frameworks.notes import joined
from supervisor.messages import Message, Part, ToolCall

Item = Mapping[str, Any]

_ARGUMENTS = ("arguments", "input", "action", "actions", "operation")


def as_items(given: Iterable[Any]) -> list[Item]:
    """An input holds dicts, and an output the SDK's objects."""
    dumped = (
        each.model_dump(exclude_unset=True, warnings=False) if hasattr(each, "model_dump") else each
        for each in given
    )
    return [each if isinstance(each, Mapping) else {} for each in dumped]


def read_history(items: Sequence[Item]) -> Iterator[tuple[Entry | None, int]]:
    """Yield each message, with the position of its last item. An item that is no message gives None."""
    for is_reply, group in groupby(enumerate(items), lambda pair: _is_from_model(pair[1])):
        positions, own = zip(*group, strict=True)
        if is_reply:
            yield Entry(read_reply(own).message, reply_id(own)), positions[-1]
        else:
            yield from zip(map(_read_input, own), positions, strict=True)


def read_reply(items: Sequence[Item]) -> Reply:
    """A tool that the provider ran itself is no call, since nothing is left to block."""
    answered = {item.get("call_id") for item in items if _is_result(item)}
    parts: list[Part] = []
    is_free_form = True
    for item in items:
        kind, call_id = str(item.get("type", "message")), item.get("call_id")
        if kind.endswith("_call") and isinstance(call_id, str) and call_id not in answered:
            name = ".".join(filter(None, (item.get("namespace"), item.get("name")))) or kind.removesuffix(
                "_call"
            )
            arguments: object = next(filter(None, map(item.get, _ARGUMENTS)), {})
            parts.append(ToolCall(call_id, name, as_json(arguments)))
        else:
            read, is_all = read_output(item.get("content") if kind == "message" else item)
            parts += read
            is_free_form &= is_all
    finish = "length" if any(item.get("status") == "incomplete" for item in items) else "stop"
    return Reply(message=Message("assistant", tuple(parts)), finish=finish, is_free_form=is_free_form)


def reply_id(items: Sequence[Item]) -> str | None:
    return next((item.get("id") for item in items if item.get("type") == "message"), None)


def with_note(item: Item, note: str) -> list[Item]:
    """Return the item with a note at its end, or after it if its type has no room for one."""
    if item.get("role") == "user":
        return [{**item, "content": joined(item.get("content"), note, "input_text")}]
    if item.get("type") in ("function_call_output", "custom_tool_call_output"):
        return [{**item, "output": joined(item.get("output"), note, "input_text")}]
    return [item, {"role": "user", "content": note}]


def _is_result(item: Item) -> bool:
    return str(item.get("type")).endswith(("_output", "_response"))


def _is_from_model(item: Item) -> bool:
    if "role" in item:
        return bool(item["role"] == "assistant")
    return not _is_result(item) and item.get("type") not in (None, "compaction", "item_reference")


def _read_input(item: Item) -> Entry | None:
    if "role" in item:
        return Entry(Message("user" if item["role"] == "user" else "system", read_input(item.get("content"))))
    if _is_result(item) and isinstance(call_id := item.get("call_id"), str):
        return Entry(Message("tool", read_input(item.get("output")), call_id, item.get("status") == "failed"))
    return None
