"""Streams a reply over HTTP. aiohttp is imported on first use, because that takes a fifth of a second."""

import asyncio
import io
import time
from abc import abstractmethod
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from importlib import import_module
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, ClassVar

import anyio
import anyio.to_thread

from supervisor._wire.decoder import Decoder
from supervisor._wire.faults import response_fault
from supervisor._wire.options import reserved
from supervisor._wire.text import dumps
from supervisor._wire.types import Chunk, ProxyOptions, Request
from supervisor.errors import ConfigError, ProviderError
from supervisor.providers._base import Provider
from supervisor.providers._endpoint import Endpoint
from supervisor.providers._price import Price

if TYPE_CHECKING:
    import aiohttp

_CONNECT_SECONDS = 30.0
_ERROR_BODY_SECONDS = 5.0
_ERROR_BODY_BYTES = 2**16
_LINGER_SECONDS = 0.1
_STALE_RETRIES = 2
_DIRECT = ProxyOptions()
_HEADERS = {
    "content-type": "application/json",
    "accept-encoding": "identity",  # A compressor holds small chunks back.
    "user-agent": "loop-supervisor",
}


class HttpProvider(Provider):
    """One POST for each request, on connections that are kept for the next."""

    _api: ClassVar[str]
    _route: ClassVar[str]

    def __init__(
        self,
        model: str,
        endpoint: Endpoint,
        *,
        root: str,
        options: Mapping[str, Any] | None,
        retry_options: Mapping[str, Any] | None,
        stall_seconds: float,
        max_concurrency: int,
        context_window: int | None,
        price: Price | Mapping[str, float] | None,
        spend_cap: float | None,
    ) -> None:
        super().__init__(
            options=options,
            retry_options=retry_options,
            stall_seconds=stall_seconds,
            max_concurrency=max_concurrency,
            context_window=context_window,
            price=price,
            spend_cap=spend_cap,
        )
        if not isinstance(model, str) or not model.strip():
            raise ConfigError(f"model: {model!r} is not a name; give the model's name as the server knows it")
        for name, table in (("options", self.options), ("retry_options", self.retry_options)):
            if key := reserved(table):
                raise ConfigError(f"{name}.{key}: the supervisor sets this field; remove it")
            try:
                dumps(table)
            except ProviderError:
                raise ConfigError(
                    f"{name}: a value is not JSON; use text, numbers, lists and tables"
                ) from None
        self.model = model
        self._endpoint = endpoint
        self._keys = endpoint.keys
        self._root = root
        self._url = endpoint.url._replace(path=root + self._route)
        self._address = self._url._replace(query="").geturl()
        self._headers = {**_HEADERS, **self._api_headers(endpoint.key), **endpoint.headers}
        # A session belongs to the event loop that made it.
        self._sessions: dict[asyncio.AbstractEventLoop, aiohttp.ClientSession] = {}
        self._proxy: str | None = None
        self._imported = False

    def __repr__(self) -> str:
        return f"{type(self).__name__}(model={self.model!r}, base_url={self._endpoint.base_url!r})"

    @abstractmethod
    def _encode(self, request: Request, origin: str) -> tuple[dict[str, Any], Decoder]:
        """The request's body, and a decoder for its reply."""

    @abstractmethod
    def _decoder(self, origin: str) -> Decoder:
        """A decoder for the reply to a body that `_encode` did not write."""

    def _api_headers(self, key: str) -> dict[str, str]:
        return {"authorization": f"Bearer {key}"} if key else {}

    def _origin(self, model: str | None) -> str:
        return f"{self._address} {model or self.model}"

    async def prepare(self) -> None:
        if not self._imported:
            await anyio.to_thread.run_sync(import_module, "aiohttp")
            self._imported = True

    async def aclose(self) -> None:
        if session := self._sessions.pop(asyncio.get_running_loop(), None):
            with anyio.move_on_after(1, shield=True):
                await session.close()

    @asynccontextmanager
    async def stream(self, request: Request) -> AsyncIterator[AsyncIterator[Chunk]]:
        proxy, origin = request._proxy or _DIRECT, self._origin(request.options.get("model"))

        def scrubbed(error: ProviderError) -> ProviderError:
            return self._endpoint.scrubbed(error, proxy.key)

        try:
            own = proxy.body
            body, decoder = self._encode(request, origin) if own is None else (own, self._decoder(origin))
            response = await self._send("POST", self._route, dumps(body), proxy)
        except ProviderError as error:
            raise scrubbed(error) from None
        try:
            if tap := proxy.tap:
                tap.opened(response.status, response.headers)
            if not 200 <= response.status < 300:
                said = await _read_rest(response, _ERROR_BODY_SECONDS)
                if tap:
                    tap.whole(self._endpoint.without_keys(said))
                raise scrubbed(response_fault(response.status, response.headers, said, time.time()))
            decoder.tap = None if own is None else tap
            yield _Chunks(response, decoder, scrubbed)
            if decoder.ended and not response.content.is_eof():
                # The end of the body may trail the last event, and only then can the connection be reused.
                await _read_rest(response, _LINGER_SECONDS)
        finally:
            # Nothing here awaits, so it works in a cancelled scope. A finished response has no connection.
            if response.connection and response.connection.transport:
                response.connection.transport.abort()
            response.close()

    async def _send(
        self, method: str, route: str, body: bytes, proxy: ProxyOptions
    ) -> "aiohttp.ClientResponse":
        """`route` follows the API's root."""
        import aiohttp

        query = "&".join(filter(None, (self._url.query, proxy.query)))
        url = self._url._replace(path=self._root + route, query=query).geturl()
        headers = self._headers
        if proxy is not _DIRECT:
            # A client of this same API has put its key in its headers already.
            keyed = self._api_headers(proxy.key) if proxy.key and not proxy.headers else {}
            headers = {**headers, **keyed, **proxy.headers, **self._endpoint.headers}
        session, retries = self._session(), _STALE_RETRIES
        while True:
            trace = {"reused": False}
            try:
                return await session.request(
                    method,
                    url,
                    data=io.BytesIO(body) if len(body) > 2**20 else body or None,  # It warns of large bytes.
                    headers=headers,
                    proxy=self._proxy,
                    allow_redirects=False,  # They would carry the key, and the prompt, elsewhere.
                    trace_request_ctx=trace,
                )
            except (aiohttp.ClientError, OSError, ValueError) as error:
                # A server may close an idle connection just as it is picked up, which is no fault.
                if not (trace["reused"] and retries and isinstance(error, aiohttp.ClientConnectionError)):
                    cause = str(error) or type(error).__name__
                    raise ProviderError("connection", f"no answer from {self._url.netloc}: {cause}") from None
                retries -= 1

    def _session(self) -> "aiohttp.ClientSession":
        import aiohttp

        loop = asyncio.get_running_loop()
        if loop not in self._sessions:
            self._proxy = self._endpoint.proxy()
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


