"""Keeping a server available: one connection after another, with waits between those that fail."""

import asyncio
from collections.abc import Callable
from typing import Any

import anyio
from mcp import types

from supervisor.tools._mcp_connection import Connection, Lost, NotSent
from supervisor.tools._mcp_settings import Settings

_BACKOFF_SECONDS = (0.0, 0.25, 0.5, 1.0, 2.0, 4.0, 8.0)


class Link:
    """A server's connections on one event loop, from first use until `close`.

    A new connection is made only when somebody needs one, and all who need it share the attempt.
    """

    def __init__(self, settings: Settings, previous: "Link | None") -> None:
        self._settings = settings
        self._current: Connection | None = previous._current if previous else None
        self._open: set[Connection] = previous._open if previous else set()
        self._failures = -1 if self._current else 0  # Being closed is no failure.
        self._lost: Connection | None = None
        """The last one that worked, until a caller has been told that another took its place."""
        self.holders: set[object] = set()
        self.started = False
        self.closed = False

    def connection(self) -> Connection:
        """The connection that is up or on its way up."""
        if self.closed:
            raise NotSent(f"{self._settings.label} was closed.")
        last, delay = self._current, 0.0
        if last is not None:
            if last.retired_at is None:
                return last
            if self.started and last.has_started:
                self._lost = last
            self._failures = min(self._failures, 0) if last.served else self._failures
            wait = _BACKOFF_SECONDS[min(max(self._failures, 0), len(_BACKOFF_SECONDS) - 1)]
            delay = max(0.0, last.retired_at + wait - anyio.current_time())
            self._failures += 1
        self._current = new = Connection(self._settings, delay, last)
        self._open.add(new)
        new.task.add_done_callback(lambda _: self._open.discard(new))
        return new

    async def call(
        self, name: str, arguments: dict[str, Any], *, may_repeat: bool, on_restart: Callable[[str], object]
    ) -> types.CallToolResult:
        """Get a call to the server, trying for `start_seconds`. Only one that `may_repeat` goes twice.

        The first call to reach a server that is back after a loss tells `on_restart` how it was lost.
        """
        try:
            return await self._deliver(name, arguments, on_restart)
        except Lost as lost:
            if not may_repeat:
                raise
            try:
                return await self._deliver(name, arguments, on_restart)
            except NotSent as error:
                raise Lost(f"{lost}\nIt could not be sent again. {error}") from None

    async def close(self) -> None:
        """End every connection, even if the caller is cancelled. Each step of that has a time limit."""
        self.closed = True
        for connection in self._open:
            connection.close()
        if self._open:
            with anyio.CancelScope(shield=True):
                await asyncio.wait([connection.task for connection in self._open])

    async def _deliver(
        self, name: str, arguments: dict[str, Any], on_restart: Callable[[str], object]
    ) -> types.CallToolResult:
        deadline = None
        while True:
            try:
                await (connection := self.connection()).ready()
                if (lost := self._lost) and lost is not connection:
                    self._lost = None
                    on_restart(lost.fate)
                return await connection.call(name, arguments)
            except NotSent:
                if deadline is None:
                    deadline = anyio.current_time() + self._settings.start_seconds
                if self.closed or anyio.current_time() > deadline:
                    raise
