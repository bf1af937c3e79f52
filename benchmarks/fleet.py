"""What does one full worker cost, in itself, in PostgreSQL and in Temporal?

Run from the project's root, on Linux: sh scripts/with_programs.sh python -m benchmarks.fleet
"""

import os
import random
import statistics
import subprocess
import sys
import time
from collections.abc import AsyncIterator
from pathlib import Path

import anyio
from temporalio.client import Client

from benchmarks.long_runs import WINDOW_TOKENS, Model, prose, read_file, working_reply
from supervisor import Agent, Message, Supervisor
from supervisor.providers import Chunk
from supervisor.temporal import Fleet, FleetRun
from tests.fleet import postgres, temporal

RUNS = 1000
TURN_SECONDS = 10
SECONDS = 60
_TOTALS = """SELECT (SELECT count(*) FROM loop_supervisor.events WHERE type = 'turn_committed'),
    (SELECT count(*) FROM loop_supervisor.events), (SELECT sum(serial) FROM loop_supervisor.writers),
    pg_database_size(current_database()), pg_current_wal_lsn() - '0/0'"""


class Paced(Model):
    async def _chunks(self, message: Message) -> AsyncIterator[Chunk]:
        await anyio.sleep(random.uniform(0, 2 * TURN_SECONDS))
        async for chunk in super()._chunks(message):
            yield chunk


async def work(journal: str, address: str) -> None:
    async with Supervisor(journal=journal) as sup:
        sup.register_provider("model", Paced(working_reply, context_window=WINDOW_TOKENS))
        agent = Agent("a", provider="model", tools=[read_file], interactive=True)
        await Fleet(sup, await Client.connect(address)).work(agent, max_runs=RUNS + 1)


class Meter:
    """The CPU that each party has used, with its children."""

    def __init__(self, worker: int, database: str) -> None:
        [(backend,)] = postgres.sql(database, "SELECT min(pid) FROM pg_stat_activity")
        stats = self._stats()
        [server] = (pid for pid, stat in stats.items() if stat[1] == os.getpid() and pid != worker)
        self._parties = {"worker": worker, "PostgreSQL": stats[backend][1], "Temporal": server}
        self._before = self._used()

    def report(self, what: str, units: float) -> None:
        before, self._before = self._before, self._used()
        each = [f"{name} {(self._before[name] - before[name]) / units * 1000:.3f}" for name in before]
        print(f"CPU, in ms, {what}: {', '.join(each)}")

    def resident_bytes(self) -> int:
        return self._stats()[self._parties["worker"]][21] * os.sysconf("SC_PAGE_SIZE")

    def reset(self) -> None:
        self._before = self._used()

    def _used(self) -> dict[str, float]:
        stats = self._stats()
        return {
            name: sum(sum(stat[11:15]) for pid, stat in stats.items() if root in (pid, stat[1]))
            / os.sysconf("SC_CLK_TCK")
            for name, root in self._parties.items()
        }

    @staticmethod
    def _stats() -> dict[int, list[int]]:
        found = {}
        for file in Path("/proc").glob("[0-9]*/stat"):
            try:
                found[int(file.parent.name)] = [0, *map(int, file.read_text().rpartition(")")[2].split()[1:])]
            except OSError:  # It has ended.
                continue
        return found


async def waiting_run(fleet: Fleet) -> FleetRun:
    run = await fleet.submit("a")
    async with run.subscribe("run_waiting") as events:
        await anext(events)
    return run


async def measure(journal: str, address: str, worker: int) -> None:
    async with Supervisor(journal=journal) as sup:
        fleet = Fleet(sup, await Client.connect(address))
        await waiting_run(fleet)
        meter = Meter(worker, journal)
        empty = meter.resident_bytes()
        async with fleet.subscribe("run_waiting") as events:
            runs = [await fleet.submit("a") for _ in range(RUNS)]
            for _ in runs:
                await anext(events)
        meter.report("to start a run", RUNS)

        await anyio.sleep(SECONDS)
        meter.report("for each second that a run waits", RUNS * SECONDS)
        each = (meter.resident_bytes() - empty) / RUNS
        print(f"Worker's memory: {empty / 1e6:.0f} MB, and {each / 1000:.0f} kB for each run that waits")

        async with anyio.create_task_group() as tasks:
            for run in runs:
                tasks.start_soon(run.send, prose(20))
        await anyio.sleep(2 * TURN_SECONDS)
        [before], _ = postgres.sql(journal, _TOTALS), meter.reset()
        await anyio.sleep(SECONDS)
        [after] = postgres.sql(journal, _TOTALS)
        turns, count, writes, size, log = (float(new - old) for old, new in zip(before, after, strict=True))
        meter.report(f"for each turn, at {turns / SECONDS:.0f} a second", turns)
        print(f"A turn: {count / turns:.1f} events, {writes / turns:.1f} transactions", end=", ")
        print(f"{size / turns / 1000:.1f} kB stored, {log / turns / 1000:.1f} kB of write-ahead log")

        waits = []
        for run in runs[:30]:
            await anyio.sleep(random.random() / 4)
            started = time.monotonic()
            await run.pause()
            waits.append((time.monotonic() - started) * 1000)
        print(f"A pause is durable after {statistics.median(waits):.0f} ms, and at worst {max(waits):.0f}")

        async with fleet.subscribe() as events:
            started = time.process_time()
            for _ in range(5000):
                await anext(events)
        print(f"A subscriber's CPU for an event: {(time.process_time() - started) / 5000 * 1e6:.0f} µs")


def main() -> None:
    with postgres.running() as database, temporal.running() as address:
        worker = subprocess.Popen([sys.executable, "-m", "benchmarks.fleet", database.url, address])
        try:
            anyio.run(measure, database.url, address, worker.pid)
        finally:
            worker.kill()
            worker.wait()


if __name__ == "__main__":
    anyio.run(work, *sys.argv[1:]) if sys.argv[1:] else main()
