"""Whatever a client does to its history, the journal keeps its messages, halts, notes and marks."""

import asyncio
import base64
import copy
import gc
import json
import random
import sqlite3
import threading
import time
import tracemalloc
from contextlib import closing, suppress

import anthropic
import openai
import pytest

from supervisor import Policy
from supervisor._journal.sqlite import SqliteStore
from supervisor.errors import JournalError
from tests.gateway.kit import ANSWER, KEY, User, assert_extends, fetch, gateway, history_of, page, renumber
from tests.gateway.test_conversations import NAMED, STORY, STUCK, memory, named_or_not  # noqa: F401
from tests.gateway.test_load import prose
from tests.operations.kit import command
from tests.servers import APIS, Call, Raw, Reply, serve

pytestmark = pytest.mark.anyio
in_memory_or_not = pytest.mark.usefixtures("memory")
REFUSED = (openai.BadRequestError, anthropic.BadRequestError)
TASK = "Where is the dog?"


def model(request):
    last = json.dumps(history_of(request)[-1])
    return "A title." if "title" in last else ANSWER if "porch" in last else STUCK


def reader(request):
    """Reads another file each time."""
    return Reply(calls=[Call("read", {"path": prose(len(request.raw), 1)})])


async def halted(running, user):
    """Work until the run halts, and return its id."""
    with pytest.raises(REFUSED, match="halted") as halt:
        await user.work(running)
    return halt.value.response.headers["x-supervisor-run"]


async def marks(running):
    return [json.loads(line) for line in (await fetch(running, "/api/marks")).raw.splitlines()]


async def scan(journal):
    """Whether `supervisor scan` would have stopped each recording."""
    _, out, _ = await command(journal.parent, "scan", "--json", journal.name)
    records = map(json.loads, out.splitlines())
    return {each["id"]: any(found["action"] != "steer" for found in each["findings"]) for each in records}


def stored_bytes(journal):
    with closing(sqlite3.connect(journal)) as db:
        pages = db.execute(
            "SELECT * FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
        ).fetchone()
    return (pages[0] - pages[1]) * pages[2]


@in_memory_or_not
@pytest.mark.parametrize("api", APIS)
async def test_a_side_request_leaves_a_halted_run_as_it_was(journal, api):
    async with serve(model) as server, gateway(journal, server.provider(api)) as running:
        run = await halted(running, user := User(api, headers=NAMED).say(TASK))
        await fetch(running, f"/api/runs/{run}/interventions/1/mark", {"verdict": "right"})
        before, exported = await page(running, run), await marks(running)
        assert (await User(api, headers=NAMED).say("Write a title.").ask(running)).text == "A title."
        after, asked = await page(running, run), len(server.requests)
        assert (before["length"], after["messages"][:13]) == (13, before["messages"])
        assert [message["text"] for message in after["messages"][13:]] == ["Write a title.", "A title."]
        assert (after["task"], after["status"], after["reason"]) == (TASK, "halted", "loop")
        assert (len(exported), await marks(running)) == (1, exported)
        assert (await halted(running, user), len(server.requests)) == (run, asked)
        assert (await user.say("Try the porch.").ask(running)).text == ANSWER
        assert (await page(running, run))["status"] == "idle"
    assert [len(running.of(kind)) for kind in ("run_started", "run_finished", "run_restarted")] == [1, 1, 1]


@in_memory_or_not
@named_or_not
async def test_blocked_turns_stay_in_order_through_retries_and_a_prompt(journal, headers):
    async with serve(model) as server, gateway(journal, server.provider("openai")) as running:
        run = await halted(running, user := User("openai", headers=headers).say(TASK))
        before = (await page(running, run))["messages"]
        for _ in range(2):
            assert await halted(running, user) == run
        await user.say("Try the porch.").ask(running)
        after = (await page(running, run))["messages"]
        found = [(await fetch(running, f"/api/runs/{run}/interventions/{n}")).json for n in (1, 2, 3, 4)]
    assert (after[:13], [message["text"] for message in after[13:]]) == (before, ["Try the porch.", ANSWER])
    assert [message["follows"] for message in after] == [None, *range(14)]
    assert [(each["missing"], each["calls"][0]["times"]) for each in found] == [
        (None, n) for n in (3, 4, 5, 6)
    ]


def summarise(history):
    history[:-2] = [{"role": "user", "content": f"Summary {prose(history[-1]['tool_call_id'], 3)}."}]


def slide(history):
    del history[1:-4]


