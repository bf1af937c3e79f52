"""Threads, event loops, forks, memory and the end of a program."""

import asyncio
import gc
import sqlite3
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from supervisor import Halted, JournalError
from supervisor._journal import memory
from supervisor.integrations import supervise
from tests.gateway.kit import ANSWER
from tests.servers import Reply, serve_in_thread
from tests.supervise.kit import ASKED, READ, STORY, Awaited, Program, actions, new_client, text_of
from tests.supervise.test_connections import until

PROGRAM = Path(__file__).with_name("program.py")


def run(server, code, journal=""):
    command = [sys.executable, PROGRAM, code, f"{server.url}/v1", str(journal)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.splitlines()


def ours():
    return {thread for thread in threading.enumerate() if thread.name.startswith("supervisor")}


def stuck_or_not(request):
    """Each user gets its own number back, unless that is odd."""
    number = int(request.body["messages"][0]["content"])
    return READ if number % 2 else Reply(f"Number {number} is in the garden, by the shed.", delay=0.001)


async def outcome(client, number):
    try:
        return (await Program("openai", "stream").say(str(number)).work(client)).text
    except Halted:
        return "halt"


EXPECTED = ["halt" if n % 2 else f"Number {n} is in the garden, by the shed." for n in range(24)]


def test_threads_share_a_client_and_each_gets_its_own_events():
    threads_by_run = {}

    def note(event):
        threads_by_run.setdefault(event.run, set()).add(threading.current_thread())

    with (
        serve_in_thread(stuck_or_not) as server,
        supervise(new_client(server), on_event=note) as client,
        ThreadPoolExecutor(24) as pool,
    ):
        said = list(pool.map(lambda number: asyncio.run(outcome(Awaited(client), number)), range(24)))
    assert (said, len(server.requests)) == (EXPECTED, 12 + 12 * 6)
    assert [len(threads) for threads in threads_by_run.values()] == [1] * 24


@pytest.mark.anyio
async def test_tasks_share_a_client():
    with serve_in_thread(stuck_or_not) as server:
        async with supervise(new_client(server, sync=False)) as client:
            assert await asyncio.gather(*(outcome(client, number) for number in range(24))) == EXPECTED


def test_one_thread_may_read_two_streams_in_turn():
    with serve_in_thread(ANSWER) as server, supervise(new_client(server)) as client:
        streams = [client.chat.completions.create(**ASKED, stream=True) for _ in range(2)]
        first, second = zip(*zip(*streams, strict=True), strict=True)
    assert (text_of(first), text_of(second)) == (ANSWER, ANSWER)


def test_a_conversation_goes_on_across_event_loops():
    with serve_in_thread(READ) as server:
        client = supervise(new_client(server, sync=False, default_headers={"connection": "close"}))
        program = Program("openai").say("Where is the dog?")
        for _ in range(2):
            program.give(asyncio.run(program.ask(client)))
        with pytest.raises(Halted):
            asyncio.run(program.ask(client))
        asyncio.run(client.close())


def test_on_event_may_fail_or_use_the_client(caplog):
    heard = []

    def on_event(event):
        if event.type == "loop_detected":
            heard.append(client.chat.completions.create(**ASKED).choices[0].message.content)
            raise ValueError("a fault in reporting")

    with serve_in_thread(STORY, ANSWER) as server, supervise(new_client(server), on_event=on_event) as client:
        assert client.chat.completions.create(**ASKED).choices[0].message.content == ANSWER
    assert (heard, "a fault in reporting" in caplog.text) == ([ANSWER], True)


@pytest.mark.parametrize("end", ["close", "collect"])
def test_threads_run_only_from_the_first_request_until_the_client_is_gone(end):
    before = ours()
    with serve_in_thread(ANSWER) as server, new_client(server) as original:
        client = supervise(original)
        assert ours() <= before
        client.chat.completions.create(**ASKED)
        assert ours() - before
        if end == "close":
            client.close()
            assert original.is_closed()
        else:
            del client
            gc.collect()
        until(lambda: ours() <= before)


def test_a_program_exits_cleanly_with_a_stream_open_and_its_journal_whole(tmp_path):
    code = "ask()\nleft = ask(stream=True)\nnext(left)\nprint('aiohttp' in sys.modules)"
    with serve_in_thread(ANSWER, Reply(ANSWER).failing("stall", 4)) as server:
        assert run(server, code, tmp_path / "runs.db") == ["False"]
    assert [path.name for path in tmp_path.iterdir()] == ["runs.db"]
    with closing(sqlite3.connect(tmp_path / "runs.db")) as db:
        assert db.execute("SELECT DISTINCT status IN ('idle', 'waiting'), owner FROM runs").fetchall() == [
            (1, None)
        ]


FORK = """
import warnings
warnings.simplefilter("ignore")
if not os.fork():
    try:
        print(ask().choices[0].message.content)
    except Exception as error:
        print(error)
    sys.exit()
os.wait()
print(ask().choices[0].message.content)
"""


@pytest.mark.parametrize(("used", "journal"), [(False, True), (True, False), (True, True)])
def test_a_program_may_fork(used, journal, tmp_path):
    code = ("ask(extra_headers={'connection': 'close'})" if used else "") + FORK
    with serve_in_thread(ANSWER) as server:
        child, parent = run(server, code, tmp_path / "runs.db" if journal else "")
    assert parent == ANSWER
    assert child.startswith("journal: SQLite cannot be used across a fork" if used and journal else ANSWER)


def test_a_file_that_is_no_journal_is_refused_at_once(tmp_path):
    (path := tmp_path / "notes.txt").write_text("Feed the dog. " * 99)
    with (
        serve_in_thread(ANSWER) as server,
        new_client(server) as client,
        pytest.raises(JournalError, match="is not a journal"),
    ):
        supervise(client, journal=path)


def test_without_a_journal_old_conversations_are_forgotten_and_a_live_one_is_not(monkeypatch):
    monkeypatch.setattr(memory, "KEPT_BYTES", 400_000)
    sizes, write, events = [], memory.MemoryStore.write, []

    def measured(store, batches):
        fenced = write(store, batches)
        sizes.append(len(store._db.serialize()))
        return fenced

    monkeypatch.setattr(memory.MemoryStore, "write", measured)
    with (
        serve_in_thread(lambda request: READ if "tools" in request.body else ANSWER) as server,
        supervise(new_client(server), on_event=events.append) as client,
    ):
        program = Program("openai").say("Where is the dog?")
        for number in range(100):
            client.chat.completions.create(
                model="m", messages=[{"role": "user", "content": f"{number} " * 4000}]
            )
            if number in (90, 95):
                program.give(asyncio.run(program.ask(Awaited(client))))
        with pytest.raises(Halted):
            asyncio.run(program.ask(Awaited(client)))
    assert (max(sizes) < 600_000, actions(events)) == (True, ["block", "block", "block", "halt"])
