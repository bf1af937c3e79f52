"""Reads function calls, which often have no id, and whose arguments Vertex AI can stream.

A reply goes to a client as it came, so a call without an id comes back without one. It is given an id made
from its name, arguments and position. That is the same each time, so the reply is recognised in a history.
"""

import hashlib
import re
from collections.abc import Sequence
from typing import Any

import msgspec

from supervisor._wire.gemini.spelling import object_at, string_at
from supervisor._wire.history import new_call_id, object_arguments
from supervisor._wire.text import dumps, loads, mend
from supervisor._wire.types import Json
from supervisor.messages import ToolCall

MADE_UP = "auto_"
"""The start of an id that the model did not give, and so is not sent."""
SIGNATURE = "thoughtSignature"
UNSIGNED = "skip_thought_signature_validator"
"""What Google says to send as the signature of a call that Gemini did not make."""

_STEP = re.compile(r"""\[(\d{1,9})\]|\.([^.\[]+)|\['((?:[^'\\]|\\.)*)'\]|\["((?:[^"\\]|\\.)*)"\]""")


def read_call(part: Json, earlier: Sequence[ToolCall], *, unique: bool = False) -> ToolCall:
    """`earlier` are the reply's calls so far. A made-up id that is `unique` is random."""
    call = object_at(part, "functionCall")
    name, call_id = mend(string_at(call, "name")), mend(string_at(call, "id"))
    arguments = dumps(object_at(call, "args"))
    if not call_id or any(call_id == other.id for other in earlier):
        content = msgspec.json.encode([len(earlier), name, loads(arguments)], order="sorted")
        call_id = MADE_UP + (new_call_id() if unique else hashlib.sha256(content).hexdigest()[:12])
    signature = string_at(part, SIGNATURE)
    return ToolCall(call_id, name, arguments.decode(), {SIGNATURE: signature} if signature else None)


def write_calls(calls: Sequence[ToolCall], ids: Sequence[str | None]) -> list[Json]:
    """Gemini 3 refuses a step whose first call has no signature."""
    parts: list[Json] = []
    for call, call_id in zip(calls, ids, strict=True):
        fields = {"name": call.name, "args": loads(object_arguments(call))}
        signature = (call.opaque or {}).get(SIGNATURE) or (None if parts else UNSIGNED)
        part = {"functionCall": fields | {"id": call_id} if call_id else fields}
        parts.append(part | {SIGNATURE: signature} if signature else part)
    return parts


def add_argument(arguments: Json, piece: Json) -> str:
    """Put one of a call's `partialArgs` at its path, and return what is new in it. A string grows."""
    *way, last = (
        int(index) if index else "".join(names) for index, *names in _STEP.findall(piece["jsonPath"])
    )
    holder: Any = arguments
    for step, following in zip(way, (*way[1:], last), strict=False):
        holder = _entry(holder, step, [] if isinstance(following, int) else {})
    if isinstance(text := piece.get("stringValue"), str):
        holder[last] = _entry(holder, last, "") + text
        return text
    _entry(holder, last, None)
    holder[last] = piece.get("numberValue", piece.get("boolValue"))
    return dumps(holder[last]).decode()


def _entry(holder: Any, step: str | int, empty: Any) -> Any:
    if isinstance(holder, dict):
        return holder.setdefault(step, empty)
    if step == len(holder):
        holder.append(empty)
    return holder[step]
