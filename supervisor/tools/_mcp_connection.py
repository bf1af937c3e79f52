"""One session with an MCP server, held by a task of its own so that it outlives any caller."""

import asyncio
import contextvars
import logging
import math
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any, cast

import anyio
import httpx2
from mcp import Client, types
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

from supervisor._validation import is_loopback
from supervisor._wire.faults import one_line
from supervisor.errors import SupervisorError, describe
from supervisor.tools._mcp_settings import Address, Command, Settings
from supervisor.tools._mcp_stdio import MAX_MESSAGE_BYTES, Child

_MAX_PAGES = 1_000
_CLOSED = "the connection was closed"
_ENDED = "it was closed"
_GATEWAY_STATUSES = {502, 503, 504}  # A gateway answers so for a server that died behind it.

# The client hides HTTP statuses, but sends each request in a copy of its caller's context.
_statuses: contextvars.ContextVar[list[int]] = contextvars.ContextVar("statuses")
_quiet = logging.NullHandler()


class NotSent(SupervisorError):
    """The server could not be reached, so it did nothing."""


class Lost(SupervisorError):
    """The server went away with a call in flight."""


class Refused(SupervisorError):
    """The server answered a call with something other than a result."""


class Connection:
    """Starts after `delay` seconds, and once the process of `previous` is gone. Errors hold no secrets."""

    def __init__(self, settings: Settings, delay: float, previous: "Connection | None") -> None:
        self._settings = settings
        self._child = Child(settings.target, self._retire) if isinstance(settings.target, Command) else None
        self._scope = anyio.CancelScope()
        self._settled = asyncio.Event()
        self._client: Client | None = None
        self._tools: list[types.Tool] = []
        self._cause = _ENDED
        self._given_up: str | None = None
        self._users = self._calls = 0
        self.served = False
        """Whether it has answered a call."""
        self.retired_at: float | None = None
        """When it stopped taking calls, on the event loop's clock."""
        self.task: asyncio.Task[None] = asyncio.create_task(
            self._hold(delay, previous.task if previous and self._child else None),
            name=settings.label,
            context=contextvars.Context(),
        )

    @property
    def has_started(self) -> bool:
        return self._client is not None

    @property
    def fate(self) -> str:
        """How it was lost, in one line. It leaves out stderr, which may hold secrets unknown here."""
        cause = self._given_up or self._cause
        if cause in (_CLOSED, _ENDED):
            return (self._child and self._child.fate) or _CLOSED
        return cause

    async def ready(self) -> list[types.Tool]:
        """The server's tools. Raises `NotSent` if it did not start."""
        await self._settled.wait()
        if self._client is None:
            failed = "did not start" if self._child else "cannot be reached"
            raise NotSent(f"{self._settings.label} {failed}: {self._explain(self._cause)}")
        return self._tools

    async def call(self, name: str, arguments: dict[str, Any]) -> types.CallToolResult:
        """Send a call at most once. Raises `NotSent`, `Lost` or `Refused`."""
        await self.ready()
        assert self._client is not None
        with self._in_use():
            if cause := await self._probe(self._client):
                raise NotSent(f"{self._settings.label} is not answering: {await self._give_up(cause)}")
            statuses = _watch_statuses()
            self._calls += 1
            try:
                result = await self._client.call_tool(name, arguments)
            except Exception as error:
                failure = error
            else:
                self.served = True
                return result
            finally:
                self._calls -= 1
            cause = self._describe(failure, statuses)
            if isinstance(failure, SessionNotFoundError):
                raise NotSent(f"{self._settings.label} forgot the session: {await self._give_up(cause)}")
            if self._is_closed(failure) or _GATEWAY_STATUSES & set(statuses):
                raise Lost(await self._give_up(cause))
            raise Refused(cause)

    def close(self) -> None:
        """Start to shut down, and fail the calls in flight. It is over when `task` is done."""
        self._retire()
        self._scope.cancel()

    async def _hold(self, delay: float, after: asyncio.Task[None] | None) -> None:
        statuses = _watch_statuses()
        try:
            with self._scope:
                if after:
                    await asyncio.wait([after])
                await anyio.sleep(delay)
                target = self._settings.target
                transport = self._child.streams() if self._child else _http(cast(Address, target))
                await self._serve(Client(transport, cache=None, validate_tool_results=False))
        except Exception as error:
            self._cause = self._describe(error, statuses)
        finally:
            self._retire()
            self._settled.set()

    async def _serve(self, client: Client) -> None:
        seconds = self._settings.start_seconds
        with anyio.move_on_after(seconds) as start:
            async with client:
                self._tools = await _list_tools(client)
                start.deadline = math.inf
                self._client = client
                self._settled.set()
                await anyio.sleep_forever()
        self._cause = f"it gave no answer in {seconds:g} s; check that it speaks MCP, or raise start_seconds"

    async def _probe(self, client: Client) -> str | None:
        """Why the session is dead, if it is.

        A death shows only some time after it happened. Asking first keeps a call from being sent to a
        server that died while idle, which would leave the call's outcome in doubt.
        """
        seconds = self._settings.start_seconds
        while self.retired_at is None:
            statuses = _watch_statuses()
            busy = self._calls
            try:
                with anyio.move_on_after(seconds):
                    if client.protocol_version in MODERN_PROTOCOL_VERSIONS:  # These have no ping.
                        await client.session.send_discover(client.protocol_version)
                    else:
                        await client.session.send_request(types.PingRequest(), types.EmptyResult)
                    return None
            except Exception as error:
                unknown = isinstance(error, MCPError) and error.code == types.METHOD_NOT_FOUND
                # Many servers say 400, not 404, for a session that they do not know.
                gone = not unknown and {400, 404, *_GATEWAY_STATUSES} & set(statuses)
                if gone or self._is_closed(error):
                    return self._describe(error, statuses)
                return None
            if not busy and not self._calls:  # Some servers do one thing at a time.
                return f"it gave no answer in {seconds:g} s"
        return _CLOSED

    def _is_closed(self, error: Exception) -> bool:
        return isinstance(error, ConnectionClosedError | SessionNotFoundError) or self._scope.cancel_called

    @contextmanager
    def _in_use(self) -> Iterator[None]:
        self._users += 1
        try:
            yield
        finally:
            self._users -= 1
            if self.retired_at is not None:
                self._retire()

    def _retire(self) -> None:
        """Take no more calls. Those in flight may still be answered, so the last of them closes it."""
        if self.retired_at is None:
            self.retired_at = asyncio.get_running_loop().time()
        if not self._users and self._client is not None:
            self._scope.cancel()

    async def _give_up(self, cause: str) -> str:
        self._given_up = self._given_up or cause
        self._retire()
        if self._child:
            self.close()
            await asyncio.wait([self.task])  # For its exit status and last words.
        return self._explain(cause)

    def _explain(self, cause: str) -> str:
        if not self._child:
            return f"{cause}."
        if cause == _CLOSED:
            cause = self._child.fate or cause
        return f"{cause}.{self._child.output(self._settings.scrub)}"

    def _describe(self, error: BaseException, statuses: list[int]) -> str:
        if isinstance(error, BaseExceptionGroup):
            return "; ".join(dict.fromkeys(self._describe(each, statuses) for each in error.exceptions))
        if isinstance(error, ConnectionClosedError):
            cause = error.__cause__
            text = f"the connection failed ({describe(cause)})" if cause else _CLOSED
        elif isinstance(error, OSError) and self._child:
            text = f"{error.strerror}; check command and cwd"
        else:
            text = str(error) if isinstance(error, MCPError | SupervisorError) else describe(error)
        text = one_line(self._settings.scrub(text)).rstrip(".")
        if statuses and statuses[-1] >= 400:
            fix = {401: "api_key_env and headers", 403: "api_key_env and headers", 404: "url", 405: "url"}
            text += f" (HTTP {statuses[-1]})"
            if self._client is None and statuses[-1] in fix:
                text += f"; check {fix[statuses[-1]]}"
        return text


