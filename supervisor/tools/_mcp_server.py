"""An MCP server as toolboxes use it: a fixed set of tools, and calls that end in a result."""

import asyncio
import base64
import functools
import hashlib
import re
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from mcp import types

from supervisor._wire.schemas import with_plain_root
from supervisor._wire.text import json_object
from supervisor.errors import ConfigError, describe
from supervisor.messages import Image, ToolCall, ToolResult, ToolSchema
from supervisor.tools._approval import Approval, ApprovalRule
from supervisor.tools._approval_by_name import about
from supervisor.tools._mcp_approval import Override, ServedRule
from supervisor.tools._mcp_connection import Connection, Lost, NotSent, Refused
from supervisor.tools._mcp_link import Link
from supervisor.tools._mcp_settings import Settings
from supervisor.tools._results import failure, fit, lost, render, timed_out
from supervisor.tools._running import run_within

_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")


class Server:
    """On each event loop, it runs from the first holder's use until the last holder's `release`."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._links: dict[asyncio.AbstractEventLoop, Link] = {}
        self._names: dict[str, str] | None = None
        self._rules: dict[str, ApprovalRule] = {}
        self._approvals = {
            _safe_name(settings.prefix, n): each for n, each in settings.approval.named.items()
        }
        self._overrides: dict[str, Override] = {}
        self.label = settings.label
        self.prefix = settings.prefix
        self.keys = settings.target.keys
        self.polls = tuple(_safe_name(settings.prefix, name) for name in settings.poll)
        self.idempotent = frozenset(_safe_name(settings.prefix, name) for name in settings.idempotent)
        self.schemas: tuple[ToolSchema, ...] = ()
        """From the first list that the server gave. A later one would spoil the providers' prompt caches."""

    def may_offer(self, name: str) -> bool:
        """Whether the model could get a tool of this name, as far as the settings tell."""
        if only := self._settings.only:
            return any(_safe_name(self.prefix, each) == name for each in only)
        return name.startswith(self.prefix)

    def override(
        self, name: str, approval: Approval | None, seconds: float | None, *, expected: bool
    ) -> None:
        """Before the first start, replace the approval of the tool that the model sees as `name`."""
        self._overrides[name] = Override(approval, seconds, expected)
        if approval is not None:
            self._approvals[name] = approval

    def may_need_approval(self, name: str) -> bool:
        return self._approval(name) is not False

    async def screen(self, call: ToolCall) -> ApprovalRule | ToolResult | None:
        """As `Toolbox.screen`, for a tool that `may_need_approval`."""
        if isinstance(arguments := self._arguments(call), ToolResult):
            return arguments
        rule = self._rules[call.name]
        return rule if await rule.applies(arguments) else None

    def start(self, holder: object) -> Callable[[], Awaitable[None]]:
        """Begin to connect, and give a function that waits until `schemas` is complete."""
        link = self._hold(holder)
        return functools.partial(self._started, link, None if link.started else link.connection())

    async def release(self, holder: object) -> None:
        if link := self._links.get(asyncio.get_running_loop()):
            link.holders.discard(holder)
            if not link.holders:
                await link.close()

    async def run(
        self, holder: object, call: ToolCall, on_restart: Callable[[str, str], object] | None
    ) -> ToolResult:
        """Run a call to one of `schemas`. Only the caller's own cancellation is raised."""
        assert self._names is not None
        settings = self._settings

        if isinstance(arguments := self._arguments(call), ToolResult):
            return arguments
        send = functools.partial(
            self._hold(holder).call,
            self._names[call.name],
            arguments,
            may_repeat=call.name in self.idempotent and not self.may_need_approval(call.name),
            on_restart=lambda how: on_restart and on_restart(settings.name, how),
        )
        outcome = await run_within(settings.timeout_seconds, send, call.name)
        if outcome is None:
            return timed_out(call, settings.timeout_seconds, settings.max_result_chars)
        if isinstance(outcome.error, Lost):
            why = settings.scrub(f"{self.label} was lost during the call: {outcome.error}")
            return lost(call, settings.max_result_chars, why)
        if outcome.error is not None:
            return self._failure(call, self._explain(call.name, outcome.error))
        result: types.CallToolResult = outcome.value
        text, images = _read(result)
        value = text if result.structured_content is None else result.structured_content
        if result.is_error:
            text, value = settings.scrub(text) or f"{call.name} failed, and gave no reason.", None
        text = fit(text, settings.max_result_chars)
        return ToolResult(call, text, is_error=result.is_error, images=images, value=value)

    def _arguments(self, call: ToolCall) -> dict[str, Any] | ToolResult:
        arguments = {} if call.arguments.strip() in ("", "null") else json_object(call.arguments)
        if arguments is None:
            return self._failure(
                call, f"Invalid arguments, so {call.name} did not run: they must be one JSON object."
            )
        return arguments

    def _failure(self, call: ToolCall, text: str) -> ToolResult:
        return failure(call, self._settings.scrub(text), self._settings.max_result_chars)

    def _explain(self, name: str, error: BaseException) -> str:
        if isinstance(error, NotSent):
            return f"{name} did not run. {error}"
        return f"{name} failed: {error}" if isinstance(error, Refused) else describe(error)

    def _hold(self, holder: object) -> Link:
        for loop in list(self._links):
            if loop.is_closed():
                self._links.pop(loop, None)
        loop = asyncio.get_running_loop()
        link = self._links.get(loop)
        if link is None or link.closed:
            link = self._links[loop] = Link(self._settings, link)
        link.holders.add(holder)
        return link

    async def _started(self, link: Link, connection: Connection | None) -> None:
        if connection is not None:
            tools = await connection.ready()
            if self._names is None:
                self._adopt({tool.name: tool for tool in tools})
            link.started = True

    def _adopt(self, tools: dict[str, types.Tool]) -> None:
        settings = self._settings
        lists = {
            "only": settings.only or (),
            "idempotent": settings.idempotent,
            "poll": settings.poll,
            "approval": tuple(settings.approval.named),
        }
        for key, listed in lists.items():
            for name in listed:
                if name not in tools:
                    offer = ", ".join(map(repr, tools)) or "none"
                    raise ConfigError(f"{key}: {self.label} has no tool {name!r}; its tools are {offer}")
        names: dict[str, str] = {}
        for name in sorted(settings.only or tools):  # Some servers list in a new order each time.
            safe = _safe_name(settings.prefix, name)
            if safe in names:
                raise ConfigError(
                    f"only: {names[safe]!r} and {name!r} of {self.label} would both be named {safe!r}; "
                    "leave one out"
                )
            names[safe] = name
        for safe, override in self._overrides.items():
            if override.expected and safe not in names:
                offer = ", ".join(map(repr, names)) or "none"
                raise ConfigError(
                    f"tools.{safe}: {self.label} gives the model no tool of that name; it gives {offer}"
                )
        rules = {safe: self._rule(safe, tools[name]) for safe, name in names.items()}
        self._rules = {safe: rule for safe, rule in rules.items() if rule}
        self.schemas = tuple(_schema_of(safe, tools[name]) for safe, name in names.items())
        self._names = names

    def _approval(self, safe: str) -> Approval:
        return self._approvals.get(safe, self._settings.approval.default)

    def _rule(self, safe: str, tool: types.Tool) -> ApprovalRule | None:
        override = self._overrides.get(safe, Override(None, None, False))
        if (approval := self._approval(safe)) is False:
            if override.seconds is not None:
                raise ConfigError(
                    f"tools.{safe}.approval_seconds: no call to {self.label} waits for approval; "
                    "set approval too"
                )
            return None
        try:
            return ServedRule(
                approval, override.seconds or self._settings.approval.seconds, tool.input_schema
            )
        except ConfigError as error:
            if override.approval is None:
                raise ConfigError(f"{about(tool.name, error)} ({self.label})") from None
            raise ConfigError(f"tools.{safe}.{error} ({self.label})") from None


