"""Reading and writing the JSON fields that several APIs have in common."""

import hashlib
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from supervisor._wire.checked import string_at
from supervisor._wire.text import dumps, loads
from supervisor._wire.types import Json, SseEvent
from supervisor.errors import ProviderError
from supervisor.messages import Text, ToolCall, ToolSchema

_DATA_URL = re.compile(r"data:([^;,]+)(?:;[^;,]+)*?;base64,")
_LETTERS = str.maketrans("0123456789", "ghijklmnop")  # The monitors mask whatever looks like an id.


def string(value: Any) -> str:
    """Read a field that must be text. An absent one reads as empty."""
    if isinstance(value, str):
        return value
    if value is None:
        return ""
    raise TypeError(f"expected text, got {type(value).__name__}")


def count(table: Any, key: str) -> int:
    """Read a token count. An invalid one reads as 0, so that the reply is not lost."""
    value = table.get(key) if isinstance(table, dict) else None
    return value if type(value) is int and 0 < value < 2**53 else 0


def program_caller(call: Json) -> Json | None:
    """Return the `ToolCall.opaque` of a call that was made by the model's code, and not by the model."""
    caller = call.get("caller")
    return {"caller": caller} if isinstance(caller, dict) and caller.get("type") != "direct" else None


def named(payload: Json) -> SseEvent:
    return payload["type"].encode(), dumps(payload)


def payloads(events: Sequence[SseEvent]) -> Iterator[Json]:
    """The JSON of each event that has any. An event's name stands in for a missing `type`."""
    return ({"type": name.decode()} | loads(data) for name, data in events if data.startswith(b"{"))


def leftovers(options: Json, known: Iterable[str], defaults: Json = {}) -> Iterator[str]:  # noqa: B006
    """Name the options that are not `known`, except those that are empty or have their default."""
    for key, value in options.items():
        if key not in known and value not in (None, [], {}) and value != defaults.get(key):
            yield key


def stand_in(part: Json, foreign: list[str]) -> Text:
    """Add content that cannot be translated to `foreign`, and return a placeholder for the monitors."""
    foreign.append(f"content of type {part.get('type')!r}")
    return Text(f"[{part.get('type')} {hashlib.sha256(dumps(part)).hexdigest()[:12].translate(_LETTERS)}]")


def read_data_url(url: str) -> tuple[str, str]:
    """Return an image's media type, and its data in base64."""
    if not (match := _DATA_URL.match(url)):
        raise ProviderError("bad_request", "an image's data: URL must have a media type, and be in base64")
    return match[1], url[match.end() :]


def with_notes(content: Any, notes: Sequence[str], kind: str = "text") -> Any:
    """Append notes to a message's content, which is a string or a list of parts of type `kind`."""
    if isinstance(content, list):
        return [*content, *({"type": kind, "text": note} for note in notes)]
    return "\n\n".join((content, *notes) if content else notes)


def read_schema(fields: Json, key: str, foreign: list[str]) -> Json:
    """Read a tool's schema. One that is not an object is left to an upstream of the same API to judge."""
    if isinstance(schema := fields.get(key), dict) and schema:
        return schema
    if schema:
        foreign.append(f"the {key} of the tool {fields.get('name')!r}")
    return {"type": "object", "properties": {}}


def read_function(fields: Json, foreign: list[str], schema_key: str = "parameters") -> ToolSchema:
    return ToolSchema(
        name=string_at(fields, "name", required=True),
        description=string_at(fields, "description"),
        parameters=read_schema(fields, schema_key, foreign),
        strict=fields.get("strict"),
    )


def write_function(tool: ToolSchema, schema_key: str = "parameters") -> Json:
    fields = {"name": tool.name, "description": tool.description, schema_key: tool.parameters}
    return fields if tool.strict is None else fields | {"strict": tool.strict}


def write_call(call: ToolCall) -> Json:
    """A call in the form that Chat Completions defined."""
    return {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