@in_memory_or_not
@named_or_not
@pytest.mark.parametrize("edit", [summarise, slide, renumber])
async def test_scan_finds_a_loop_that_the_clients_history_no_longer_holds(journal, headers, edit):
    async with (
        serve(STUCK) as server,
        gateway(journal, server.provider("openai"), policy=Policy(observe_only=True)) as running,
    ):
        user, summaries = User("openai", headers=headers).say(TASK), set()
        for _ in range(12):
            summaries.add(user.history[0]["content"])
            user.give(await user.ask(running))
            edit(user.history)
        [started] = running.of("run_started")
        messages = (await page(running, started.run))["messages"]
    assert {message["text"] for message in messages if message["role"] == "user"} == summaries
    assert sum(message["role"] == "tool" for message in messages) == 11
    assert sum(message["role"] == "assistant" for message in messages) == (23 if edit is renumber else 12)
    assert await scan(journal) == {started.run: True}


async def test_scan_takes_a_reply_that_is_asked_for_again_for_no_loop(journal):
    async with serve(STUCK) as server, gateway(journal, server.provider("openai")) as running:
        user = User("openai", headers=NAMED).say(TASK)
        for _ in range(6):
            await user.ask(running, keep=False)
        messages = (await page(running, "job-7"))["messages"]
    assert [message["follows"] for message in messages] == [None, *[0] * 6]
    assert await scan(journal) == {"job-7": False}


async def test_scan_reads_each_job_under_a_name(journal):
    script = [*[reader] * 12, ANSWER, *[STUCK] * 6]
    async with (
        serve(lambda request: step(request) if callable(step := script.pop(0)) else step) as server,
        gateway(journal, server.provider("openai"), policy=Policy(observe_only=True)) as running,
    ):
        for task, turns in (("Read it all.", 13), (TASK, 6)):
            user = User("openai", headers=NAMED).say(task)
            for turn in range(turns):
                user.give(await user.ask(running), prose(turn, 30) if turns > 6 else "No such file.")
    assert await scan(journal) == {"job-7": False, "job-7#2": True}


@named_or_not
@pytest.mark.parametrize("edit", [lambda history: None, slide, summarise], ids=["same", "slid", "summarised"])
async def test_a_halt_outlasts_restarts(journal, headers, edit):
    user = User("openai", headers=headers).say(TASK)
    async with serve(model) as server:
        async with gateway(journal, server.provider("openai")) as running:
            run = await halted(running, user)
        edit(user.history)
        for _ in range(2):
            async with gateway(journal, server.provider("openai")) as running:
                assert (await halted(running, user), len(server.requests)) == (run, 6)
                assert (await page(running, run))["status"] == "halted"
            assert running.events == []
        async with gateway(journal, server.provider("openai")) as running:
            assert (await user.say("Try the porch.").ask(running)).text == ANSWER
        assert [event.run for event in running.of("run_restarted")] == [run]


@in_memory_or_not
@pytest.mark.parametrize("at_once", [False, True])
async def test_work_on_several_secrets_is_no_loop(journal, at_once):
    keys = ["sk-alpha-7f3a9c1e5b2d", "ghp_Zq81LmXw02PbVt", "xoxb-4417-mango-9920", "hf_QwErTy123UiOp456"]
    calls = [Call("read", {"path": key}) for key in keys]
    replies = [Reply(calls=calls)] if at_once else [Reply(calls=[call]) for call in calls]
    user = User("openai", headers={f"x-{n}-token": key for n, key in enumerate(keys)})
    user.say(f"Check that none of these is in the repository: {', '.join(keys)}")
    async with serve(*replies, ANSWER) as server, gateway(journal, server.provider("openai")) as running:
        asked = []
        while (said := await user.ask(running)).calls:
            asked += (arguments["path"] for _, _, arguments in said.calls)
            user.give(said, f"No matches for {asked[-1]}.")
    assert (asked, running.actions) == (keys, [])
    assert [key for key in keys if key.encode() in journal.read_bytes()] == []


@named_or_not
async def test_a_halt_holds_when_the_last_call_quotes_a_secret(journal, headers):
    leak, user = Reply(calls=[Call("read", {"path": KEY})]), User("openai", headers=headers).say(TASK)
    async with serve(leak) as server:
        stops = []
        for _ in range(2):
            async with gateway(journal, server.provider("openai")) as running:
                for _ in range(2):
                    stops.append((await halted(running, user), len(server.requests)))
    assert stops == stops[:1] * 4
    assert KEY.encode() not in journal.read_bytes()


