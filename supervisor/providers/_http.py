"""Streams a reply over HTTP."""

import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, closing, suppress
from functools import partial
from typing import Any, ClassVar

import anyio
import anyio.to_thread

from supervisor._wire.decoder import Decoder
from supervisor._wire.faults import response_fault
from supervisor._wire.options import LLAMA_CPP_SAMPLING, reserved
from supervisor._wire.prefill import fields_of, with_prefill
from supervisor._wire.registry import APIS
from supervisor._wire.served import Api
from supervisor._wire.text import dumps, json_object
from supervisor._wire.transport import Response
from supervisor._wire.types import Chunk, Json, Prefill, ProxyOptions, Request
from supervisor.errors import ConfigError, ProviderError
from supervisor.messages import Message
from supervisor.providers._base import Provider
from supervisor.providers._chunks import HttpChunks
from supervisor.providers._continuing import Program, prefill_for, suspected
from supervisor.providers._endpoint import Endpoint
from supervisor.providers._optional import OptionalFields, Refusals
from supervisor.providers._price import Price
from supervisor.providers._request_body import write_body
from supervisor.providers._transport import AiohttpTransport

_ERROR_BODY_SECONDS = 5.0
_ERROR_BODY_BYTES = 2**16
_LINGER_SECONDS = 0.1
_MESSAGES_ON_LOOP = 1000
"""A longer history takes over 5 ms to encode, so a thread does it."""
_TEMPLATE_FIELDS = ("model", "chat_template_kwargs")
_HEADERS = {
    "content-type": "application/json",
    "accept-encoding": "identity",  # A compressor holds small chunks back.
    "user-agent": "loop-supervisor",
}


