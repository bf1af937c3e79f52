"""What do waiting agents, a long run and one supervised turn cost?

Run from the project's root, on Linux: python -m benchmarks.long_runs [waiting | long | many] [on | off]
The last word says whether there is a journal.
"""

import gc
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing, asynccontextmanager
from itertools import pairwise
from pathlib import Path

import anyio

from supervisor import Agent, Message, Supervisor, Text
from supervisor.messages import ToolCall, Usage
from supervisor.providers import Chunk, Delta, Done, Provider, Request
from supervisor.stop import Turns

AGENTS = 10_000
TURNS = 10_000
BLOCK = 1000
WINDOW_TOKENS = 128_000
CHUNK_CHARS = 4
RUNS_AT_ONCE = 20

_rng = random.Random(0)
_WORDS = ["".join(_rng.choices("etaoinshrdlucmfwyp", k=_rng.randint(2, 9))) for _ in range(5000)]
_ZIPF = [word for rank, word in enumerate(_WORDS, 1) for _ in range(max(1000 // rank, 1))]


def prose(words: int) -> str:
    return " ".join(_rng.choices(_ZIPF, k=words)).capitalize() + "."


_LINES = [prose(10) + (f" {_rng.randrange(1000)}" if at % 4 == 0 else "") for at in range(5000)]


async def read_file(path: str) -> str:
    """Read a file."""
    return "\n".join(_rng.choices(_LINES, k=32))


def working_reply(turn: int) -> Message:
    arguments = f'{{"path": "src/{"/".join(_rng.choices(_WORDS, k=3))}.py"}}'
    narration = f"{prose(16)} {prose(16)}"
    return Message("assistant", (Text(narration), ToolCall(f"call_{turn}", "read_file", arguments)))


class Model(Provider):
    """Streams `reply(turn)` without waiting, and keeps nothing."""

    def __init__(self, reply: Callable[[int], Message], **settings: int) -> None:
        super().__init__(**settings)
        self._reply = reply
        self._turn = 0

    @asynccontextmanager
    async def stream(self, request: Request) -> AsyncIterator[AsyncIterator[Chunk]]:
        self._turn += 1
        async with aclosing(self._chunks(self._reply(self._turn - 1))) as chunks:
            yield chunks

    async def _chunks(self, message: Message) -> AsyncIterator[Chunk]:
        texts = [("text", message.text), *(("arguments", call.arguments) for call in message.tool_calls)]
        for channel, text in texts:
            for at in range(0, len(text), CHUNK_CHARS):
                yield Delta(text[at : at + CHUNK_CHARS], channel)
        yield Done(message, "tool_calls" if message.tool_calls else "stop", Usage(1000, 60))


def resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


async def waiting(journal: str | None) -> None:
    agent = Agent("a", provider="model", tools=[read_file], interactive=True)
    async with Supervisor(journal=journal) as sup:
        sup.register_provider("model", Model(lambda _: Message("assistant", f"{prose(16)} {prose(16)}")))

        async def one() -> None:
            run = await sup.launch(agent, prose(20))
            async with run.subscribe("run_waiting") as events:
                await anext(events)
            assert (run.status, run.history[-1].role) == ("waiting", "assistant")

        await one()
        gc.collect()
        before = resident_bytes()
        for _ in range(AGENTS // 100):
            async with anyio.create_task_group() as tasks:
                for _ in range(100):
                    tasks.start_soon(one)
        gc.collect()
        each = (resident_bytes() - before) / AGENTS
        print(f"{AGENTS:,} waiting agents, journal {'on' if journal else 'off'}: {each / 1000:.1f} kB each")


async def fakes_seconds() -> float:
    """The CPU that the model and the tool take for a turn, with no supervisor."""
    model, started = Model(working_reply), time.process_time()
    for _ in range(BLOCK):
        async with model.stream(Request(())) as chunks:
            async for _ in chunks:
                pass
        await read_file("")
    return (time.process_time() - started) / BLOCK


async def long_run(journal: str | None) -> None:
    marks: list[tuple[float, int, float]] = []
    yardstick = 0.0

    def reply(turn: int) -> Message:
        # The same work is timed throughout, to tell the machine's changes of pace from the run's.
        nonlocal yardstick
        started = time.thread_time()
        message = working_reply(turn)
        yardstick += time.thread_time() - started
        if turn % BLOCK == 0:
            marks.append((time.process_time(), resident_bytes(), yardstick))
        return message if turn < TURNS else Message("assistant", "All is read.")

    fakes = await fakes_seconds()
    async with Supervisor(journal=journal, stop=Turns(2 * TURNS)) as sup:
        sup.register_provider("model", Model(reply, context_window=WINDOW_TOKENS))
        run = await sup.launch(Agent("a", provider="model", tools=[read_file]), "Read the whole project.")
        counts = dict.fromkeys(["turn_committed", "tool_finished", "history_compacted", "loop_detected"], 0)
        async with run.subscribe(counts) as events:
            async for event in events:
                counts[event.type] += 1
        assert (await run.result()).status == "completed"

    cpu = [(after[0] - before[0]) / BLOCK - fakes for before, after in pairwise(marks)]
    pace = [(after[2] - before[2]) / BLOCK for before, after in pairwise(marks)]
    print(f"One run, journal {'on' if journal else 'off'}: {counts}")
    print("   turns  CPU a turn, ms  yardstick, ms  memory, MB")
    for at, seconds in enumerate(cpu):
        memory = marks[at + 1][1] / 1e6
        print(f"{(at + 1) * BLOCK:8,}  {seconds * 1000:14.2f}  {pace[at] * 1000:13.3f}  {memory:10.1f}")
    print(f"Last {BLOCK:,} turns over the second {BLOCK:,}: CPU {cpu[-1] / cpu[1]:.2f}", end=", ")
    print(f"yardstick {pace[-1] / pace[1]:.2f}, memory {marks[-1][1] / marks[2][1]:.2f}")
    print(f"Supervision: {statistics.mean(cpu) * 1000:.2f} ms of CPU a turn", end=", ")
    print(f"after {fakes * 1000:.2f} ms for the model and the tool")


async def many_runs(journal: str | None) -> None:
    """The same turns, in runs that share their commits."""
    turns, fakes = 2 * BLOCK, await fakes_seconds()
    agent = Agent("a", provider="model", tools=[read_file], stop=Turns(turns // RUNS_AT_ONCE))
    async with Supervisor(journal=journal) as sup:
        sup.register_provider("model", Model(working_reply, context_window=WINDOW_TOKENS))
        started = time.process_time()
        runs = [await sup.launch(agent, "Read the whole project.") for _ in range(RUNS_AT_ONCE)]
        assert {(await run.result()).reason for run in runs} == {"max_turns"}
        each = (time.process_time() - started) / turns - fakes
    print(f"{RUNS_AT_ONCE} runs at once, journal {'on' if journal else 'off'}: {each * 1000:.2f} ms a turn")


def main(part: str | None = None, journal: str = "on") -> None:
    if part is None:  # A process for each, since freed memory stays resident.
        for arguments in (["waiting", "off"], ["waiting", "on"], ["long"], ["many"]):
            subprocess.run([sys.executable, "-m", "benchmarks.long_runs", *arguments], check=True)
        return
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/runs.db" if journal == "on" else None
        anyio.run({"waiting": waiting, "long": long_run, "many": many_runs}[part], path)


if __name__ == "__main__":
    main(*sys.argv[1:])
