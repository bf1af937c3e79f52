"""The HTTP client that a supervised SDK client is given. It is mixed into its own library's client class."""

import inspect
from collections.abc import AsyncIterator, Iterator
from functools import cache
from types import AsyncGeneratorType, ModuleType
from typing import Any, cast

import anyio
import anyio.to_thread

from supervisor._gateway.exchange import Response
from supervisor.errors import ConfigError
from supervisor.integrations._sdk.callers import AsyncCaller, SyncCaller
from supervisor.integrations._sdk.handover import Asked
from supervisor.integrations._sdk.supervision import Supervision


def wrap(inner: Any, httpx: ModuleType, supervision: Supervision) -> Any:
    """Return a client of the same library as `inner`, which is `httpx2` or `httpx`."""
    if isinstance(inner, httpx.AsyncClient):
        return _mixed(_AsyncClient, httpx.AsyncClient)(inner, httpx, supervision)
    return _mixed(_SyncClient, httpx.Client)(inner, httpx, supervision)


def unwrap(client: Any) -> Any:
    return client.inner if isinstance(client, _Client) else client


@cache
def _mixed(ours: type, theirs: type) -> type:
    return type(f"Supervised{theirs.__name__}", (ours, theirs), {})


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
        body = _mixed(_SyncBody, self.httpx.SyncByteStream)(caller)
        response = caller.response(head := next(body.steps), body)
        if not _is_stream(head):
            body.close()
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
        body = _mixed(_AsyncBody, self.httpx.AsyncByteStream)(caller)
        response = caller.response(head := await anext(body.steps), body)
        if not _is_stream(head):
            await body.aclose()
        if not stream:
            await response.aread()
        return response

    async def aclose(self) -> None:
        await anyio.to_thread.run_sync(self.supervision.close)
        self.supervision.tell_rest()
        await self.inner.aclose()


class _SyncBody:
    """A response's stream. Another thread may close it in the middle of a read."""

    def __init__(self, caller: SyncCaller) -> None:
        self._caller, self.steps = caller, caller.steps()

    def __iter__(self) -> Iterator[bytes]:
        return self.steps

    def close(self) -> None:
        self._caller.leave()
        if inspect.getgeneratorstate(self.steps) != inspect.GEN_RUNNING:
            self.steps.close()


class _AsyncBody:
    """A response's stream. Another task may close it in the middle of a read."""

    def __init__(self, caller: AsyncCaller) -> None:
        self._caller, self.steps = caller, caller.steps()

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self.steps

    async def aclose(self) -> None:
        await self._caller.leave()
        if not cast("AsyncGeneratorType[Any, None]", self.steps).ag_running:
            await self.steps.aclose()


def _is_stream(head: object) -> bool:
    return isinstance(head, Response) and head.body is None
