"""A provider's own connections. aiohttp is imported on first use, because that takes a fifth of a second."""

import asyncio
import io
from collections.abc import Mapping
from contextlib import suppress
from importlib import import_module
from types import SimpleNamespace
from typing import TYPE_CHECKING
from urllib.parse import SplitResult

import anyio
import anyio.to_thread

from supervisor.errors import ProviderError
from supervisor.providers._endpoint import proxy_for
from supervisor.providers._response_body import ResponseBody

if TYPE_CHECKING:
    import aiohttp

_CONNECT_SECONDS = 30.0
_STALE_RETRIES = 2


class AiohttpResponse:
    def __init__(self, raw: "aiohttp.ClientResponse") -> None:
        self.raw, self.status, self.headers = raw, raw.status, raw.headers

    def body(self) -> ResponseBody:
        return ResponseBody(self.raw)

    async def read_rest(self, limit: int, seconds: float) -> bytes:
        content, body = self.raw.content, bytearray()
        if not content.at_eof():
            with anyio.move_on_after(seconds), suppress(Exception):
                while len(body) < limit and (data := await content.readany()):
                    body += data
        return bytes(body[:limit])

    def close(self) -> None:
        connection = self.raw.connection  # A finished response has none.
        if connection and connection.transport:
            connection.transport.abort()
        self.raw.close()


class AiohttpTransport:
    """Sends to the host of one address, and reuses its connections."""

    def __init__(self, address: SplitResult) -> None:
        self._address = address
        # A session belongs to the event loop that made it.
        self._sessions: dict[asyncio.AbstractEventLoop, aiohttp.ClientSession] = {}
        self._proxy: str | None = None
        self._imported = False

    async def prepare(self) -> None:
        if not self._imported:
            await anyio.to_thread.run_sync(import_module, "aiohttp")
            self._imported = True

    async def aclose(self) -> None:
        if session := self._sessions.pop(asyncio.get_running_loop(), None):
            with anyio.move_on_after(1, shield=True):
                await session.close()

    async def send(self, method: str, url: str, headers: Mapping[str, str], body: bytes) -> AiohttpResponse:
        import aiohttp

        session, retries = self._session(), _STALE_RETRIES
        while True:
            trace = {"reused": False}
            try:
                raw = await session.request(
                    method,
                    url,
                    data=io.BytesIO(body) if len(body) > 2**20 else body or None,  # It warns of large bytes.
                    headers=headers,
                    proxy=self._proxy,
                    allow_redirects=False,  # They would carry the key, and the prompt, elsewhere.
                    trace_request_ctx=trace,
                )
                return AiohttpResponse(raw)
            except (aiohttp.ClientError, OSError, ValueError) as error:
                # A server may close an idle connection just as it is picked up, which is no fault.
                if not (trace["reused"] and retries and isinstance(error, aiohttp.ClientConnectionError)):
                    message = f"no answer from {self._address.netloc}: {str(error) or type(error).__name__}"
                    raise ProviderError("connection", message) from None
                retries -= 1

    def _session(self) -> "aiohttp.ClientSession":
        import aiohttp

        loop = asyncio.get_running_loop()
        if loop not in self._sessions:
            self._proxy = proxy_for(self._address)
            tracing = aiohttp.TraceConfig()
            tracing.on_connection_reuseconn.append(_note_reuse)
            self._sessions = {old: session for old, session in self._sessions.items() if not old.is_closed()}
            self._sessions[loop] = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0),
                timeout=aiohttp.ClientTimeout(total=None, sock_connect=_CONNECT_SECONDS),
                cookie_jar=aiohttp.DummyCookieJar(),
                trace_configs=[tracing],
                trust_env=False,  # It would read .netrc, and send loopback traffic to a proxy.
            )
        return self._sessions[loop]


async def _note_reuse(session: object, context: SimpleNamespace, details: object) -> None:
    context.trace_request_ctx["reused"] = True
