"""The tokens that a forwarded request has used, read from its response as that passes through.

Any route may be forwarded, and a response may hold several replies, so the APIs' own decoders cannot serve.
"""

import json
import re
from contextlib import suppress
from typing import Any

from supervisor._turn.compaction import BYTES_PER_TOKEN, IMAGE_TOKENS
from supervisor._wire.sse import EventParser
from supervisor._wire.text import loads
from supervisor._wire.types import Json
from supervisor._wire.usage import any_usage, updated
from supervisor.errors import ProviderError
from supervisor.messages import Usage

_END_BYTES = 2**18
"""How much is kept of each end of a body. A longer one, such as a batch of embeddings, is not parsed."""
_USAGE = re.compile(r'"usage(?:Metadata)?"\s*:\s*(?=\{)')
_BASE64 = re.compile(rb'[",][A-Za-z0-9+/]{1000,}')
_WRITTEN = {
    *("text", "content", "delta", "refusal", "transcript", "arguments", "partial_json"),
    *("thinking", "reasoning", "reasoning_content"),
}
_UNFINISHED = ("queued", "in_progress")


class Meter:
    """`feed` it a response's body, and then call `end`. No body can make it raise."""

    def __init__(self, request: bytes) -> None:
        self.id: str | None = None
        self.unfinished = False
        """Whether the upstream may still be at work on the response, as on one in the background."""
        self._request = request
        self._events: EventParser | None = None
        self._body = bytearray()
        self._size = 0
        self._reported: Json = {}
        self._partial = False
        """Whether the reported usage is from the start of the reply, and so lacks its output."""
        self._written = 0

    def feed(self, data: bytes) -> None:
        self._size += len(data)
        if self._events is None:
            self._body += data
            # Servers mislabel their content type, so the first bytes decide.
            if (
                not self._body[:64]
                .lstrip(b"\xef\xbb\xbf \r\n")
                .startswith((b"data:", b"event:", b"id:", b":"))
            ):
                del self._body[_END_BYTES:-_END_BYTES]
                return
            self._events, data = EventParser(), bytes(self._body).removeprefix(b"\xef\xbb\xbf")
        try:
            for _, event in self._events.feed(data):
                self._read(event)
        except ProviderError:  # An event was too long. Those after it may still have the usage.
            self._events = EventParser()

    def end(self) -> Usage:
        """Return the usage that was reported, with an estimate of what was not."""
        if self._events:
            with suppress(ProviderError):
                for _, event in self._events.end():
                    self._read(event)
        elif self._size > len(self._body) or not self._read(bytes(self._body)):
            self._search(self._body.decode(errors="replace"))
        usage, written = any_usage(self._reported), -(-self._written // BYTES_PER_TOKEN)
        if not (usage.input_tokens or usage.output_tokens):
            return Usage(_request_tokens(self._request), written, estimated=True)
        if self._partial:
            return usage + Usage(0, max(written - usage.output_tokens, 0), estimated=True)
        return usage

    def _read(self, data: bytes) -> bool:
        """Take an event or a whole body, and return whether there is no more to find in it."""
        try:
            value = loads(data)
        except ValueError:
            return False
        if not isinstance(value, dict):
            return not isinstance(value, list)  # A stream may be one array, whose last usage counts.
        # The events that open or close a stream wrap the response.
        wrapped = (each for each in (value.get("response"), value.get("message")) if isinstance(each, dict))
        response = next(wrapped, value)
        if isinstance(usage := response.get("usage", response.get("usageMetadata")), dict):
            self._reported = updated(self._reported, usage)
            self._partial = value.get("type") == "message_start"
        if response.get("object") == "response" and isinstance(response.get("id"), str):
            self.id, self.unfinished = response["id"], response.get("status") in _UNFINISHED
        if response is value and not str(value.get("type")).endswith(".done"):  # Those repeat their deltas.
            self._written += _written_chars(value)
        return True

    def _search(self, text: str) -> None:
        """Find the usage in JSON that has lost its middle or its end."""
        if found := list(_USAGE.finditer(text)):
            with suppress(ValueError, RecursionError):
                self._reported = json.JSONDecoder().raw_decode(text, found[-1].end())[0]


def _request_tokens(body: bytes) -> int:
    """Estimate a JSON request. Anything else is an upload, whose size says nothing of tokens."""
    if not body[:64].lstrip().startswith(b"{"):
        return 0
    images = [match.end() - match.start() for match in _BASE64.finditer(body)]
    return -(-(len(body) - sum(images)) // BYTES_PER_TOKEN) + IMAGE_TOKENS * len(images)


def _written_chars(response: Json) -> int:
    """Count the characters in the fields that hold a model's words."""
    chars = 0
    left: list[Any] = [response]
    while left:
        value = left.pop()
        if isinstance(value, dict):
            chars += sum(len(each) for name, each in value.items() if name in _WRITTEN and type(each) is str)
            left += value.values()
        elif isinstance(value, list) and value and isinstance(value[0], dict):
            left += value
    return chars
