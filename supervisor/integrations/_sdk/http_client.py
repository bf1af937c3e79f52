"""The HTTP client that a supervised SDK client is given. It is mixed into its own library's client class."""

from types import ModuleType
from typing import Any

import anyio
import anyio.to_thread

from supervisor.errors import ConfigError
from supervisor.integrations._sdk.callers import AsyncCaller, SyncCaller
from supervisor.integrations._sdk.handover import Asked
from supervisor.integrations._sdk.responses import mixed, respond, respond_async
from supervisor.integrations._sdk.supervision import Supervision


def wrap(inner: Any, httpx: ModuleType, supervision: Supervision) -> Any:
    """Return a client of the same library as `inner`, which is `httpx2` or `httpx`."""
    if isinstance(inner, httpx.AsyncClient):
        return mixed(_AsyncClient, httpx.AsyncClient)(inner, httpx, supervision)
    return mixed(_SyncClient, httpx.Client)(inner, httpx, supervision)


def unwrap(client: Any) -> Any:
    return client.inner if isinstance(client, _Client) else client


class _Client:
    """It has no connections or settings of its own, and shows those of `inner`."""

    def __init__(self, inner: Any, httpx: ModuleType, supervision: Supervision) -> None:
        self.inner, self.httpx, self.supervision = inner, httpx, supervision

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "inner"), name)

    def build_request(self, *arguments: Any, **options: Any) -> Any:
        return self.inner.build_request(*arguments, **options)

    def _transport_for_url(self, url: Any) -> Any:
        """The SDK calls this to get round `send`, which it does for X.509 workload identity."""
        raise self.supervision.for_sdk(ConfigError("client: X.509 workload identity cannot be supervised"))

    def _asked(self, request: Any) -> Asked | None:
        """Return None for a request that has no history in it."""
        found = self.supervision.find_route(request.url.path) if request.method == "POST" else None
        if found is None or self.inner.is_closed:
            return None
        if request.headers.get("authorization", "").startswith("AWS4-"):
            fix = "use an API key or a bearer token"
            error = ConfigError(f"client: a request that is signed for AWS cannot be supervised; {fix}")
            raise self.supervision.for_sdk(error)
        return Asked(*found, request.headers, request.url.query.decode(), request.read())


class _SyncClient(_Client):
    def send(self, request: Any, *, stream: bool = False, **options: Any) -> Any:
        if (asked := self._asked(request)) is None:
            return self.inner.send(request, stream=stream, **options)
        caller = SyncCaller(self.inner, self.httpx, self.supervision, request, asked, options)
        response = respond(caller, self.httpx, request)
        if not stream:
            response.read()
        return response

    def close(self) -> None:
        self.supervision.close()
        self.supervision.tell_rest()
        self.inner.close()


class _AsyncClient(_Client):
    async def send(self, request: Any, *, stream: bool = False, **options: Any) -> Any:
        if (asked := self._asked(request)) is None:
            return await self.inner.send(request, stream=stream, **options)
        caller = AsyncCaller(self.inner, self.httpx, self.supervision, request, asked, options)
        response = await respond_async(caller, self.httpx, request)
        if not stream:
            await response.aread()
        return response

    async def aclose(self) -> None:
        await anyio.to_thread.run_sync(self.supervision.close)
        self.supervision.tell_rest()
        await self.inner.aclose()
