"""A server's process, as a transport for the `mcp` client.

The package's own `stdio_client` does not watch the process. It misses a death while a grandchild holds
the pipe, leaves that grandchild running, and gives no exit status.
"""

import asyncio
import math
import os
import re
import signal
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, asynccontextmanager, suppress
from typing import Any, cast

import anyio
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream
from mcp import types
from mcp.client.stdio import get_default_environment
from mcp.shared.message import SessionMessage

from supervisor._wire.text import dumps, loads
from supervisor.tools._mcp_settings import Command
from supervisor.tools._process import killed_if_orphaned

MAX_MESSAGE_BYTES = 64 * 2**20
_GRACE_SECONDS = 2.0
_DRAIN_SECONDS = 0.5
_KEPT_BYTES = 32_000  # Far more than is shown, so that a secret is hidden before it is cut.
_SHOWN_CHARS = 1_000
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")

_Streams = tuple[
    MemoryObjectReceiveStream[SessionMessage | Exception], MemoryObjectSendStream[SessionMessage]
]


class Child(asyncio.SubprocessProtocol):
    """One process, in a group of its own. `on_end` is called once it can no longer answer."""

    def __init__(self, command: Command, on_end: Callable[[], None]) -> None:
        self._command = command
        self._on_end = on_end
        self._line = bytearray()
        self._stderr = bytearray()
        self._not_mcp = bytearray()
        self._exited = asyncio.Event()
        self._drained = asyncio.Event()
        self._heard = self._ended = self._signalled = False
        self.fate = ""
        """How it ended, if it did so by itself."""

    @asynccontextmanager
    async def streams(self) -> AsyncIterator[_Streams]:
        """Start the process. On exit, even a cancelled one, it and its group are gone."""
        self._inbox, incoming = anyio.create_memory_object_stream[SessionMessage | Exception](math.inf)
        outgoing, outbox = anyio.create_memory_object_stream[SessionMessage](math.inf)
        with self._inbox, incoming, outgoing, outbox, ExitStack() as stack:
            with anyio.CancelScope(shield=True):
                await asyncio.get_running_loop().subprocess_exec(
                    lambda: self,
                    *self._command.argv,
                    env=get_default_environment() | self._command.env,
                    cwd=self._command.cwd,
                    start_new_session=True,
                )
            try:
                stack.enter_context(killed_if_orphaned(self._process.get_pid(), int(_GRACE_SECONDS)))
                async with anyio.create_task_group() as tasks:
                    tasks.start_soon(self._write, outbox)
                    yield incoming, outgoing
                    tasks.cancel_scope.cancel()
            finally:
                with anyio.CancelScope(shield=True):
                    await self._stop()

    def output(self, scrub: Callable[[str], str]) -> str:
        """The last of what it wrote outside the protocol, as printable sentences to add to an error."""
        told = ""
        for title, data in (
            ("It wrote this to stdout, which is not MCP", self._not_mcp + self._line[-_KEPT_BYTES:]),
            ("Its stderr ends", self._stderr),
        ):
            if text := scrub(_COLOUR.sub("", data.decode(errors="replace"))).strip()[-_SHOWN_CHARS:]:
                lines = ("".join(c if c.isprintable() else " " for c in line) for line in text.splitlines())
                told += f"\n{title}:" + "".join(f"\n  {line}" for line in lines)
        return told

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._process = cast(asyncio.SubprocessTransport, transport)
        self._stdin = cast(asyncio.WriteTransport, self._process.get_pipe_transport(0))

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if fd == 2:
            _keep(self._stderr, data)
        elif not self._ended:
            *ends, rest = data.split(b"\n")
            for end in ends:
                line, self._line = bytes(self._line + end), bytearray()
                self._receive(line)
            self._line += rest
            if len(self._line) > MAX_MESSAGE_BYTES:
                self.fate = f"it sent a message of more than {MAX_MESSAGE_BYTES >> 20} MiB"
                self._line.clear()
                self._end()

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        if fd == 1:
            self._end()

    def process_exited(self) -> None:
        code = self._process.get_returncode() or 0
        if not self._signalled and not self.fate:
            self.fate = f"it was killed by signal {-code}" if code < 0 else f"it exited with status {code}"
        self._signal(kill=True)
        self._exited.set()
        # A descendant that left the group may hold stdout open for ever.
        asyncio.get_running_loop().call_later(_DRAIN_SECONDS, self._end)

    def connection_lost(self, exc: Exception | None) -> None:
        self._drained.set()

    def _receive(self, line: bytes) -> None:
        value: Any = None
        try:
            value = loads(line)
            # Writing it again mends the half characters that JavaScript servers leave when they cut text.
            message = types.jsonrpc_message_adapter.validate_json(dumps(value), by_name=False)
        except Exception:
            _keep(self._not_mcp, line + b"\n")
            if not (isinstance(value, dict) and "jsonrpc" in value and "method" not in value):
                return
            if type(value.get("id")) not in (int, str):
                return
            error = types.ErrorData(code=types.PARSE_ERROR, message="its answer is not valid JSON-RPC")
            message = types.JSONRPCError(jsonrpc="2.0", id=value["id"], error=error)
        self._heard = True
        with suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
            self._inbox.send_nowait(SessionMessage(message))

    async def _write(self, outbox: MemoryObjectReceiveStream[SessionMessage]) -> None:
        async for item in outbox:
            if not self._stdin.is_closing():
                text = item.message.model_dump_json(by_alias=True, exclude_unset=True)
                self._stdin.write(text.encode() + b"\n")

    def _end(self) -> None:
        if not self._ended:
            self._ended = True
            self._inbox.close()
            self._on_end()

    async def _stop(self) -> None:
        try:
            if not self._stdin.is_closing():
                self._stdin.abort()
            if self._heard or self._ended:  # Otherwise it is not reading, and has nothing to save.
                await _wait(self._exited, _GRACE_SECONDS)
            for kill in (False, True):
                if not self._exited.is_set():
                    self._signalled = True
                    self._signal(kill=kill)
                    await _wait(self._exited, _GRACE_SECONDS)
            await _wait(self._drained, _DRAIN_SECONDS)
        finally:
            if not self._exited.is_set():
                self._signal(kill=True)
            self._process.close()

    def _signal(self, *, kill: bool) -> None:
        with suppress(ProcessLookupError, PermissionError):
            if sys.platform == "win32":
                self._process.kill()
            else:
                os.killpg(self._process.get_pid(), signal.SIGKILL if kill else signal.SIGTERM)


def _keep(tail: bytearray, data: bytes) -> None:
    tail += data
    del tail[:-_KEPT_BYTES]


async def _wait(event: asyncio.Event, seconds: float) -> None:
    with anyio.move_on_after(seconds):
        await event.wait()
