"""What does the gateway cost, beside a proxy that only relays bytes, and beside LiteLLM's?

Run from the project's root, on Linux: python -m benchmarks.gateway [--litellm PROGRAM]

PROGRAM is the `litellm` command of another environment, in which `litellm[proxy]` is installed.
"""

import argparse
import asyncio
import os
import statistics
import tempfile
from dataclasses import dataclass
from pathlib import Path

from benchmarks.gateway import processes
from benchmarks.gateway.clients import STREAMS, Conversation, paced_streams

TURNS = 1000
SAMPLE = 20


@dataclass(frozen=True)
class Figures:
    chunk_us: float
    added_ms: float
    idle_mb: float
    start_seconds: float


def measure(name: str, started: processes.Started, direct: float) -> Figures:
    with started as server:
        idle = server.megabytes()
        streamed = asyncio.run(paced_streams(server))
    got = Figures(
        1e6 * streamed.cpu_per_chunk, 1e3 * (streamed.first_token - direct), idle, server.start_seconds
    )
    print(f"{name:16}{got.chunk_us:12.0f} µs{got.added_ms:16.1f} ms{idle:8.0f} MB{got.start_seconds:8.2f} s")
    return got


def compare(folder: Path, upstream: processes.Server, litellm: Path | None) -> None:
    direct = asyncio.run(paced_streams(upstream)).first_token
    print(f"{STREAMS} streams. With no proxy, the median first token takes {1e3 * direct:.1f} ms.\n")
    print(f"{'':16}{'CPU per chunk':>15}{'first token added':>19}{'idle':>11}{'start':>10}")
    ours = measure("supervisor serve", processes.gateway(folder, upstream.url), direct)
    bare = measure("bare, Starlette", processes.bare(folder, upstream.url, "starlette"), direct)
    barest = measure("bare, aiohttp", processes.bare(folder, upstream.url, "aiohttp"), direct)
    targets = [
        ("CPU over the bare Starlette proxy's", ours.chunk_us / bare.chunk_us, 2.0),
        ("CPU over the bare aiohttp proxy's", ours.chunk_us / barest.chunk_us, 2.0),
        ("Milliseconds added to the first token", ours.added_ms, 5.0),
        ("Megabytes when idle", ours.idle_mb, 100.0),
        ("Seconds to start", ours.start_seconds, 2.0),
    ]
    if litellm:
        peer = measure("LiteLLM", processes.litellm(folder, upstream.url, litellm), direct)
        targets.insert(2, ("CPU over LiteLLM's", ours.chunk_us / peer.chunk_us, 1 / 8))
    print()
    for name, value, limit in targets:
        print(f"{name}: {value:.3g}; at most {limit:g} is {'met' if value <= limit else 'NOT MET'}")


def converse(folder: Path, upstream: processes.Server) -> None:
    conversation = Conversation()
    with processes.gateway(folder, upstream.url) as server:
        costs = asyncio.run(conversation.go_on(server, TURNS + SAMPLE))
    with processes.gateway(folder, upstream.url) as server:
        restarted = asyncio.run(conversation.go_on(server, 1))
    print(f"\nThe gateway's CPU for a request, which grows to {conversation.request_bytes / 1e3:.0f} kB:")
    for name, sample in (
        (f"in the first {SAMPLE} turns", costs[:SAMPLE]),
        (f"after {TURNS} turns", costs[TURNS:]),
        ("the first after a restart", restarted),
    ):
        print(f"  {name}: {1e3 * statistics.median(sample):.1f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--litellm", type=Path, metavar="PROGRAM")
    parser.add_argument("--only", choices=("streams", "conversation"))
    arguments, load = parser.parse_args(), os.getloadavg()[0]
    with tempfile.TemporaryDirectory() as name, processes.upstream(folder := Path(name), STREAMS) as upstream:
        if arguments.only != "conversation":
            compare(folder, upstream, arguments.litellm)
        if arguments.only != "streams":
            converse(folder, upstream)
    print(f"\nLoad average: {load:.1f} before, {os.getloadavg()[0]:.1f} after, on {os.cpu_count()} cores.")


if __name__ == "__main__":
    main()
