"""An MCP server as toolboxes use it: a fixed set of tools, and calls that end in a result."""

import asyncio
import functools
from collections.abc import Awaitable, Callable

from mcp import types

from supervisor._wire.text import json_object
from supervisor.errors import ConfigError, describe
from supervisor.messages import ToolCall, ToolResult, ToolSchema
from supervisor.tools._mcp_connection import Connection, Lost, NotSent, Refused
from supervisor.tools._mcp_link import Link
from supervisor.tools._mcp_results import read, safe_name, schema_of
from supervisor.tools._mcp_settings import Settings
from supervisor.tools._results import failure, fit, timed_out
from supervisor.tools._running import run_within


class Server:
    """On each event loop, it runs from the first holder's use until the last holder's `release`."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._links: dict[asyncio.AbstractEventLoop, Link] = {}
        self._names: dict[str, str] | None = None
        self.label = settings.label
        self.polls = tuple(safe_name(settings.prefix, name) for name in settings.poll)
        self.idempotent = frozenset(safe_name(settings.prefix, name) for name in settings.idempotent)
        self.schemas: tuple[ToolSchema, ...] = ()
        """From the first list that the server gave. A later one would spoil the providers' prompt caches."""

    def start(self, holder: object) -> Callable[[], Awaitable[None]]:
        """Begin to connect, and give a function that waits until `schemas` is complete."""
        link = self._hold(holder)
        return functools.partial(self._started, link, None if link.started else link.connection())

    async def release(self, holder: object) -> None:
        if link := self._links.get(asyncio.get_running_loop()):
            link.holders.discard(holder)
            if not link.holders:
                await link.close()

    async def run(self, holder: object, call: ToolCall) -> ToolResult:
        """Run a call to one of `schemas`. Only the caller's own cancellation is raised."""
        assert self._names is not None
        settings = self._settings

        def failed(text: str) -> ToolResult:
            return failure(call, settings.scrub(text), settings.max_result_chars)

        arguments = {} if call.arguments.strip() in ("", "null") else json_object(call.arguments)
        if arguments is None:
            return failed(f"Invalid arguments, so {call.name} did not run: they must be one JSON object.")
        send = functools.partial(self._hold(holder).call, self._names[call.name], arguments)
        outcome = await run_within(settings.timeout_seconds, send, call.name)
        if outcome is None:
            return timed_out(call, settings.timeout_seconds, settings.max_result_chars)
        match outcome.error:
            case None:
                pass
            case NotSent() as error:
                return failed(f"{call.name} did not run. {error}")
            case Lost() as error:
                return failed(
                    f"The outcome of {call.name} is unknown: it may or may not have taken effect, so check "
                    f"before you repeat it. {self.label} was lost during the call: {error}"
                )
            case Refused() as error:
                return failed(f"{call.name} failed: {error}")
            case error:
                return failed(describe(error))
        result: types.CallToolResult = outcome.value
        text, images = read(result)
        value = text if result.structured_content is None else result.structured_content
        if result.is_error:
            text, value = settings.scrub(text) or f"{call.name} failed, and gave no reason.", None
        text = fit(text, settings.max_result_chars)
        return ToolResult(call, text, is_error=result.is_error, images=images, value=value)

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
        lists = {"only": settings.only or (), "idempotent": settings.idempotent, "poll": settings.poll}
        for key, listed in lists.items():
            for name in listed:
                if name not in tools:
                    offer = ", ".join(map(repr, tools)) or "none"
                    raise ConfigError(f"{key}: {self.label} has no tool {name!r}; its tools are {offer}")
        names: dict[str, str] = {}
        for name in sorted(settings.only or tools):  # Some servers list in a new order each time.
            safe = safe_name(settings.prefix, name)
            if safe in names:
                raise ConfigError(
                    f"only: {names[safe]!r} and {name!r} of {self.label} would both be named {safe!r}; "
                    "leave one out"
                )
            names[safe] = name
        self.schemas = tuple(schema_of(safe, tools[name]) for safe, name in names.items())
        self._names = names
