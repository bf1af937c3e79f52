"""What do waiting agents, a long run and one supervised turn cost?

Run it from the project's root, on Linux:

    python -m benchmarks.long_runs [waiting | long | many] [on | off]
    python -m benchmarks.long_runs compare [REVISION]

`on` and `off` say whether there is a journal. `compare` runs this file against both the working tree's
package and that of a git revision, by default the released one, and prints the ratios.
"""

import gc
import io
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
import zipfile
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
RELEASED = "17a68c3056d611d52068ffd0ed4076e7168890a5"
COMPARED_AGENTS = 3000
ROUNDS = 60
ROUND_TURNS = 50
WARM_UP_ROUNDS = 4
ROOT = Path(__file__).resolve().parent.parent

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


async def waiting_bytes(journal: str | None, agents: int) -> float:
    """The resident memory of one agent that has had a turn and waits for a message."""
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
        for _ in range(agents // 100):
            async with anyio.create_task_group() as tasks:
                for _ in range(100):
                    tasks.start_soon(one)
        gc.collect()
        return (resident_bytes() - before) / agents


async def waiting(journal: str | None) -> None:
    each = await waiting_bytes(journal, AGENTS)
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


async def read_project(journal: str | None, reply: Callable[[int], Message]) -> dict[str, int]:
    """Supervise one run to its end, with a subscriber, and return how many events of each type it had."""
    async with Supervisor(journal=journal, stop=Turns(2 * TURNS)) as sup:
        sup.register_provider("model", Model(reply, context_window=WINDOW_TOKENS))
        run = await sup.launch(Agent("a", provider="model", tools=[read_file]), "Read the whole project.")
        counts = dict.fromkeys(["turn_committed", "tool_finished", "history_compacted", "loop_detected"], 0)
        async with run.subscribe(counts) as events:
            async for event in events:
                counts[event.type] += 1
        assert (await run.result()).status == "completed"
    return counts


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
    counts = await read_project(journal, reply)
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


async def memory_worker(journal: str | None) -> None:
    print(await waiting_bytes(journal, COMPARED_AGENTS))


async def cpu_worker(journal: str | None) -> None:
    """Take one round of a long run for each line of input, and print the CPU seconds of a turn in it."""
    fakes, started = await fakes_seconds(), 0.0

    def reply(turn: int) -> Message:
        nonlocal started
        if turn % ROUND_TURNS == 0:
            if turn:
                print((time.process_time() - started) / ROUND_TURNS - fakes, flush=True)
            if not sys.stdin.readline():
                return Message("assistant", "All is read.")
            started = time.process_time()
        return working_reply(turn)

    await read_project(journal, reply)


class Worker(subprocess.Popen[str]):
    """A process that runs one part of this file, with the package that is in `checkout`."""

    def __init__(self, checkout: Path, part: str) -> None:
        super().__init__(
            [sys.executable, "-P", __file__, part],
            env=os.environ | {"PYTHONPATH": str(checkout)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self._checkout = checkout

    def figure(self) -> float:
        assert self.stdout
        if not (line := self.stdout.readline()):
            sys.exit(f"error: the benchmark failed with the package in {self._checkout}")
        return float(line)

    def play_round(self) -> float:
        print(file=self.stdin, flush=True)
        return self.figure()


def extract_package(revision: str, folder: Path) -> None:
    command = ["git", "archive", "--format=zip", revision, "supervisor"]
    archive = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE)
    if archive.returncode:
        sys.exit(f"error: git cannot extract `supervisor` from the revision {revision!r}")
    with zipfile.ZipFile(io.BytesIO(archive.stdout)) as files:
        files.extractall(folder)


def compare(revision: str = RELEASED) -> None:
    """The two packages take turns in short rounds, so that a change in the machine's pace affects both."""
    with tempfile.TemporaryDirectory() as folder:
        other = Path(folder)
        extract_package(revision, other)
        with Worker(ROOT, "cpu-worker") as ours, Worker(other, "cpu-worker") as theirs:
            rounds = [(ours.play_round(), theirs.play_round()) for _ in range(WARM_UP_ROUNDS + ROUNDS)]
        here, there = (1000 * statistics.mean(side) for side in zip(*rounds[WARM_UP_ROUNDS:], strict=True))
        print(f"CPU a turn: {here:.2f} ms here, {there:.2f} ms at {revision[:12]}: {here / there:.2f}")
        with Worker(ROOT, "memory-worker") as ours, Worker(other, "memory-worker") as theirs:
            here, there = ours.figure() / 1000, theirs.figure() / 1000
        print(f"A waiting agent: {here:.1f} kB here, {there:.1f} kB at {revision[:12]}: {here / there:.2f}")


PARTS = {
    "waiting": waiting,
    "long": long_run,
    "many": many_runs,
    "cpu-worker": cpu_worker,
    "memory-worker": memory_worker,
}


def measure(part: str, journal: str = "on") -> None:
    with tempfile.TemporaryDirectory() as folder:
        anyio.run(PARTS[part], f"{folder}/runs.db" if journal == "on" else None)


def main() -> None:
    match sys.argv[1:]:
        case []:  # A process for each, since freed memory stays resident.
            for arguments in (["waiting", "off"], ["waiting", "on"], ["long"], ["many"]):
                subprocess.run([sys.executable, "-m", "benchmarks.long_runs", *arguments], check=True)
        case ["compare", *revision] if len(revision) <= 1:
            compare(*revision)
        case [part, *journal] if part in PARTS and journal in ([], ["on"], ["off"]):
            measure(part, *journal)
        case _:
            sys.exit(__doc__)


if __name__ == "__main__":
    main()
