"""A Chat Completions client, and its load of paced streams."""

import asyncio
import json
import random
import time
from typing import Any, NamedTuple

import aiohttp
import msgspec

from benchmarks.gateway.processes import KEY, Server
from benchmarks.gateway.texts import prose, story

ROUTE = "/v1/chat/completions"

Json = dict[str, Any]

_SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}}
_TOOLS = [{"type": "function", "function": {"name": "read", "parameters": _SCHEMA}}]


class Timing(NamedTuple):
    first_token: float
    """Seconds from the request to its first text."""
    reads: list[float]
    """When each read arrived, from that one on."""


def connect(server: Server) -> aiohttp.ClientSession:
    headers = {"content-type": "application/json", "authorization": f"Bearer {KEY}"}
    connector, timeout = aiohttp.TCPConnector(limit=0), aiohttp.ClientTimeout(total=300)
    return aiohttp.ClientSession(
        server.url, connector=connector, headers=headers, timeout=timeout, raise_for_status=True
    )


def opening(tag: str, system_chars: int = 1000) -> list[Json]:
    system, prompt = prose("system", system_chars), f"{prose(tag, 200)} <{tag}>"
    return [{"role": "system", "content": system}, {"role": "user", "content": prompt}]


def request_body(messages: list[Json] | msgspec.Raw) -> bytes:
    return msgspec.json.encode({"model": "bench", "stream": True, "messages": messages, "tools": _TOOLS})


def _deltas(stream: bytes) -> list[Json]:
    lines = stream.rpartition(b"\n\n")[0].splitlines()
    chunks = (json.loads(line[6:]) for line in lines if line.startswith(b"data: {"))
    return [choice["delta"] for chunk in chunks for choice in chunk.get("choices", ())]


def text_of(stream: bytes) -> str:
    """The text of the whole events in `stream`."""
    return "".join(delta.get("content") or "" for delta in _deltas(stream))


def reply_of(stream: bytes) -> Json:
    """The assistant's message, which has one call."""
    (call,) = (call for delta in _deltas(stream) for call in delta.get("tool_calls", ()))
    return {"role": "assistant", "content": text_of(stream), "tool_calls": [call]}


async def warm_up(server: Server) -> None:
    """Send one request, so that whatever is imported on first use is not counted."""
    async with connect(server) as session, session.post(ROUTE, data=request_body(opening("turn 0"))) as got:
        await got.read()


async def paced_streams(server: Server, count: int, arrival_seconds: float) -> list[Timing]:
    """Each stream arrives at a random moment, on a new connection. Its text must come through whole."""

    async def ask(body: bytes, delay: float) -> tuple[Timing, bytes]:
        await asyncio.sleep(delay)
        began, stream = time.perf_counter(), b""
        reads: list[float] = []
        async with session.post(ROUTE, data=body) as response:
            async for data in response.content.iter_any():
                now, stream = time.perf_counter(), stream + data
                if reads or text_of(stream):
                    reads.append(now)
        assert reads, f"a stream had no text: {stream[-500:]!r}"
        return Timing(reads[0] - began, reads), stream

    rng, bodies = random.Random(0), [request_body(opening(f"story {number}")) for number in range(count)]
    async with connect(server) as session:
        answers = await asyncio.gather(*(ask(body, rng.uniform(0, arrival_seconds)) for body in bodies))
    for number, (_, stream) in enumerate(answers):
        assert text_of(stream) == story(number), f"stream {number} was changed"
    return [timing for timing, _ in answers]
