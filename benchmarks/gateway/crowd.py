"""Thousands of streams that are all open at once."""

import asyncio
import time
from contextlib import suppress

import aiohttp

from benchmarks.gateway.clients import ROUTE, connect, opening, request_body, text_of
from benchmarks.gateway.processes import Bench, allow_open_files
from benchmarks.gateway.targets import at_most
from benchmarks.gateway.texts import answer

STREAMS = 5000
_OPENING_AT_ONCE = 100
_PATIENCE_SECONDS = 120


async def hold_open(bench: Bench) -> None:
    """The upstream sends half of each answer, and the rest only once every client has had some text."""
    streams, gate = [b""] * STREAMS, asyncio.Semaphore(_OPENING_AT_ONCE)
    begun = [asyncio.Event() for _ in streams]

    async def ask(number: int) -> None:
        with suppress(aiohttp.ClientError, TimeoutError):
            async with gate:
                try:
                    response = await session.post(ROUTE, data=request_body(opening(f"held {number}")))
                    while not text_of(streams[number]) and (data := await response.content.readany()):
                        streams[number] += data
                finally:
                    begun[number].set()
            async with response:
                streams[number] += await response.content.read()

    with bench.gateway() as server:
        allow_open_files()  # Only now, so that the gateway must raise its own limit.
        idle, began = server.megabytes(), time.perf_counter()
        async with connect(server) as session, connect(bench.upstream) as upstream:
            asking = [asyncio.create_task(ask(number)) for number in range(STREAMS)]
            with suppress(TimeoutError):
                async with asyncio.timeout(_PATIENCE_SECONDS):
                    for event in begun:
                        await event.wait()
            held = sum(bool(stream) and not task.done() for stream, task in zip(streams, asking, strict=True))
            seconds, grown = time.perf_counter() - began, server.megabytes() - idle
            async with upstream.post(ROUTE, data=b"<release 0>"):
                await asyncio.gather(*asking)
    wrong = sum(
        text_of(stream) != answer(number) or not stream.endswith(b"data: [DONE]\n\n")
        for number, stream in enumerate(streams)
        if stream
    )
    print(f"{held} streams were open at once, after {seconds:.0f} s. The process grew by {grown:.0f} MB.")
    at_most(f"Streams of {STREAMS} that were not held open", STREAMS - held, 0)
    at_most("Streams that were mixed up or cut short", wrong, 0)
