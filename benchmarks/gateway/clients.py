"""The two loads: many paced streams, and one long conversation."""

import asyncio
import json
import random
import statistics
import time
from dataclasses import dataclass
from typing import Any

import aiohttp
import msgspec

from benchmarks.gateway.processes import KEY, Server
from benchmarks.gateway.texts import CHUNKS, prose, story

STREAMS = 100
ARRIVAL_SECONDS = 4.0
"""Shorter than a stream, so that all are open at once."""
RESULT_CHARS = 500

Json = dict[str, Any]

_SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}}
_TOOLS = [{"type": "function", "function": {"name": "read", "parameters": _SCHEMA}}]


@dataclass(frozen=True)
class Streamed:
    cpu_per_chunk: float
    first_token: float
    """The median. Both are in seconds."""


def _session(server: Server) -> aiohttp.ClientSession:
    headers = {"content-type": "application/json", "authorization": f"Bearer {KEY}"}
    connector, timeout = aiohttp.TCPConnector(limit=0), aiohttp.ClientTimeout(total=180)
    return aiohttp.ClientSession(
        server.url, connector=connector, headers=headers, timeout=timeout, raise_for_status=True
    )


def _opening(tag: str) -> list[Json]:
    prompt = f"{prose(tag, 200)} <{tag}>"
    return [{"role": "system", "content": prose("system", 1000)}, {"role": "user", "content": prompt}]


def _body(messages: list[Json]) -> bytes:
    return msgspec.json.encode({"model": "bench", "stream": True, "messages": messages, "tools": _TOOLS})


def _deltas(stream: bytes) -> list[Json]:
    chunks = (json.loads(line[6:]) for line in stream.splitlines() if line.startswith(b"data: {"))
    return [choice["delta"] for chunk in chunks for choice in chunk["choices"]]


def _text(stream: bytes) -> str:
    return "".join(delta.get("content") or "" for delta in _deltas(stream))


async def _ask(session: aiohttp.ClientSession, body: bytes, delay: float = 0.0) -> tuple[float, bytes]:
    """The time to the first text, and the whole response."""
    await asyncio.sleep(delay)
    began, first, stream = time.perf_counter(), 0.0, b""
    async with session.post("/v1/chat/completions", data=body) as response:
        async for data in response.content.iter_any():
            now, stream = time.perf_counter(), stream + data
            if not first and _text(stream.rpartition(b"\n\n")[0]):
                first = now - began
    return first, stream


async def paced_streams(server: Server) -> Streamed:
    """Each stream arrives at a random moment, on a new connection. Its text must come through whole."""
    async with _session(server) as session:
        await _ask(session, _body(_opening("turn 0")))  # Whatever is imported on first use is not counted.
    rng, bodies = random.Random(0), [_body(_opening(f"story {number}")) for number in range(STREAMS)]
    async with _session(server) as session:
        before = server.cpu_seconds()
        asked = [_ask(session, body, rng.uniform(0, ARRIVAL_SECONDS)) for body in bodies]
        answers = await asyncio.gather(*asked)
        used = server.cpu_seconds() - before
    for number, (_, stream) in enumerate(answers):
        assert _text(stream) == story(number), f"stream {number} was changed"
    return Streamed(used / (STREAMS * CHUNKS), statistics.median(first for first, _ in answers))


class Conversation:
    """An agent that reads a new file in each turn."""

    def __init__(self) -> None:
        self.messages = _opening("turn 1")
        self.turns = 0
        self.request_bytes = 0
        self.runs: set[str] = set()

    async def go_on(self, server: Server, turns: int) -> list[float]:
        """Return the server's CPU seconds for each request."""
        costs = []
        async with _session(server) as session:
            for _ in range(turns):
                body, before = _body(self.messages), server.cpu_seconds()
                async with session.post("/v1/chat/completions", data=body) as response:
                    stream = await response.read()
                costs.append(server.cpu_seconds() - before)
                self.runs.add(response.headers["x-supervisor-run"])
                self.request_bytes, self.turns = len(body), self.turns + 1
                (call,) = (call for delta in _deltas(stream) for call in delta.get("tool_calls", ()))
                result = f"{prose(f'result {self.turns}', RESULT_CHARS)} <turn {self.turns + 1}>"
                self.messages += [
                    {"role": "assistant", "content": _text(stream), "tool_calls": [call]},
                    {"role": "tool", "tool_call_id": call["id"], "content": result},
                ]
        assert len(self.runs) == 1, "the gateway lost track of the conversation"
        return costs
