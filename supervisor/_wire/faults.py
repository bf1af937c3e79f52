"""Reads what went wrong from a provider's error. Gateways mix the vendors' forms, so one reader knows all."""

import math
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import UTC
from email.utils import parsedate_to_datetime
from typing import Any

from supervisor._wire.text import dumps, loads, mend
from supervisor.errors import FaultKind, ProviderError

_QUOTA = re.compile(
    r"insufficient_quota|credit_balance_exhausted|spend_limit_(?:exceeded|reached)|usage_limit_exceeded"
    r'|billing_error|"quotaId":"[^"]{0,200}PerDay|credit balance is too low'
    r"|reached your specified (?:\w+ )?API usage limits"
    r"|prepayment credits are depleted|exceeded its (?:monthly )?spending cap"  # Gemini
)
_CONTEXT = r"context[ _](?:size|window|length|limit)"
_OVERFLOW = re.compile(
    r"(?:prompt|input|messages|conversation) (?:is |are )?too long"
    rf"|max(?:imum)? (?:{_CONTEXT}|(?:prompt|input) length)|{_CONTEXT} of only"
    rf"|{_CONTEXT}[ _](?:is |has been )?exceed"
    r"|(?:exceed(?:s|ed)?|(?:greater|longer) than)[ _](?:the )?(?:available |maximum |model's )?"
    rf"(?:{_CONTEXT}|model (?:length|token limit))"
    r"|(?:input|prompt) token count|too_many_prompt_tokens|max_prompt_tokens_exceeded"
    r"|many-image requests",  # Anthropic takes large images only while there are few.
    re.I,
)
_INVALID_CALL = re.compile(
    r"tool_use_failed|output_parse_failed|tool call validation failed|failed to call a function"  # Groq
    r"|error parsing tool call|tool call parsing failed|XML syntax error on line"  # Ollama
    r"|expected element type <\w+> but have"
    r"|failed to parse input at pos|model produced output that does not match"  # llama.cpp
    r"|unexpected tokens remaining in message header|while expecting start token"  # vLLM and SGLang
    r"|invalid sequence as part of ToolUse|MALFORMED_FUNCTION_CALL",  # Bedrock, Gemini
    re.I,
)
_BAD_KEY = re.compile(r"API_KEY_INVALID|invalid_api_key|API key not valid|pass a valid API key")
_THIS_REQUEST = re.compile(
    r"jinja|chat template|roles must alternate|input is not supported|moderation"
    r"|failed to parse tool call arguments",  # llama.cpp says this of a call in the history.
    re.I,
)
_RETRY_DELAY = re.compile(r'"retryDelay":"([\d.]+)s"')
_TITLE = re.compile(r"<title>([^<]{1,200})", re.I)
_USERINFO = re.compile(r"(?<=://)[^/\s@]+@")
_MAX_ERROR_CHARS = 600

LONG_SECRET = 8
"""A shorter value may be an ordinary word, or part of one."""
ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    529: "overloaded_error",
}
"""Anthropic's name for each status, which other servers copy."""
# An error inside a 200 has no status of its own, but often has one of these for a type or a code.
_STATUS_OF = {name: status for status, name in ERROR_TYPES.items()} | {
    "model_not_found": 404,
    "rate_limit_exceeded": 429,
    "slow_down": 429,
    "server_is_overloaded": 503,
}
_KIND_OF: dict[int, FaultKind] = {
    401: "auth",
    403: "auth",
    404: "unavailable",
    405: "unavailable",
    407: "auth",
    408: "server",
    409: "server",
    410: "unavailable",
    413: "context_overflow",
    429: "rate_limit",
}


def response_fault(status: int, headers: Mapping[str, str], body: bytes, now: float) -> ProviderError:
    """The fault in a response that is not a 2xx. `now` is in seconds since the epoch."""
    headers = {name.lower(): value for name, value in headers.items()}
    if status < 400:
        target = headers.get("location", "another address")
        message = f"HTTP {status}: redirects are not followed; point base_url at {target}"
        return ProviderError("unavailable", mend(message), status=status)
    error = _fault(status, read_error(body), _retry_after(headers, now), f"HTTP {status}")
    if headers.get("x-should-retry") == "false" and error.kind in ("rate_limit", "server"):
        error.kind = "quota" if error.kind == "rate_limit" else "bad_request"
    return error


