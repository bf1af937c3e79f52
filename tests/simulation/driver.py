"""Plays one seed: a run, the person who meddles with it, and each supervisor that it lives under."""

import asyncio
import hashlib
import shutil
import tempfile
from contextlib import closing, suppress
from pathlib import Path
from unittest import mock

import anyio
from msgspec.structs import replace

from supervisor import JournalError, Supervisor, UsageError
from supervisor._journal.codec import decode_event
from supervisor._journal.records import whole_history
from supervisor._journal.sqlite import SqliteStore
from tests.runtime.kit import read
from tests.simulation.determinism import Loop, seeded
from tests.simulation.world import World, runs_known_to_the_log

_IN_MEMORY = "/dev/shm" if Path("/dev/shm").is_dir() else None
_PATIENCE_SECONDS = 20_000
_UNPAUSES = 2


class Simulation:
    """After `play`, `events` and `histories` hold each run's, from the journal if there is one."""

    def __init__(self, seed, world=World):
        self.seed = seed
        self.world = world(seed)
        self.plan = self.world.plan
        self.events, self.histories = {}, {}
        self.root = None
        self.lives = []
        """What the subscribers of each supervisor read: events, a slow reader's events, and live items."""
        self._acts = list(self.plan.acts)
        self._disk_full = False
        self._journal = None

    def play(self):
        world, write = self.world, SqliteStore.write

        def write_unless_full(store, batches):
            if self._disk_full:
                raise JournalError("the disk is full")
            return write(store, batches)

        with (
            seeded(self.seed),
            world.fragile_monitors(),
            runs_known_to_the_log(),
            mock.patch.object(SqliteStore, "write", write_unless_full),
            tempfile.TemporaryDirectory(dir=_IN_MEMORY) as folder,
        ):
            self._journal = Path(folder, "0.db") if self.plan.journal else None
            for world.life, interruption in enumerate([*self.plan.interruptions, None]):
                loop = Loop(lambda: world.rng.random() * self.plan.disk_seconds, world.stir)
                with closing(loop):
                    interrupted = loop.run_until_complete(self._live(interruption))
                assert not loop.errors, loop.errors
                if not (interrupted and self._journal):
                    break
            if self._journal:
                self._read_journal()
        return self

    def trace(self):
        """The log as text, less the wall clock's times."""
        log = self.world.log
        return [repr(e._replace(what=replace(e.what, time=0)) if e.kind == "event" else e) for e in log]

    def digest(self):
        return hashlib.sha256("\n".join(self.trace()).encode()).hexdigest()

    async def _live(self, interruption):
        """One supervisor, from start to end. Returns whether it was interrupted."""
        world, plan, self._disk_full = self.world, self.plan, False
        sup = Supervisor(journal=self._journal, shutdown_seconds=plan.shutdown_seconds)
        names = [f"p{at}" for at in range(len(plan.endpoints))]
        for at, (name, endpoint) in enumerate(zip(names, plan.endpoints, strict=True)):
            sup.register_provider(name, world.model(name, endpoint), fallbacks=names[at + 1 : at + 2])
        seen, lost_at, interrupted = [], None, False

        async with sup.subscribe() as events, sup.subscribe(buffer=2) as slow:
            listening = asyncio.create_task(self._listen(events, seen))
            async with sup:
                if not (runs := await self._start(sup)):
                    listening.cancel()
                    return False
                (run,) = runs
                items = asyncio.create_task(read(run.stream()))
                person = asyncio.create_task(self._meddle(run))
                if interrupted := await self._wait(run, person, interruption):
                    world.note(interruption)
                    self._disk_full = interruption == "disk full"
                if interrupted and interruption == "loss":
                    lost_at = self._lose_process()
                elif self._disk_full:
                    with anyio.move_on_after(5):
                        await run.result()
                person.cancel()
                with suppress(asyncio.CancelledError):
                    await person
            await listening
            self.lives.append((seen, [event async for event in slow], await items))

        assert asyncio.all_tasks() == {asyncio.current_task()}, "a task has leaked"
        if lost_at is not None:
            del world.log[lost_at:]
        if not self._journal:
            for event in seen:
                self.events.setdefault(event.run, []).append(event)
            self.histories = {each: sup.get_run(each).history for each in self.events}
        return interrupted

    async def _start(self, sup):
        if self.root:
            return await sup.resume(self.world.root())
        run = await sup.launch(self.world.root(), "Work.")
        self.root = run.id
        return [run]

    async def _listen(self, events, seen):
        async for event in events:
            seen.append(event)
            self.world.note("event", event)

    async def _wait(self, run, person, interruption):
        """Until the run ends, or else until the moment for the interruption."""
        waits = [asyncio.create_task(self._ended(run, person))]
        waits += [asyncio.create_task(self._moment_to_interrupt())] if interruption else []
        done, _ = await asyncio.wait(waits, timeout=_PATIENCE_SECONDS, return_when=asyncio.FIRST_COMPLETED)
        if not done:
            self.world.note("hang", run.status)
        for task in waits:
            task.cancel()
        await asyncio.wait(waits)
        return bool(done) and waits[0] not in done

    async def _moment_to_interrupt(self):
        await self.world.moment()

    async def _ended(self, run, person):
        await run.result()
        person.cancel()  # at once, or a last message could reopen the run

    def _lose_process(self):
        """Keep the disk and the log as they are now. What this supervisor goes on to do is thrown away."""
        old, self._journal = self._journal, self._journal.with_name(f"{self.world.life + 1}.db")
        for suffix in ("", "-wal"):
            shutil.copy(f"{old}{suffix}", f"{self._journal}{suffix}")
        return len(self.world.log)

    async def _meddle(self, run):
        world = self.world
        while self._acts:
            await world.moment()
            act, text = self._acts.pop(), f"Mind the {world.words(2)}."
            world.note(act)
            if act == "cancel":
                run.cancel()
            elif act == "pause":
                run.pause()
                await world.moment()
                await anyio.sleep(world.rng.choice([0, 20]))
                world.note("unpause")
                run.unpause()
            else:
                with suppress(UsageError, JournalError):
                    await (run.steer(text) if act == "steer" else run.send(text, background=act == "tick"))
                    world.note("delivered", text)
        await world.moment()
        run.finish()
        # From here on the run has to end by itself, unless it has paused for a person.
        while True:
            await anyio.sleep(30)
            if run.status == "paused":
                world.note(act := "unpause" if len(world.of("unpause")) < _UNPAUSES else "cancel")
                getattr(run, act)()

    def _read_journal(self):
        with closing(SqliteStore(self._journal, read_only=True)) as store:
            for run in reversed(store.runs()):
                self.events[run.id] = [decode_event(body) for body in store.events(run.id, 0, 10**6)]
                self.histories[run.id] = whole_history(store, run.id)