def _safe_name(prefix: str, name: str) -> str:
    """The name that the model sees. It depends on no other tool, so it is known before the server starts."""
    # Providers take 64 plain characters. The hash keeps apart names that cutting would make equal.
    safe = prefix + re.sub(r"[^A-Za-z0-9_-]", "_", name)
    if name and name.isascii() and len(safe) <= 64:
        return safe
    return f"{safe[:55]}_{hashlib.sha256(name.encode(errors='replace')).hexdigest()[:8]}"


def _schema_of(name: str, tool: types.Tool) -> ToolSchema:
    # Some providers refuse an object with no `properties`.
    parameters = {"type": "object", "properties": {}} | tool.input_schema
    return with_plain_root(ToolSchema(name, tool.description or tool.title or "", parameters))


def _read(result: types.CallToolResult) -> tuple[str, tuple[Image, ...]]:
    """The text and images. Structured content stands in only for missing text, which usually repeats it."""
    parts = [_part(block) for block in result.content]
    has_text = any(isinstance(block, types.TextContent) and block.text for block in result.content)
    if result.structured_content is not None and not has_text:
        parts.insert(0, render(result.structured_content)[0])
    if any(isinstance(part, Image) for part in parts):
        return render(parts)
    return "\n".join(part for part in parts if isinstance(part, str) and part), ()


def _part(block: types.ContentBlock) -> str | Image:
    if isinstance(block, types.TextContent):
        return block.text
    if isinstance(block, types.ResourceLink):
        return f"[resource {block.name}: {block.uri}]"
    if not isinstance(block, types.EmbeddedResource):
        return _binary(block.mime_type, block.data)
    if isinstance(block.resource, types.TextResourceContents):
        return block.resource.text
    return _binary(block.resource.mime_type or "binary", block.resource.blob)


def _binary(kind: str, data: str) -> str | Image:
    """One image that a provider refuses would fail every later turn, so the doubtful ones are left out."""
    kind, data = kind.lower().replace("image/jpg", "image/jpeg"), "".join(data.split())
    with suppress(ValueError):
        if kind in _IMAGE_TYPES and base64.b64decode(data, validate=True):
            return Image(f"data:{kind};base64,{data}")
    return f"[{kind} content that cannot be shown]"
