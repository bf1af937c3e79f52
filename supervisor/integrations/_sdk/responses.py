"""The response that the SDK gets, whose body is what a caller's steps yield."""

import time
from collections.abc import AsyncIterator, Iterator
from datetime import timedelta
from functools import cache
from types import AsyncGeneratorType, ModuleType
from typing import Any, cast

from supervisor._gateway.exchange import Response
from supervisor.integrations._sdk.callers import AsyncCaller, SyncCaller


@cache
def mixed(ours: type, theirs: type) -> type:
    """An SDK checks the classes of what it is given, and it may use either `httpx2` or `httpx`."""
    return type(f"Supervised{theirs.__name__}", (ours, theirs), {})


def respond(caller: SyncCaller, httpx: ModuleType, request: Any) -> Any:
    began, body = time.monotonic(), mixed(_SyncBody, httpx.SyncByteStream)(caller)
    if not _is_stream(head := next(body.steps)):
        body.close()
    return _response(head, body, httpx, request, began)


async def respond_async(caller: AsyncCaller, httpx: ModuleType, request: Any) -> Any:
    began, body = time.monotonic(), mixed(_AsyncBody, httpx.AsyncByteStream)(caller)
    if not _is_stream(head := await anext(body.steps)):
        await body.aclose()
    return _response(head, body, httpx, request, began)


def _is_stream(head: object) -> bool:
    return isinstance(head, Response) and head.body is None


def _response(head: Any, body: object, httpx: ModuleType, request: Any, began: float) -> Any:
    if not isinstance(head, Response):
        return head  # It is the server's own.
    if head.body is None:
        response = mixed(_Stream, httpx.Response)(
            head.status, headers=head.headers, request=request, stream=body
        )
    else:
        response = httpx.Response(head.status, headers=head.headers, request=request, content=head.body)
    response.elapsed = timedelta(seconds=time.monotonic() - began)
    return response


class _Stream:
    """Our bytes are never compressed, so each chunk is spared the library's decoding and regrouping."""

    def iter_bytes(self: Any, chunk_size: int | None = None) -> Any:
        return (
            iter(self.stream)
            if self._take_as_it_is(chunk_size)
            else cast(Any, super()).iter_bytes(chunk_size)
        )

    def aiter_bytes(self: Any, chunk_size: int | None = None) -> Any:
        if not self._take_as_it_is(chunk_size):
            return cast(Any, super()).aiter_bytes(chunk_size)
        # Given the generator itself, the SDK would close it while an event loop that is ending does too.
        return self.stream if isinstance(self.stream, _AsyncBody) else aiter(self.stream)

    def _take_as_it_is(self: Any, chunk_size: int | None) -> bool:
        if chunk_size or self.is_stream_consumed or self.is_closed:
            return False
        self.is_stream_consumed = True
        return True


class _SyncBody:
    """A response's stream. Another thread may close it in the middle of a read."""

    def __init__(self, caller: SyncCaller) -> None:
        self._caller, self.steps = caller, caller.steps()

    def __iter__(self) -> Iterator[bytes]:
        return self.steps

    def close(self) -> None:
        self._caller.leave()


class _AsyncBody:
    """A response's stream. Another task may close it in the middle of a read."""

    def __init__(self, caller: AsyncCaller) -> None:
        self._caller, self.steps = caller, caller.steps()

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self.steps

    async def __anext__(self) -> Any:
        return await anext(self.steps)

    async def aclose(self) -> None:
        await self._caller.leave()
        if cast("AsyncGeneratorType[Any, None]", self.steps).ag_await is None:
            await self.steps.aclose()
