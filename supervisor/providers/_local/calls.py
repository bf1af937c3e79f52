"""Finds the tool calls that a model writes into its text."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from supervisor._wire.history import new_call_id
from supervisor._wire.text import dumps, loads, partial_suffix
from supervisor._wire.types import Delta
from supervisor.messages import ToolCall, ToolSchema

_OPEN, _CLOSE = "<tool_call>", "</tool_call>"
_MAX_HEAD = 160
_NAME = re.compile(r'"name"\s*:\s*"([\w.-]+)"')
_ARGUMENTS = re.compile(r'"(?:arguments|parameters)"\s*:\s*(.*)', re.S)
_FUNCTION = re.compile(r"\s*<function=([^>\n]+)>(.*)</function>\s*", re.S)
_PARAMETER = re.compile(r"<parameter=([^>\n]+)>\n?(.*?)\n?</parameter>", re.S)
_FENCE = re.compile(r"\A\s*```(?:json)?|```\s*\Z")


class CallSplitter:
    """Sorts text into prose and calls: `<tool_call>` blocks anywhere, or a whole reply of bare JSON.

    A call streams on the `arguments` channel as it is written, so that a loop inside it is seen.
    What turns out to be no call follows as text.
    """

    def __init__(self, tools: Sequence[ToolSchema]) -> None:
        self.calls: list[ToolCall] = []
        self._tools = {tool.name: tool for tool in tools}
        self._heads = [
            f'{fence}{bracket}{{{kind}"name":"{name}"'
            for name in self._tools
            for fence in ("", "```", "```json")
            for bracket in ("", "[")
            for kind in ("", '"type":"function",')
        ]
        self._state = "start"
        self._held = ""
        self._body: list[str] = []

    def feed(self, text: str) -> list[Delta]:
        text, self._held = self._held + text, ""
        if self._state == "start":
            head = "".join(text[:_MAX_HEAD].split())
            if any(head.startswith(known) for known in self._heads):
                self._state = "bare"
            elif len(text) < _MAX_HEAD and any(known.startswith(head) for known in self._heads):
                self._held = text
                return []
            else:
                self._state = "prose"
        if self._state == "bare":
            return self._take(text)
        deltas: list[Delta] = []
        while text:
            marker = _OPEN if self._state == "prose" else _CLOSE
            before, found, text = text.partition(marker)
            if not found:
                cut = len(before) - partial_suffix(before, marker)
                before, self._held = before[:cut], before[cut:]
            deltas += self._take(before)
            if found and self._state == "prose":
                self._state = "block"
            elif found:
                deltas += self._close(_CLOSE)
        return deltas

    def flush(self, *, cut_short: bool) -> list[Delta]:
        """End the reply. A call that the token limit cut short is dropped."""
        deltas, self._held = self._take(self._held), ""
        if self._state in ("bare", "block") and not cut_short:
            deltas += self._close("")
        return deltas

    def _take(self, text: str) -> list[Delta]:
        if not text:
            return []
        if self._state in ("start", "prose"):
            return [Delta(text)]
        self._body.append(text)
        return [Delta(text, "arguments", len(self.calls))]

    def _close(self, closer: str) -> list[Delta]:
        body, tagged = "".join(self._body), self._state == "block"
        self._body, self._state = [], "prose"
        found = _json_calls(_FENCE.sub("", body))
        if tagged and not found:
            found = self._xml_call(body) or _broken_call(body)
        self.calls += (ToolCall(new_call_id(), name, arguments) for name, arguments in found)
        return [] if found else [Delta(_OPEN + body + closer if tagged else body)]

    def _xml_call(self, body: str) -> list[tuple[str, str]]:
        if not (match := _FUNCTION.fullmatch(body)):
            return []
        tool = self._tools.get(match[1])
        properties = tool.parameters.get("properties", {}) if tool else {}
        arguments: dict[str, Any] = dict(_PARAMETER.findall(match[2]))
        for name, value in arguments.items():
            schema = properties.get(name)
            if not (isinstance(schema, dict) and schema.get("type") == "string"):
                with suppress(ValueError):
                    arguments[name] = loads(value)
        return [(match[1], dumps(arguments).decode())]


def _json_calls(body: str) -> list[tuple[str, str]]:
    """The calls in a run of JSON objects, or of lists of them. Empty if anything else is there."""
    items: list[Any] = []
    while body := body.lstrip("; \t\r\n"):
        try:
            value, end = json.JSONDecoder(strict=False).raw_decode(body)
        except (ValueError, RecursionError):
            return []
        items += value if isinstance(value, list) else [value]
        body = body[end:]
    if not all(isinstance(item, dict) and isinstance(item.get("name"), str) for item in items):
        return []
    pairs = [(item["name"], item.get("arguments", item.get("parameters")) or {}) for item in items]
    return [(name, value if isinstance(value, str) else dumps(value).decode()) for name, value in pairs]


def _broken_call(body: str) -> list[tuple[str, str]]:
    """Invalid JSON that names a tool is still a call, so that the model is told what was wrong."""
    name, arguments = _NAME.search(body), _ARGUMENTS.search(body)
    if not name:
        return []
    return [(name[1], arguments[1].rstrip() if arguments else body)]