class HttpProvider(Provider):
    """A model behind the wire API `_api`. Each request is one POST, and connections are reused.

    Args:
        model: The model's name, as the server knows it.
        base_url: The server's address. The default is the vendor's. A bare host gets the API's usual path,
            such as `/v1`.
        api_key: The API key.
        api_key_env: The environment variable that holds the API key. At the vendor's own host, the default is
            the vendor's variable, such as `OPENAI_API_KEY`.
        headers: HTTP headers to send, which override the provider's own.
    """

    _api: ClassVar[Api]

    def __init__(
        self,
        model: str,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        api_key_env: str | None = None,
        headers: Mapping[str, str] | None = None,
        options: Mapping[str, Any] | None = None,
        retry_options: Mapping[str, Any] | None = None,
        stall_seconds: float = 120.0,
        max_concurrency: int = 1024,
        context_window: int | None = None,
        price: Price | Mapping[str, float] | None = None,
        spend_cap: float | None = None,
    ) -> None:
        api = self._api
        endpoint = Endpoint(api.vendor, base_url, api_key=api_key, api_key_env=api_key_env, headers=headers)
        if retry_options is None:
            retry_options = self._default_retry_options = api.retry_options(at_vendor=endpoint.is_vendor)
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
        self.options = self._flat(self.options)
        self._endpoint = endpoint
        self._keys = endpoint.keys
        self._root = api.root_at(endpoint.url.path)
        self._address = endpoint.url._replace(path=self._root + api.route, query="").geturl()
        self._transport = AiohttpTransport(endpoint.url)
        self._refusals: Refusals = {}
        self._served_by = ""
        """The `Server` header of the latest reply."""

    def __repr__(self) -> str:
        base_url = self._endpoint.url._replace(query="").geturl()  # The query may hold a key.
        return f"{type(self).__name__}(model={self.model!r}, base_url={base_url!r})"

    def _settings(self) -> dict[str, Any]:
        """The arguments of a subclass's own that `Api.encode` needs."""
        return {}

    def _flat(self, options: Json) -> Json:
        """Return a user's options with their sampling at the top level, where a retry looks for it."""
        return options

    def _api_of(self, proxy: ProxyOptions) -> Api:
        return APIS[proxy.api] if proxy.api else self._api

    def _has_root(self, api: Api) -> bool:
        return api.root in (self._api.root, *self._api.other_roots)

    def _root_for(self, api: Api) -> str:
        """Return where the server has the routes of a client's API, as far as is known."""
        own = self._api
        return self._root.removesuffix(own.root) + api.root if api.root in own.other_roots else self._root

    def _finished(self, api: Api, body: Json) -> Json:
        """Add what this server needs in every request for a reply, supervised or not."""
        return body

    def _origin(self, model: str | None) -> str:
        return f"{self._address} {model or self.model}"

    @property
    def _program(self) -> Program | None:
        dialect = self._settings().get("dialect")
        return suspected(self._served_by, dialect, chat=dialect is not None)

    @property
    def _own_sampling(self) -> Mapping[str, Any] | None:
        takes_own = self._program == "llama.cpp" and "dialect" in self._settings()
        return LLAMA_CPP_SAMPLING if takes_own else None

    @property
    def _completes(self) -> bool:
        return self._api.completes

    def _reply_format(self, schema: Json, options: Mapping[str, Any]) -> Json | None:
        return self._api.reply_format(schema, options, at_vendor=self._formats_with_tools)

    @property
    def _formats_with_tools(self) -> bool:
        return self._endpoint.is_vendor

    @property
    def _may_continue(self) -> bool:
        return self._api.prefillable and self._program is not None and self._sends_prefill

    async def _prefill(self, request: Request, reasoning: str, text: str) -> Prefill | None:
        if (program := self._program) is None:
            return None
        dialect, fields = self._settings().get("dialect"), fields_of(request)
        asked = {"model": self.model} | {key: fields[key] for key in _TEMPLATE_FIELDS if key in fields}
        ask = partial(self._ask, proxy=request._proxy or ProxyOptions())
        chat, named = dialect is not None, dialect == program
        return await prefill_for(program, ask, asked, reasoning, text, chat=chat, named=named)

    def _resumption(self, paused: Message) -> Prefill | None:
        return Prefill(paused) if self._api.resumes_pauses and self._sends_prefill else None

    async def _ask(self, path: str, body: Json | None, proxy: ProxyOptions) -> tuple[int, Any]:
        """Ask the server about itself. The status is 0 if it gives no answer."""
        method, root = "GET" if body is None else "POST", self._root.removesuffix(self._api.root)
        with anyio.move_on_after(_ERROR_BODY_SECONDS), suppress(ProviderError):
            response = await self._send(method, path, dumps(body) if body else b"", proxy, root)
            return response.status, json_object((await _read_and_close(response)).decode(errors="replace"))
        return 0, None

    async def prepare(self) -> None:
        await self._transport.prepare()

    async def aclose(self) -> None:
        await self._transport.aclose()

    @asynccontextmanager
    async def stream(self, request: Request) -> AsyncIterator[AsyncIterator[Chunk]]:
        proxy = request._proxy or ProxyOptions()
        scrubbed = partial(self._endpoint.scrubbed, other_key=proxy.key)
        try:
            body, decoder = await self._write(request, proxy)
            response, said = await self._post(body, request, proxy)
        except ProviderError as error:
            raise scrubbed(error) from None
        try:
            if tap := proxy.tap:
                tap.opened(response.status, response.headers)
            if not 200 <= response.status < 300:
                if tap:
                    tap.whole(self._endpoint.without_keys(said))
                raise scrubbed(response_fault(response.status, response.headers, said, time.time()))
            self._served_by = response.headers.get("server", "")
            yield HttpChunks(response.body(), decoder, scrubbed)
            if decoder.ended:
                # The end of the body may trail the last event, and only then can the connection be reused.
                await response.read_rest(_ERROR_BODY_BYTES, _LINGER_SECONDS)
        finally:
            response.close()

    async def _write(self, request: Request, proxy: ProxyOptions) -> tuple[Json, Decoder]:
        api, origin = self._api_of(proxy), self._origin(request.options.get("model"))
        if proxy.body is None:
            encode = partial(api.encode, request, model=self.model, origin=origin, **self._settings())
            if len(request.messages) > _MESSAGES_ON_LOOP:
                body, decoder = await anyio.to_thread.run_sync(encode, abandon_on_cancel=True)
            else:
                body, decoder = encode()
        else:
            body, decoder = proxy.body, api.decoder(origin)
            decoder.tap = proxy.tap
        if prefill := request._prefill:
            body = with_prefill(api, body, prefill)
        return self._finished(api, body), decoder

    async def _post(self, body: Json, request: Request, proxy: ProxyOptions) -> tuple[Response, bytes]:
        """Return the response, and its body if that is an error. A refused optional field is left out."""
        api = self._api_of(proxy)
        fields = OptionalFields(body, request, self._origin(request.options.get("model")), self._refusals)
        while True:
            route, body = api.write_route(api.route, fields.body)
            data = await write_body(body, api.history_key)
            response = await self._send("POST", route, data, proxy, self._root_for(api))
            if 200 <= response.status < 300:
                fields.accepted()
                return response, b""
            said = await _read_and_close(response)
            if not fields.give_up_some(response_fault(response.status, response.headers, said, time.time())):
                return response, said

    async def _send(
        self, method: str, route: str, body: bytes, proxy: ProxyOptions, root: str | None = None
    ) -> Response:
        """Send a request to `route`, which is the path after `root`, or else after the API's own."""
        endpoint = self._endpoint
        path, query = self._api.address(self._root if root is None else root, route, proxy)
        query = "&".join(filter(None, (endpoint.url.query, query)))
        url = endpoint.url._replace(path=path, query=query).geturl()
        # A client of this same API has put its key in its headers already.
        key = proxy.key if proxy.key and not proxy.headers else endpoint.key
        api_headers = self._api.headers(key, at_vendor=endpoint.is_vendor)
        headers = {**_HEADERS, **api_headers, **proxy.headers, **endpoint.headers}
        return await (proxy.transport or self._transport).send(method, url, headers, body)


async def _read_and_close(response: Response) -> bytes:
    with closing(response):
        return await response.read_rest(_ERROR_BODY_BYTES, _ERROR_BODY_SECONDS)
