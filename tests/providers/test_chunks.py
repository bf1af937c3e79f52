"""A response's chunks, however its bytes are framed, and the shortcut that spares the reader a wake-up."""

import asyncio
import gzip
import random
import re
from contextlib import asynccontextmanager
from itertools import accumulate, pairwise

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
            await asyncio.sleep(0.002)
        writer.close()
        ended.set()

    ended = asyncio.Event()
    async with await asyncio.start_server(answer, "127.0.0.1", 0) as server:
        provider = OpenAI("m", base_url=f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}")
        try:
            with anyio.fail_after(60):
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
        with anyio.fail_after(60):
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


@pytest.mark.parametrize("seed", range(20))
async def test_a_chunked_body_is_read_whole_wherever_it_is_cut(seed):
    """Each event holds a comment that looks like a whole chunk, and a read may be just that."""
    rng, words, decoy = random.Random(seed), [f"{word} " for word in TEXT.split()], b"3\r\n:no\r\n"
    events = [b":" + decoy + sse(delta(content=word)) for word in words]
    frames = [b"%x\r\n%b\r\n" % (len(event), event) for event in (*events, sse("[DONE]"), b"")]
    body = b"".join(frames)
    cuts = {0, len(body), *rng.sample(range(len(body)), 3)}
    cuts |= {end for end in accumulate(map(len, frames)) if rng.random() < 0.9}
    cuts |= set(rng.choice(list(re.finditer(decoy, body))).span())
    head = b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n"
    async with sending(head, *(body[start:end] for start, end in pairwise(sorted(cuts)))) as provider:
        assert (await ask(provider)).message.text == "".join(words)


async def test_a_small_read_that_inflates_to_a_large_body_is_read_whole():
    text = "a" * 3_000_000
    body = gzip.compress(sse(delta(content=text)) + b"data: [DONE]\n\n")
    head = b"HTTP/1.1 200 OK\r\ncontent-encoding: gzip\r\ncontent-length: %d\r\n\r\n" % len(body)
    async with sending(head, body) as provider:
        assert (await ask(provider)).message.text == text
