"""The CPU for each chunk of a paced stream, beside that of proxies that only relay bytes, and LiteLLM's."""

import statistics
from dataclasses import dataclass

from benchmarks.gateway import processes
from benchmarks.gateway.clients import paced_streams, warm_up
from benchmarks.gateway.processes import Bench, Server, Started
from benchmarks.gateway.targets import at_most
from benchmarks.gateway.texts import CHUNKS, STORIES

ARRIVAL_SECONDS = 4.0
"""Shorter than a stream, so that all are open at once."""


@dataclass(frozen=True)
class Figures:
    chunk_us: float
    first_token_ms: float
    idle_mb: float
    start_seconds: float


async def _measure(server: Server) -> Figures:
    idle = server.megabytes()
    await warm_up(server)
    before = server.cpu_seconds()
    timings = await paced_streams(server, STORIES, ARRIVAL_SECONDS)
    return Figures(
        chunk_us=1e6 * (server.cpu_seconds() - before) / (STORIES * CHUNKS),
        first_token_ms=1e3 * statistics.median(timing.first_token for timing in timings),
        idle_mb=idle,
        start_seconds=server.start_seconds,
    )


async def compare_proxies(bench: Bench) -> None:
    async def row(name: str, started: Started) -> Figures:
        with started as server:
            got = await _measure(server)
        added = got.first_token_ms - direct
        print(
            f"{name:16}{got.chunk_us:12.0f} µs{added:16.1f} ms{got.idle_mb:8.0f} MB{got.start_seconds:8.2f} s"
        )
        return got

    folder, base = bench.folder, bench.upstream.url
    direct = (await _measure(bench.upstream)).first_token_ms
    print(f"{STORIES} streams. With no proxy, the median first token takes {direct:.1f} ms.\n")
    print(f"{'':16}{'CPU per chunk':>15}{'first token added':>19}{'idle':>11}{'start':>10}")
    ours = await row("supervisor serve", bench.gateway())
    barest = await row("bare, aiohttp", processes.bare(folder, base, "aiohttp"))
    bare = await row("bare, Starlette", processes.bare(folder, base, "starlette"))
    peer = await row("LiteLLM", processes.litellm(folder, base, bench.litellm)) if bench.litellm else None
    print()
    at_most("CPU over the bare aiohttp proxy's", ours.chunk_us / barest.chunk_us, 1.5)
    at_most("CPU over the bare Starlette proxy's", ours.chunk_us / bare.chunk_us, 2)
    if peer:
        at_most("CPU over LiteLLM's", ours.chunk_us / peer.chunk_us, 1 / 8)
    at_most("Milliseconds added to the first token", ours.first_token_ms - direct, 5)
    at_most("Megabytes when idle", ours.idle_mb, 100)
    at_most("Seconds to start", ours.start_seconds, 2)
