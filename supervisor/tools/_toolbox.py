"""One agent's tools."""

import asyncio
import functools
import json
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import anyio
from msgspec.structs import replace

from supervisor.errors import ConfigError, describe
from supervisor.messages import ToolCall, ToolResult, ToolSchema
from supervisor.tools._approval import ApprovalRule
from supervisor.tools._delegate import Delegable, Delegate
from supervisor.tools._mcp import MCP
from supervisor.tools._results import failure, fit, render, timed_out
from supervisor.tools._running import run_within
from supervisor.tools._signature import BadArguments, Signature, signature_of
from supervisor.tools._tool import MAX_RESULT_CHARS, Tool, as_tool, with_settings

if TYPE_CHECKING:
    from supervisor.tools._mcp_server import Server

ToolEntry: TypeAlias = Callable[..., Any] | MCP | Delegable | Sequence["ToolEntry"]

_progress: ContextVar[threading.Event | None] = ContextVar("progress", default=None)
"""The running call's flag, which every task and tool thread that the call starts inherits."""


def report_progress() -> None:
    """Count the running tool call as progress, even if its result is the same as before or an error.

    It works in a sync or an async tool. Outside a supervised call it does nothing.
    """
    if (progress := _progress.get()) is not None:
        progress.set()


class Job(NamedTuple):
    """What a call to an agent asks for. `limit` is the most characters that its result may have."""

    agent: Delegable
    task: str
    limit: int


