"""Reads the items that a model writes, whether they come in a reply or back in a request."""

from supervisor._wire.checked import objects_at, parts_at, string_at
from supervisor._wire.history import new_call_id
from supervisor._wire.text import dumps, mend
from supervisor._wire.types import Json
from supervisor.messages import ToolCall


def is_call(item: Json) -> bool:
    """Whether the item is a call that the client runs. The vendor's own tools have no `call_id`."""
    kind = string_at(item, "type")
    return kind == "function_call" or (kind.endswith("_call") and bool(item.get("call_id")))


def call_of(item: Json) -> ToolCall:
    call_id = mend(string_at(item, "call_id")) or new_call_id()
    if item["type"] == "function_call":
        return ToolCall(
            call_id, mend(string_at(item, "name", required=True)), mend(string_at(item, "arguments")) or "{}"
        )
    fields = ("input", "action", "actions", "operation", "arguments")
    asked = {key: item[key] for key in fields if key in item}
    return ToolCall(call_id, mend(string_at(item, "name") or item["type"]), dumps(asked).decode())


def text_of(item: Json) -> str:
    """A message's text, or a reasoning item's."""
    if isinstance(content := item.get("content"), str):
        return content
    parts = (*parts_at(item, "content"), *objects_at(item, "summary"))
    return "".join(string_at(part, "text") or string_at(part, "refusal") for part in parts)
