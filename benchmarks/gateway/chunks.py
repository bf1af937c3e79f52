"""The CPU for each chunk of a paced stream, beside that of proxies that only relay bytes, and LiteLLM's."""

import statistics
from collections.abc import Callable
from itertools import count
from typing import NamedTuple

from benchmarks.gateway import processes
from benchmarks.gateway.clients import paced_streams, warm_up
from benchmarks.gateway.processes import Bench, Server, Started
from benchmarks.gateway.targets import at_most
from benchmarks.gateway.texts import CHUNKS, STORIES

ARRIVAL_SECONDS = 4.0
"""Shorter than a stream, so that all are open at once."""
ROUNDS = 3
"""The proxies take turns, so that a change in the machine's load falls on them all."""


class Figures(NamedTuple):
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


async def _medians(proxies: dict[str, Callable[[], Started]]) -> dict[str, Figures]:
    rounds: dict[str, list[Figures]] = {name: [] for name in proxies}
    for _ in range(ROUNDS):
        for name, start in proxies.items():
            with start() as server:
                rounds[name].append(await _measure(server))
    return {name: Figures(*map(statistics.median, zip(*got, strict=True))) for name, got in rounds.items()}


async def compare_proxies(bench: Bench) -> None:
    folder, base, journals = bench.folder, bench.upstream.url, count()
    proxies: dict[str, Callable[[], Started]] = {
        "supervisor serve": lambda: bench.gateway(f"round-{next(journals)}"),
        "bare aiohttp": lambda: processes.bare(folder, base, "aiohttp"),
        "bare Starlette": lambda: processes.bare(folder, base, "starlette"),
    }
    if program := bench.litellm:
        proxies["LiteLLM"] = lambda: processes.litellm(folder, base, program)
    direct = (await _measure(bench.upstream)).first_token_ms
    print(f"{STORIES} streams. With no proxy, the median first token takes {direct:.1f} ms.\n")
    figures = await _medians(proxies)
    print(f"{'':16}{'CPU per chunk':>15}{'first token added':>19}{'idle':>11}{'start':>10}")
    for name, (chunk, first_token, idle, start) in figures.items():
        print(f"{name:16}{chunk:12.0f} µs{first_token - direct:16.1f} ms{idle:8.0f} MB{start:8.2f} s")
    print()
    ours = figures["supervisor serve"]
    for name, limit in (("bare aiohttp", 1.5), ("bare Starlette", 2), ("LiteLLM", 1 / 8)):
        if name in figures:
            at_most(f"CPU per chunk, over that of {name}", ours.chunk_us / figures[name].chunk_us, limit)
    at_most("Milliseconds added to the first token", ours.first_token_ms - direct, 5)
    at_most("Megabytes when idle", ours.idle_mb, 100)
    at_most("Seconds to start", ours.start_seconds, 2)
