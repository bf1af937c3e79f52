"""The bytes in the journal once the gateway has stopped, and the memory that images take."""

import base64
import random
import struct
import zlib

from benchmarks.gateway.agent import Agent
from benchmarks.gateway.clients import Json, connect
from benchmarks.gateway.processes import Bench
from benchmarks.gateway.targets import at_most

TURNS = 200
CONVERSATIONS = 100
PROMPT_CHARS = 60_000
KEPT_SCREENSHOTS = 3
_SETTLING_TURNS = 10
_SIDE = 577
"""A square of noise with this many pixels on a side is a PNG of 1 MB."""


async def sent_twice(bench: Bench) -> None:
    async def stored(named: bool, times: int) -> int:
        agent, journal = Agent(named=named), f"{named}-{times}"
        with bench.gateway(journal) as server:
            async with connect(server) as session:
                for _ in range(TURNS):
                    streams = [await agent.send(session, agent.body()) for _ in range(times)]
                    agent.take(streams[-1])
        return bench.stored_bytes(journal)

    for name, named in (("named", True), ("unnamed", False)):
        once, twice = await stored(named, 1), await stored(named, 2)
        print(
            f"{TURNS} turns, {name}: {once / 1e6:.2f} MB when sent once, and {twice / 1e6:.2f} MB when twice."
        )
        at_most(f"Bytes stored when each history is sent twice, over once, {name}", twice / once, 2.5)


async def shared_prompt(bench: Bench) -> None:
    with bench.gateway() as server:
        async with connect(server) as session:
            for number in range(CONVERSATIONS):
                await Agent(first_turn=number, system_chars=PROMPT_CHARS).go_on(session)
    name = (
        f"Megabytes stored for {CONVERSATIONS} conversations with one {PROMPT_CHARS // 1000} kB system prompt"
    )
    at_most(name, bench.stored_bytes() / 1e6, 1)


async def screenshots(bench: Bench) -> None:
    agent, sent, memory = Agent(), 0, []
    shown: list[Json] = []
    with bench.gateway() as server:
        async with connect(server) as session:
            await agent.go_on(session)
            for number in range(TURNS):
                png = _png(number)
                sent += len(png)
                url = f"data:image/png;base64,{base64.b64encode(png).decode()}"
                shown.append({"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}}]})
                agent.messages.append(shown[-1])
                if len(shown) > KEPT_SCREENSHOTS:
                    shown.pop(0)["content"] = [{"type": "text", "text": "An old screenshot was removed."}]
                await agent.go_on(session)
                memory.append(server.megabytes())
    stored, settled = bench.stored_bytes(), memory[_SETTLING_TURNS - 1]
    print(
        f"{TURNS} screenshots, of {sent / 1e6:.0f} MB in all, in {len(agent.runs)} run(s). The journal has "
        f"{stored / 1e6:.0f} MB. The process has {settled:.0f} MB after {_SETTLING_TURNS}, "
        f"and {memory[-1]:.0f} MB at the end."
    )
    if stored < sent:
        print("NOT MET: the journal is too small to hold every screenshot.")
    at_most("Bytes stored, over those of the screenshots", stored / sent, 1.5)  # Base64 adds a third.
    at_most("Megabytes that the process grew by", memory[-1] - settled, 50)


def _png(seed: int) -> bytes:
    def chunk(kind: bytes, data: bytes) -> bytes:
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    rng = random.Random(seed)
    rows = b"".join(b"\0" + rng.randbytes(3 * _SIDE) for _ in range(_SIDE))
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", _SIDE, _SIDE, 8, 2, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(rows, 0)) + chunk(b"IEND", b"")
