"""The identity of a tool call."""

import json
from hashlib import sha256

from supervisor.detect._text import encode
from supervisor.messages import ToolCall


def call_signature(call: ToolCall) -> str:
    """The hex SHA-256 of a call's name and canonical arguments.

    Key order, spacing, escapes and `1.0` for `1` make no difference. Arguments that cannot be parsed
    count as the text that they are.
    """
    return sha256(encode(f"{len(call.name)}:{call.name}{canonical(call.arguments)}")).hexdigest()


def canonical(arguments: str) -> str:
    try:
        value = json.loads(arguments.strip() or "{}", parse_float=_number)
        return json.dumps(value, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    except (ValueError, RecursionError):
        return arguments.strip()


def _number(text: str) -> float:
    value = float(text)
    return int(value) if value.is_integer() else value
