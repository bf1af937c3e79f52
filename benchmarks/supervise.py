"""What `supervise` adds to an SDK's CPU for each streamed chunk and each request, and to a program's start.

    python -m benchmarks.supervise [--rounds 7]

The server is another process. CPU is that of this whole process, with all its threads.
"""

import argparse
import asyncio
import itertools
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import anthropic
import openai

from benchmarks.gateway.texts import prose
from supervisor.integrations import supervise
from tests.servers import Raw, Reply, serve

SHORT = 20
LONG = {"paced": 220, "unpaced": 3020, "one-piece": 3020}
"""Chunks in a reply, each of four characters, by the way in which they are sent."""
PACE_SECONDS = 0.01
_PROGRAM = """
import sys, openai
client = openai.OpenAI(base_url=sys.argv[1], api_key="none")
if sys.argv[2] == "supervised":
    from supervisor.integrations import supervise
    client = supervise(client)
client.chat.completions.create(model="20 unpaced", messages=[{"role": "user", "content": "Go on."}])
"""
_requests = itertools.count()


async def run_server() -> None:
    """A request's model says how many chunks to send, and how."""

    def answer(request: Any) -> Reply | Raw:
        server.requests.clear()
        chunks, way = request.body["model"].split()
        reply = Reply(prose("a reply", 4 * int(chunks)), delay=PACE_SECONDS if way == "paced" else 0)
        return Raw(200, b"".join(reply.events(request.api))) if way == "one-piece" else reply

    async with serve(answer) as server:
        print(server.url, flush=True)
        await asyncio.to_thread(sys.stdin.read)


@contextmanager
def server() -> Iterator[str]:
    command = [sys.executable, "-m", "benchmarks.supervise", "--serve"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout
        yield process.stdout.readline().strip()


def create(client: Any, api: str, model: str) -> Any:
    messages = [{"role": "user", "content": f"Tell me story {next(_requests)}."}]
    if api == "Chat Completions":
        return client.chat.completions.create(model=model, messages=messages, stream=True)
    if api == "Responses":
        return client.responses.create(model=model, input=messages, stream=True)
    return client.messages.create(model=model, messages=messages, max_tokens=9999, stream=True)


@contextmanager
def reader(
    url: str, api: str, style: str, supervised: bool, runner: asyncio.Runner
) -> Iterator[Callable[[str], float]]:
    """Give a function from a model to the CPU that its reply takes to read."""
    sdk, name = (anthropic, "Anthropic") if api == "Messages" else (openai, "OpenAI")
    base_url = url if sdk is anthropic else f"{url}/v1"
    client = getattr(sdk, name if style == "sync" else f"Async{name}")(base_url=base_url, api_key="none")
    client = supervise(client) if supervised else client

    async def count_async(model: str) -> int:
        return len([None async for _ in await create(client, api, model)])

    def read(model: str) -> float:
        began = time.process_time()
        if style == "sync":
            count = len([None for _ in create(client, api, model)])
        else:
            count = runner.run(count_async(model))
        assert count >= int(model.split()[0])
        return time.process_time() - began

    read(f"{SHORT} unpaced")
    yield read
    closing = client.close()
    if style == "async":
        runner.run(closing)


def streams(url: str, rounds: int) -> None:
    print("| API | Client | Chunks | The SDK, for each chunk | Supervised | Added | Added to each request |")
    print("|---|---|---|--:|--:|--:|--:|")
    cases = itertools.product(("Chat Completions", "Responses", "Messages"), ("sync", "async"))
    for api, style in cases:
        with asyncio.Runner() as runner, ExitStack() as stack:
            readers = [stack.enter_context(reader(url, api, style, ours, runner)) for ours in (False, True)]
            for way, chunks in LONG.items():
                rows = []
                for _ in range(rounds):
                    long, short = ([read(f"{size} {way}") for read in readers] for size in (chunks, SHORT))
                    plain, ours = ((a - b) / (chunks - SHORT) for a, b in zip(long, short, strict=True))
                    rows.append((plain, ours, ours / plain - 1, short[1] - short[0] - SHORT * (ours - plain)))
                plain, ours, added, fixed = map(statistics.median, zip(*rows, strict=True))
                costs = f"{plain * 1e6:.0f} µs | {ours * 1e6:.0f} µs | {added:.0%} | {fixed * 1e3:.1f} ms"
                print(f"| {api} | {style} | {way} | {costs} |", flush=True)


def start(url: str, rounds: int) -> None:
    """Time a whole program that makes one request, from its start to its exit."""

    def seconds(kind: str) -> float:
        began = time.perf_counter()
        subprocess.run([sys.executable, "-c", _PROGRAM, f"{url}/v1", kind], check=True)
        return time.perf_counter() - began

    pairs = [(seconds("plain"), seconds("supervised")) for _ in range(2 * rounds)]
    plain, added = (statistics.median(each) for each in ([a for a, _ in pairs], [b - a for a, b in pairs]))
    print(f"\nA program of one request takes {plain * 1e3:.0f} ms, and {added * 1e3:.0f} ms more supervised.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.serve:
        asyncio.run(run_server())
        return
    with server() as url:
        streams(url, given.rounds)
        start(url, given.rounds)


if __name__ == "__main__":
    main()