def stream_fault(payload: Any) -> ProviderError:
    """The fault that an error inside a 200 reports."""
    error = _unwrap(payload)
    codes = [str(error.get(key)) for key in ("code", "type")] if isinstance(error, dict) else []
    statuses = (int(code) if re.fullmatch("[45][0-9][0-9]", code) else _STATUS_OF.get(code) for code in codes)
    return _fault(next(filter(None, statuses), None), payload, None, "error in the stream")


def read_error(body: bytes) -> Any:
    try:
        return loads(body)
    except ValueError:
        return describe_page(body)


def describe_page(body: bytes) -> str:
    """What a body that is not JSON says. For HTML, that is its title."""
    text = body.decode(errors="replace").strip()
    if not text.startswith("<"):
        return text
    title = _TITLE.search(text)
    return f"an HTML page titled {title[1].strip()!r}" if title else "an HTML page"


def hide(secrets: Iterable[str], text: str) -> str:
    """Return `text` without the secrets, and without the user name and password of any URL."""
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        pattern = re.escape(secret) if len(secret) >= LONG_SECRET else rf"(?<!\w){re.escape(secret)}(?!\w)"
        text = re.sub(pattern, "[hidden]", text)
    return _USERINFO.sub("", text)


def one_line(text: str) -> str:
    """Return a server's words as one short, printable line."""
    line = " ".join(text.split())[:_MAX_ERROR_CHARS]
    return "".join(c if c.isprintable() else "?" for c in line)


def _fault(status: int | None, payload: Any, wait: float | None, prefix: str) -> ProviderError:
    try:
        whole = dumps(payload).decode()
    except ProviderError:
        whole = ""
    if wait is None and (delay := _RETRY_DELAY.search(whole)):
        wait = _seconds(delay[1])
    kind = _kind(status or 500, whole, wait)
    error = _unwrap(payload)
    said = error.get("message") or error.get("detail") if isinstance(error, dict) else error
    if not isinstance(said, str):
        said = whole
    message = f"{prefix}: {mend(said)}" if said else prefix
    return ProviderError(kind, message, status=status, retry_after=None if kind == "quota" else wait)


def _kind(status: int, whole: str, wait: float | None) -> FaultKind:
    # First, since these errors quote the model, whose words may be anything.
    if _INVALID_CALL.search(whole):
        return "invalid_call"
    if _QUOTA.search(whole):
        return "quota"
    if status == 402:
        return "quota" if wait is None else "rate_limit"
    if status != 429 and _OVERFLOW.search(whole):
        return "context_overflow"
    if _BAD_KEY.search(whole):
        return "auth"
    if status in (403, 500) and _THIS_REQUEST.search(whole):
        return "bad_request"
    return _KIND_OF.get(status, "server" if status >= 500 else "bad_request")


def _unwrap(payload: Any) -> Any:
    if isinstance(payload, list) and payload:
        payload = payload[0]
    return payload.get("error") or payload if isinstance(payload, dict) else payload


def _retry_after(headers: Mapping[str, str], now: float) -> float | None:
    if (milliseconds := _seconds(headers.get("retry-after-ms", ""))) is not None:
        return milliseconds / 1000
    value = headers.get("retry-after", "")
    if (moment := _timestamp(value)) is None:
        return _seconds(value)
    # The server's own clock, where it gives one, is proof against skew.
    return max(0.0, moment - (_timestamp(headers.get("date", "")) or now))


def _seconds(text: str) -> float | None:
    with suppress(ValueError):
        if math.isfinite(value := float(text)):
            return max(0.0, value)
    return None


def _timestamp(text: str) -> float | None:
    try:
        moment = parsedate_to_datetime(text)
    except (ValueError, OverflowError):
        return None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