@named_or_not
async def test_a_halt_holds_a_history_from_before_the_gateway(journal, headers):
    user = User("openai", headers=headers).say(TASK)
    async with serve(model) as server:
        async with gateway(journal.with_name("other.db"), server.provider("openai")) as running:
            await halted(running, user)
        runs = []
        for _ in range(2):
            async with gateway(journal, server.provider("openai")) as running:
                runs.append((await halted(running, user), len(server.requests)))
        async with gateway(journal, server.provider("openai")) as running:
            assert (await user.say("Try the porch.").ask(running)).text == ANSWER
    assert runs[0] == runs[1]


@in_memory_or_not
async def test_a_side_request_that_halts_does_not_halt_the_conversation(journal):
    async with (
        serve(lambda request: STORY if b"title" in request.raw else reader(request)) as server,
        gateway(journal, server.provider("openai")) as running,
    ):
        user = User("openai", headers=NAMED).say(TASK)
        user.give(await user.ask(running))
        await halted(running, User("openai", headers=NAMED).say("Write a title."))
        assert (await user.ask(running)).calls
        assert (await page(running, "job-7"))["status"] == "waiting"


@in_memory_or_not
async def test_a_side_request_is_told_from_the_conversation_that_waits_beside_it(journal):
    async with serve(model) as server, gateway(journal, server.provider("openai")) as running:
        user = User("openai", headers=NAMED).say(TASK)
        said = await user.give(await user.ask(running)).ask(running)
        await User("openai", headers=NAMED).say("Write a title.").ask(running)
        assert (await page(running, "job-7"))["status"] == "waiting"
        await user.give(said, "On the porch.").ask(running)
        run = await page(running, "job-7")
    places = [(message["follows"], message["detached"]) for message in run["messages"][4:]]
    assert places == [(3, True), (4, False), (3, False), (6, False)]
    assert run["status"] == "idle"


async def test_a_conversation_whose_client_left_in_mid_reply_is_not_active(journal):
    async with (
        serve(Reply(ANSWER).failing("stall", 2)) as server,
        gateway(journal, server.provider("openai")) as running,
    ):
        asking = asyncio.create_task(User("openai", headers=NAMED).say(TASK).ask(running))
        while not server.requests:
            await asyncio.sleep(0.01)
        asking.cancel()
        while (status := (await page(running, "job-7"))["status"]) == "running":
            await asyncio.sleep(0.01)
    assert status == "idle"


async def test_a_halt_is_answered_only_once_it_is_in_the_journal(journal, monkeypatch):
    write, may_write = SqliteStore.write, threading.Event()

    def slow(store, batches):
        if any(b'"halted"' in batch.head for batch in batches):
            may_write.wait(30)
            raise JournalError("the disk is full")
        return write(store, batches)

    monkeypatch.setattr(SqliteStore, "write", slow)
    async with serve(STUCK) as server, gateway(journal, server.provider("openai")) as running:
        working = asyncio.create_task(User("openai").say(TASK).work(running))
        while len(server.requests) < 6:
            await asyncio.sleep(0.01)
        await asyncio.wait([working], timeout=0.2)
        assert not working.done()
        may_write.set()
        with pytest.raises(openai.InternalServerError, match="disk is full"):
            await working


@in_memory_or_not
async def test_the_notes_of_a_reply_that_is_asked_for_again_are_all_kept(journal):
    async with (
        serve(STORY, "One.", STORY, "Two.") as server,
        gateway(journal, server.provider("openai")) as running,
    ):
        user = User("openai", headers=NAMED).say(TASK)
        for _ in range(2):
            await user.ask(running, keep=False)
        shown = json.dumps((await page(running, "job-7"))["messages"])
    notes = [history_of(request)[0]["content"].partition("\n\n")[2] for request in server.requests[1::2]]
    assert [json.dumps(note) in shown and "(Note " in note for note in notes] == [True, True]


async def test_a_mark_outlasts_its_run_until_it_is_taken_back(journal):
    async with serve(model) as server, gateway(journal, server.provider("openai")) as running:
        mark = "/api/runs/job-7/interventions/1/mark"
        await halted(running, User("openai", headers=NAMED).say(TASK))
        await fetch(running, mark, {"verdict": "right"})
        [first] = await marks(running)
        with closing(SqliteStore(journal)) as store:
            assert store.prune(time.time() + 1) == ["job-7"]
        assert await marks(running) == [first]

        await halted(running, User("openai", headers=NAMED).say("Where is the cat?"))
        await fetch(running, mark, {"verdict": "wrong"})
        both = [(each["id"], each["label"], each["messages"][0]["content"]) for each in await marks(running)]
        assert both == [("job-7/1", "stuck", TASK), ("job-7/1#2", "productive", "Where is the cat?")]
        with closing(SqliteStore(journal)) as store:
            store.prune(time.time() + 1)
        assert (await fetch(running, mark, {"verdict": None})).status == 200
        assert await marks(running) == []


