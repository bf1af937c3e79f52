"""Return values and errors, as the model reads them."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import msgspec

from supervisor._wire.text import mend
from supervisor.messages import Image, ToolCall, ToolResult
from supervisor.tools._images import checked

_TIMED_OUT = "It may have taken effect in part."
_UNKNOWN = "it may or may not have taken effect, so check before you repeat it"
_INTERRUPTED = (
    "The call was interrupted, so its outcome is unknown: it may have taken effect. Check before a retry."
)


def render(value: Any) -> tuple[str, tuple[Image, ...]]:
    """Text as it is, images apart, and anything else as JSON."""
    if isinstance(value, Image):
        value = [value]
    if isinstance(value, list | tuple) and any(isinstance(item, Image) for item in value):
        items = [checked(item) if isinstance(item, Image) else item for item in value]
        images = tuple(item for item in items if isinstance(item, Image))
        text = "\n".join(_text(item) for item in items if not isinstance(item, Image))
        return text or f"[{len(images)} image{'s' * (len(images) > 1)}]", images
    return _text(value), ()


def fit(text: str, limit: int) -> str:
    """Valid Unicode of at most `limit` characters. The middle goes, since verdicts come first or last."""
    if len(text) > limit:
        notice = f"\n[... clipped: the middle of {len(text):,} characters is left out ...]\n"
        head, odd = divmod(limit - len(notice), 2)
        text = text[: head + odd] + notice + text[-head:]
    return mend(text)


def failure(call: ToolCall, text: str, limit: int) -> ToolResult:
    return ToolResult(call, fit(text, limit), is_error=True)


def timed_out(call: ToolCall, seconds: float, limit: int) -> ToolResult:
    text = f"{call.name} timed out after {seconds:g} s. {_TIMED_OUT}"
    return failure(call, text, limit)


def lost(call: ToolCall, limit: int, why: str) -> ToolResult:
    return failure(call, f"The outcome of {call.name} is unknown: {_UNKNOWN}. {why}", limit)


def interrupted(call: ToolCall) -> ToolResult:
    return ToolResult(call, _INTERRUPTED, is_error=True)


def may_have_worked(result: ToolResult) -> bool:
    """Whether the call succeeded, or it is not known that it failed."""
    return not result.is_error or any(words in result.text for words in (_TIMED_OUT, _UNKNOWN, _INTERRUPTED))


def _text(value: Any) -> str:
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, bytes | bytearray):
        with suppress(UnicodeDecodeError):
            return value.decode()
    try:
        plain = msgspec.to_builtins(value, str_keys=True, enc_hook=_plain)
        return json.dumps(plain, ensure_ascii=False, separators=(",", ":"))
    except (TypeError, ValueError, RecursionError):
        return repr(value)


def _plain(value: Any) -> Any:
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json")
    if hasattr(value, "tolist"):
        return value.tolist()
    return dict(value) if isinstance(value, Mapping) else str(value)
