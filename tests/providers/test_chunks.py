"""A response's chunks, however its bytes are framed, and the shortcut that spares the reader a wake-up."""

import asyncio
import gzip
import re
from contextlib import asynccontextmanager

import anyio
import pytest

from supervisor.providers import Delta, OpenAI
from tests.providers.asking import ask, request
from tests.servers import APIS, Reply, serve
from tests.wire.streams import delta, sse

pytestmark = pytest.mark.anyio
TEXT = "The dog is under the porch, and will not come out."
SLOW = Reply(TEXT, delay=0.005)


@asynccontextmanager
async def sending(*writes):
    """A provider whose server makes these writes, one at a time, and then hangs up."""

    async def answer(reader, writer):
        length = re.search(rb"(?i)content-length: (\d+)", await reader.readuntil(b"\r\n\r\n"))
        await reader.readexactly(int(length[1]))
        for data in writes:
            writer.write(data)
            await asyncio.sleep(0.01)
        writer.close()
        ended.set()

    ended = asyncio.Event()
    async with await asyncio.start_server(answer, "127.0.0.1", 0) as server:
        provider = OpenAI("m", base_url=f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}")
        try:
            with anyio.fail_after(30):
                yield provider
                await ended.wait()
        finally:
            await provider.aclose()


@pytest.mark.parametrize("api", APIS)
async def test_each_delta_goes_once_and_in_order_to_the_shortcut_or_to_the_reader(api):
    async with serve(SLOW) as server:
        provider = server.provider(api)
        for _ in range(2):
            seen = []
            async with provider.stream(request()) as chunks:
                chunks.shortcut = lambda chunk, seen=seen: not seen.append(chunk)
                async for chunk in chunks:
                    seen.append(chunk)
            *deltas, done = seen
            assert "".join(each.text for each in deltas) == done.message.text == TEXT
        assert [each.connection for each in server.requests] == [0, 0]


async def test_a_shortcut_can_wake_the_reader_or_raise_in_it():
    def fail(chunk):
        raise LookupError

    async with (
        serve(Reply(loop="again ", delay=0.005)) as server,
        server.provider("openai").stream(request()) as chunks,
    ):
        chunks.shortcut = lambda chunk: False
        with anyio.fail_after(30):
            while await anext(chunks) != Delta(""):
                pass
            chunks.shortcut = fail
            with pytest.raises(LookupError):
                [chunk async for chunk in chunks]


async def test_a_body_that_ends_with_its_connection_is_read_whole():
    pieces = [sse(delta(content=word)) for word in ("One ", "two")]
    finish = sse({"choices": [{"delta": {}, "finish_reason": "stop"}]})
    async with sending(b"HTTP/1.1 200 OK\r\nconnection: close\r\n\r\n", *pieces, finish) as provider:
        assert (await ask(provider)).message.text == "One two"


async def test_a_small_read_that_inflates_to_a_large_body_is_read_whole():
    text = "a" * 3_000_000
    body = gzip.compress(sse(delta(content=text)) + b"data: [DONE]\n\n")
    head = b"HTTP/1.1 200 OK\r\ncontent-encoding: gzip\r\ncontent-length: %d\r\n\r\n" % len(body)
    async with sending(head, body) as provider:
        assert (await ask(provider)).message.text == text