class _Chunks:
    """Reads the socket only when nothing is decoded and waiting, so buffered chunks need no await."""

    def __init__(
        self,
        response: "aiohttp.ClientResponse",
        decoder: Decoder,
        scrubbed: Callable[[ProviderError], ProviderError],
    ) -> None:
        self._read = response.content.readany
        self._decoder = decoder
        self._scrubbed = scrubbed

    def __aiter__(self) -> "_Chunks":
        return self

    async def __anext__(self) -> Chunk:
        decoder = self._decoder
        while not decoder.chunks:
            if decoder.error:
                raise self._scrubbed(decoder.error)
            if decoder.ended:
                raise StopAsyncIteration
            try:
                data = await self._read()
            except Exception:  # However the body broke off, the decoder knows if the reply was whole.
                data = b""
            decoder.feed(data)
        return decoder.chunks.popleft()


async def _read_rest(response: "aiohttp.ClientResponse", seconds: float) -> bytes:
    """As much of the body as comes in time, up to a limit."""
    body = bytearray()
    with anyio.move_on_after(seconds), suppress(Exception):
        while len(body) < _ERROR_BODY_BYTES and (data := await response.content.readany()):
            body += data
    return bytes(body[:_ERROR_BODY_BYTES])


async def _note_reuse(session: object, context: SimpleNamespace, details: object) -> None:
    context.trace_request_ctx["reused"] = True