class Toolbox:
    """Describes tools to a model and runs its calls. A tool that cannot work raises `ConfigError` here."""

    def __init__(self, tools: Sequence[ToolEntry]) -> None:
        if isinstance(tools, str | Mapping) or not isinstance(tools, Iterable):
            raise ConfigError(f"tools: {tools!r} is not a list; give a list of functions")
        self._tools: dict[str, tuple[Tool[..., Any], Signature]] = {}
        self._rules: dict[str, ApprovalRule] = {}
        self._servers: list[Server] = []
        self._served: dict[str, Server] = {}
        for given in _flatten(tools):
            if isinstance(given, MCP):
                if given._server in self._servers:
                    raise ConfigError(f"tools: {given!r} is listed twice; remove one")
                self._servers.append(given._server)
                continue
            try:
                tool = as_tool(given)
            except ConfigError as error:
                raise ConfigError(f"tools: {error}") from None
            if tool.name in self._tools:
                raise ConfigError(f"tools: two are named {tool.name!r}; rename one with tool(name=...)")
            try:
                self._tools[tool.name] = tool, (signature := signature_of(tool.function))
                if tool.approval is not False:
                    self._rules[tool.name] = _rule(tool, signature)
            except ConfigError as error:
                raise ConfigError(f"tools: {tool.name!r} cannot be a tool: {error}") from None
        self.schemas = self._own_schemas = tuple(_schema(*entry) for entry in self._tools.values())
        functions = (tool.function for tool, _ in self._tools.values())
        self.agents = tuple(each.agent for each in functions if isinstance(each, Delegate))
        self.secrets = tuple(key for server in self._servers for key in server.keys)
        self.polls = (
            *(name for name, (tool, _) in self._tools.items() if tool.poll),
            *(name for server in self._servers for name in server.polls),
        )

    async def prepare(self) -> None:
        """Connect whatever serves tools, and complete `schemas`. Quick once it has succeeded.

        Concurrent callers share one start, which goes on if they are cancelled. Call `aclose` even if this
        fails. Raises `ConfigError` for a fault in the tools' names, or else `SupervisorError`.
        """
        for started in [server.start(self) for server in self._servers]:
            await started()
        if self._served:
            return
        served: dict[str, Server] = {}
        for server in self._servers:
            for name in (schema.name for schema in server.schemas):
                if name in self._tools or name in served:
                    other = served[name].label if name in served else "a function"
                    raise ConfigError(
                        f"tools: two are named {name!r}, from {other} and from {server.label}; "
                        "give the server a prefix, or leave the tool out with only"
                    )
                served[name] = server
        self._served = served
        self.schemas = (*self._own_schemas, *(each for server in self._servers for each in server.schemas))

    async def aclose(self) -> None:
        """End what `prepare` started, unless another toolbox uses it. The toolbox may be prepared again."""
        if self._servers:
            with anyio.CancelScope(shield=True):
                await asyncio.gather(*(server.release(self) for server in self._servers))

    def may_need_approval(self, name: str) -> bool:
        return name in self._rules or any(server.may_need_approval(name) for server in self._serving(name))

    async def screen(self, call: ToolCall) -> ApprovalRule | ToolResult | None:
        """Return the rule by which a call needs approval, or its error if it is not worth asking about."""
        if not self.may_need_approval(call.name):
            return None
        # A person might read the copy that is ignored.
        if (twice := _repeated_key(call.arguments)) is not None:
            text = f"Invalid arguments, so {call.name} did not run: {twice[:100]!r} is given twice."
            return failure(call, text, MAX_RESULT_CHARS)
        if call.name in self._served:
            return await self._served[call.name].screen(call)
        if (rule := self._rules.get(call.name)) is None:
            return self._no_such_tool(call)
        if isinstance(bound := self._bind(call), ToolResult):
            return bound
        return rule if await rule.applies(self._tools[call.name][1].by_name(*bound)) else None

    def job(self, call: ToolCall) -> Job | None:
        """Read a valid call to an agent. `run` takes every other call."""
        if not self.agents or call.name not in self._tools:
            return None
        tool = self._tools[call.name][0]
        if not isinstance(tool.function, Delegate) or isinstance(bound := self._bind(call), ToolResult):
            return None
        return Job(tool.function.agent, bound[1]["task"], tool.max_result_chars)

    def is_idempotent(self, name: str) -> bool:
        """One approval is good for one start, so a tool that may need it is never run again by itself."""
        if self.may_need_approval(name):
            return False
        if name in self._tools:
            return self._tools[name][0].idempotent
        return any(name in server.idempotent for server in self._serving(name))

    async def run(self, call: ToolCall, on_restart: Callable[[str, str], object] | None = None) -> ToolResult:
        """Run one call. Any failure is an error result; only the caller's own cancellation is raised.

        If the call brings a lost server back, `on_restart` gets the server's name and how it was lost.
        """
        if call.name in self._served:
            return await self._served[call.name].run(self, call, on_restart)
        progress = threading.Event()
        token = _progress.set(progress)
        try:
            result = await self._run(call)
        finally:
            _progress.reset(token)
        return replace(result, progressed=progress.is_set())

    async def _run(self, call: ToolCall) -> ToolResult:
        if call.name not in self._tools:
            return self._no_such_tool(call)
        if isinstance(arguments := self._bind(call), ToolResult):
            return arguments
        tool, (args, kwargs) = self._tools[call.name][0], arguments
        limit = tool.max_result_chars
        bound = functools.partial(tool.function, *args, **kwargs)
        outcome = await run_within(tool.timeout_seconds, bound, tool.name)
        if outcome is None:
            return timed_out(call, tool.timeout_seconds, limit)
        if outcome.error is not None:
            return failure(call, describe(outcome.error), limit)
        try:
            text, images = render(outcome.value)
        except Exception as error:
            return failure(call, f"{tool.name} ran, but its result is unreadable: {describe(error)}", limit)
        return ToolResult(call, fit(text, limit), images=images, value=outcome.value)

    def _serving(self, name: str) -> Sequence["Server"]:
        """The server that has this tool, or before `prepare` all that might."""
        if name in self._tools:
            return ()
        return [self._served[name]] if name in self._served else self._servers

    def _no_such_tool(self, call: ToolCall) -> ToolResult:
        names = ", ".join(schema.name for schema in self.schemas)
        offer = f"The tools are: {names}." if names else "There are no tools."
        return failure(call, f"There is no tool named {call.name[:100]!r}. {offer}", MAX_RESULT_CHARS)

    def _bind(self, call: ToolCall) -> tuple[list[Any], dict[str, Any]] | ToolResult:
        tool, signature = self._tools[call.name]
        try:
            return signature.bind(call.arguments)
        except Exception as error:  # A type's own validator may raise anything.
            cause = error if isinstance(error, BadArguments) else describe(error)
            names = ", ".join(signature.schema["properties"]) or "none"
            text = f"Invalid arguments, so {tool.name} did not run: {cause}. Its parameters: {names}."
            return failure(call, text, tool.max_result_chars)


def with_checked_settings(tool: Tool[..., Any], changes: dict[str, Any]) -> Tool[..., Any]:
    """Copy a tool, and check a new approval function at once, so that its error names the right setting."""
    changed = with_settings(tool, changes)
    if callable(changes.get("approval")):
        _rule(changed, signature_of(changed.function))
    return changed


def _rule(tool: Tool[..., Any], signature: Signature) -> ApprovalRule:
    return ApprovalRule(
        tool.approval, tool.approval_seconds, signature.names, takes_others=signature.takes_others
    )


def _schema(tool: Tool[..., Any], signature: Signature) -> ToolSchema:
    description = signature.description if tool.description is None else tool.description
    return ToolSchema(tool.name, description, signature.schema)


def _repeated_key(arguments: str) -> str | None:
    repeated: list[str] = []

    def inspect(pairs: list[tuple[str, Any]]) -> None:
        repeated.extend(key for key, times in Counter(key for key, _ in pairs).items() if times > 1)

    with suppress(ValueError, RecursionError):  # The tool's own reading says what is wrong.
        json.loads(arguments, object_pairs_hook=inspect, parse_int=str)
    return repeated[0] if repeated else None


def _flatten(entries: Iterable[Any]) -> Iterator[Any]:
    for entry in entries:
        if isinstance(entry, list | tuple):
            yield from _flatten(entry)
        else:
            yield entry