@in_memory_or_not
@named_or_not
async def test_a_history_that_is_sent_twice_is_not_stored_twice(journal, headers):
    sizes = []
    for times in (1, 2):
        file = journal.with_name(f"{times}.db")
        async with serve(reader) as server, gateway(file, server.provider("openai")) as running:
            user = User("openai", headers=headers).say(TASK)
            for turn in range(30):
                for _ in range(times - 1):
                    await user.ask(running, keep=False)
                user.give(await user.ask(running), prose(turn, 100))
            last = await page(running, running.events[-1].run)
        sizes.append(stored_bytes(file))
        results = [message["text"] for message in last["messages"] if message["role"] == "tool"]
        assert (last["task"], results, running.actions) == (TASK, [prose(n, 100) for n in range(29)], [])
    assert sizes[1] < 2.5 * sizes[0]


@pytest.mark.parametrize("api", ["openai", "responses"])
async def test_a_system_prompt_is_stored_once(journal, api):
    system = prose("system", 9000)
    async with serve(ANSWER) as server, gateway(journal, server.provider(api)) as running:
        for number in range(10):
            user = User(api, key=f"sk-{number}-0123456789")
            user.history.append({"role": "system", "content": system})
            await user.say(TASK).ask(running)
        assert (await page(running, running.events[-1].run))["messages"][0]["text"][:999] == system[:999]
    assert journal.read_bytes().count(system[1500:1540].encode()) == 1


def screenshot(number, size=200_000):
    return f"data:image/jpeg;base64,{base64.b64encode(random.Random(number).randbytes(size)).decode()}"


def with_screenshot(user, said, url):
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/jpeg", "data": url[23:]}}
    return user.give(said, [{"type": "text", "text": "The screen."}, image])


@in_memory_or_not
@pytest.mark.parametrize("upstream", ["anthropic", "responses"])
async def test_an_image_is_stored_once_and_still_reaches_the_model(journal, upstream):
    script = [reader, STORY, *[reader] * 5]
    async with (
        serve(lambda request: step(request) if callable(step := script.pop(0)) else step) as server,
        gateway(journal, server.provider(upstream)) as running,
    ):
        user = User("anthropic").say(TASK)
        for turn in range(6):
            with_screenshot(user, await user.ask(running), screenshot(turn))
        shown = (await page(running, running.events[-1].run))["messages"]
    assert [server.requests[-1].raw.count(screenshot(turn)[23:].encode()) for turn in range(5)] == [1] * 5
    assert_extends(server.requests[2:])
    assert (running.actions, sum(message["images"] for message in shown)) == (["abort"], 5)
    assert stored_bytes(journal) < 1.3 * 5 * len(screenshot(0))


async def test_no_image_stays_in_memory(journal):
    async with serve(reader) as server, gateway(journal, server.provider("anthropic")) as running:
        user = User("anthropic").say(TASK)
        said = await user.ask(running)
        tracemalloc.start()
        try:
            for turn in range(12):
                said = await with_screenshot(user, said, screenshot(turn)).ask(running)
            del user
            server.requests.clear()
            gc.collect()
            kept = tracemalloc.take_snapshot().filter_traces([tracemalloc.Filter(True, "*/supervisor/_*")])
        finally:
            tracemalloc.stop()
    assert sum(trace.size for trace in kept.traces) < 3 * len(screenshot(0))


@in_memory_or_not
async def test_the_same_screenshot_again_and_again_is_a_loop(journal):
    async with serve(STUCK) as server, gateway(journal, server.provider("anthropic")) as running:
        for same in (False, True):
            user = User("anthropic").say(f"Is it {same}?")
            with suppress(*REFUSED):
                for turn in range(4):
                    with_screenshot(user, await user.ask(running), screenshot(0 if same else turn, 2000))
            assert ("halt" in running.actions) == same