def _watch_statuses() -> list[int]:
    """A list that gets the HTTP status of each request that this task sends from now on."""
    statuses: list[int] = []
    _statuses.set(statuses)
    return statuses


async def _list_tools(client: Client) -> list[types.Tool]:
    tools, cursor = [], None
    for _ in range(_MAX_PAGES):
        page = await client.list_tools(cursor=cursor)
        tools += page.tools
        if not (cursor := page.next_cursor):
            return tools
    raise SupervisorError(f"its list of tools has no end after {_MAX_PAGES:,} pages")


@asynccontextmanager
async def _http(address: Address) -> AsyncIterator[Any]:
    async def note(response: httpx2.Response) -> None:
        if response.request.method == "POST":
            _statuses.get([]).append(response.status_code)

    # With no handler at all, Python prints the package's tracebacks, and what the server sent, on stderr.
    logging.getLogger("mcp").addHandler(_quiet)
    client = httpx2.AsyncClient(
        headers=address.headers,
        timeout=httpx2.Timeout(None, connect=30),
        limits=httpx2.Limits(max_connections=None, max_keepalive_connections=20, keepalive_expiry=2),
        trust_env=not is_loopback(address.url.hostname or ""),
        event_hooks={"response": [note]},
    )
    transport = streamable_http_client(
        address.url.geturl(),
        http_client=client,
        max_sse_event_size=MAX_MESSAGE_BYTES,
        keep_open_on_network_error=True,
    )
    async with client, transport as streams:
        yield streams