async def test_a_conversation_whose_upstream_failed_says_why(journal):
    script = [STUCK, Raw(500, {"error": {"message": "out of memory"}}), STUCK, ANSWER]
    async with serve(*script) as server, gateway(journal, server.provider("openai")) as running:

        async def status():
            run, listed = await page(running, "job-7"), (await fetch(running, "/api/runs")).json
            assert [name for name, count in listed["counts"].items() if count] == [run["status"]]
            return run["status"], run["reason"], "out of memory" in (run["detail"] or "")

        user = User("openai", headers=NAMED).say(TASK)
        user.give(await user.ask(running), "Cold.")
        assert await status() == ("waiting", None, False)
        with pytest.raises(openai.InternalServerError):
            await user.ask(running)
        assert await status() == ("failed", "providers_unavailable", True)
        user.give(await user.ask(running), "Warm.")
        with closing(sqlite3.connect(journal, isolation_level=None)) as db:
            db.execute("UPDATE runs SET updated = updated - 3600")
        assert await status() == ("idle", None, False)
        await copy.copy(user).ask(running)
        assert await status() == ("idle", None, False)
        assert (await fetch(running, "/api/runs?status=queued,running,waiting")).json["runs"] == []


@in_memory_or_not
async def test_a_client_that_keeps_only_its_task_and_its_last_turn_is_halted(journal):
    async with serve(STUCK) as server, gateway(journal, server.provider("openai")) as running:
        user = User("openai").say(TASK)
        with suppress(*REFUSED):
            for _ in range(10):
                del user.give(await user.ask(running)).history[1:-2]
    assert (running.actions[-1:], len(running.of("run_started"))) == (["halt"], 1)


async def test_a_forks_halt_outlasts_the_pruning_of_its_base(journal):
    async with serve(model) as server, gateway(journal, server.provider("openai")) as running:
        user, sibling = User("openai").say(TASK), User("openai")
        user.give(await user.ask(running))
        said = await user.ask(running)
        sibling.history = list(user.history)
        await sibling.give(said, "On the porch.").ask(running)
        cut = time.time()
        run, asked = await halted(running, user.give(said)), len(server.requests)
        with closing(SqliteStore(journal)) as store:
            assert len(store.prune(cut)) == 1
        assert (await halted(running, user), len(server.requests)) == (run, asked)
        assert (await page(running, run))["task"] == TASK


async def test_a_client_whose_name_stays_busy_goes_on_in_one_run_of_its_own(journal):
    async with (
        serve(
            lambda request: Reply(ANSWER).failing("stall", 2) if b"slowly" in request.raw else reader(request)
        ) as server,
        gateway(journal, server.provider("openai")) as running,
    ):
        user = User("openai", headers=NAMED).say(TASK)
        user.give(await user.ask(running), prose(-1, 9))
        slow = asyncio.create_task(User("openai", headers=NAMED).say("Think slowly.").ask(running))
        while len(server.requests) < 2:
            await asyncio.sleep(0.01)
        for turn in range(5):
            user.give(await user.ask(running), prose(turn, 9))
        slow.cancel()
        await asyncio.wait([slow])
        [_, own] = running.of("run_started")
        assert [message["follows"] for message in (await page(running, own.run))["messages"]] == [
            None,
            *range(11),
        ]


async def test_a_prefill_and_each_jobs_instructions_are_stored(journal):
    async with (
        serve("Red.", allow_rejections=True) as server,
        gateway(journal, server.provider("anthropic")) as running,
    ):
        for order in ("1001", "2002"):
            user = User("anthropic", headers=NAMED).say(f"Name colour {prose(order, 1)}.")
            user.history.append({"role": "assistant", "content": "I would say"})
            with suppress(*REFUSED):
                await user.ask(running, system=f"Order {order}.")
        texts = [message["text"] for message in (await page(running, "job-7"))["messages"]]
    assert [texts.count(text) for text in ("Order 1001.", "Order 2002.", "I would say")] == [1, 1, 1]


async def test_a_marks_onset_counts_only_the_replies_on_its_line(journal):
    onsets = []
    for file, side_requests in (("plain.db", False), ("sides.db", True)):
        async with (
            serve(model) as server,
            gateway(journal.with_name(file), server.provider("openai")) as running,
        ):
            user = User("openai", headers=NAMED).say(TASK)
            for turn in range(2):
                user.give(await user.ask(running))
                if side_requests:
                    await User("openai", headers=NAMED).say(f"A title for {prose(turn, 2)}.").ask(running)
            await halted(running, user)
            await fetch(running, "/api/runs/job-7/interventions/1/mark", {"verdict": "right"})
            onsets += (record["onset"] for record in await marks(running))
    assert onsets == [1, 1]
