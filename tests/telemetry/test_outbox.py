"""Messages that wait in the journal."""

import sqlite3
import time
from contextlib import ExitStack, asynccontextmanager, closing

import anyio
import pytest
from msgspec.structs import replace

from supervisor import Agent, events
from supervisor._cli.hosting import hosting
from supervisor._config.loading import load_gateway
from supervisor._journal import outbox
from supervisor._journal.location import open_store
from supervisor._telemetry import delivery, durable, interventions
from tests.cli.harness import wait_for
from tests.journal.batches import count
from tests.journal.conftest import path, store
from tests.journal.serving import INSIST, Client, configure, model, serving
from tests.journal.test_retention import until
from tests.servers import serve_in_thread
from tests.telemetry import kit

__all__ = ["path", "store"]
pytestmark = pytest.mark.anyio


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(delivery, "BACKOFF", (0.01,) * len(delivery.BACKOFF))
    monkeypatch.setattr(durable, "POLL_SECONDS", 0.02)
    monkeypatch.setattr(durable, "_TRIM_SECONDS", 0)


@pytest.fixture
def process(tmp_path, path):
    """Stands for a command, with a webhook for each of `inboxes`. It gives a function that runs an agent."""

    @asynccontextmanager
    async def process(*inboxes, table='events = ["run_finished"]', **settings):
        hooks = "".join(f'[[webhooks]]\nurl = "{inbox.url}"\n{table}\n' for inbox in inboxes)
        (file := tmp_path / "gateway.toml").write_text(hooks)
        config = replace(load_gateway(str(file), {}, str(path))[0], **settings)
        async with hosting(config) as hosted, hosted.supervisor as sup:

            async def finish(*outputs):
                for output in outputs:
                    await (await sup.launch(Agent("a", main=lambda _, said=output: echo(said)))).result()

            finish.supervisor, finish.receivers = sup, hosted.receivers
            yield finish

    async def echo(said):
        return said

    return process


def outputs(inbox):
    return [message["events"][0]["output"] for message in inbox.taken]


def kept(store):
    return [body for (body,) in store._query(f"SELECT body FROM links WHERE {outbox.IS_MESSAGE}")]


def test_a_halt_is_delivered_after_a_kill_with_the_receiver_down(tmp_path, path, receiver):
    inbox = receiver(503)
    hook = f'[[webhooks]]\nurl = "{inbox.url}"\nactions = ["halt"]\nstatuses = ["halted"]'
    with serve_in_thread(model) as upstream:
        config = configure(tmp_path, upstream, path, gateway=hook)
        with serving(config) as server:
            assert Client("first").say(INSIST).work(server).code == "supervisor_halted"
            wait_for(lambda: inbox.posts)
            assert Client("second").say(INSIST).work(server).code == "supervisor_halted"
            server.process.kill()
        inbox.answer = lambda _: 200
        with serving(config) as server:
            wait_for(lambda: len(inbox.taken) == 2)
            assert (server.stop(), server.logged("warning")) == (0, [])
    assert [(m["run"], m["action"], m["status"]) for m in inbox.taken] == [
        (run, "halt", "halted") for run in ("first", "second")
    ]
    assert len({(post.headers["webhook-id"], post.body) for post in inbox.posts}) == 2


async def test_processes_that_share_a_journal_send_each_message_once(process, receiver, store):
    inbox = receiver()
    async with process(inbox) as one, process(inbox) as other, anyio.create_task_group() as tasks:
        tasks.start_soon(one, *(f"a{number:02}" for number in range(20)))
        tasks.start_soon(other, *(f"b{number:02}" for number in range(20)))
    assert sorted(outputs(inbox), key=lambda said: said[0]) == [f"{a}{n:02}" for a in "ab" for n in range(20)]
    assert kept(store) == []


async def test_a_webhook_hears_only_of_the_processes_that_have_it(process, receiver):
    inbox, new = receiver(), receiver()
    async with process() as finish:
        await finish("before")
        async with process(inbox, inbox) as hooked:
            await finish("elsewhere")
            await hooked("twice")
    async with process(new) as finish:
        await finish("after")
    assert (outputs(inbox), outputs(new)) == (["twice"] * 2, ["after"])


async def test_what_is_left_at_exit_outlasts_a_prune_and_a_new_filter(process, receiver, store, capsys):
    inbox = receiver((429, {"retry-after": "45"}))
    async with process(inbox) as finish:
        await finish("one", "two")
    assert "2 messages not delivered yet, and kept in the journal" in capsys.readouterr().err
    assert (len(inbox.posts), len(store.prune(time.time() + 60))) == (1, 2)
    stored = repr([store._query(f"SELECT * FROM {table}") for table in ("links", "senders")])
    assert (kit.PATH in stored, "127.0.0.1" in stored) == (False, False)
    inbox.answer = lambda _: 200
    async with process(inbox, table=""):
        pass
    assert outputs(inbox) == ["one", "two"]


async def test_a_long_outage_is_one_warning_and_loses_nothing(process, receiver, capsys):
    inbox = receiver(503)
    async with process(inbox) as finish:
        await finish("one", "two", "three")
        await until(lambda: len(inbox.posts) > 20)
        assert finish.receivers[0].waiting == 3
        inbox.answer = lambda _: 200
    assert sorted(outputs(inbox)) == ["one", "three", "two"]
    [warning] = capsys.readouterr().err.splitlines()
    assert warning.endswith("webhooks[0]: its messages wait in the journal: HTTP 503")


@pytest.mark.parametrize("status", [400, 500])
async def test_a_message_that_the_receiver_cannot_take_does_not_block_the_rest(process, receiver, status):
    inbox = receiver()
    inbox.answer = lambda post: status if b"poison" in post.body else 200
    async with process(inbox) as finish:
        await finish("poison", "fine")
    assert (outputs(inbox), finish.receivers[0].outcomes["failed"]) == (["fine"], 1)


@pytest.mark.parametrize(("limit", "value", "left"), [("KEPT_MESSAGES", 2, "34"), ("KEPT_BYTES", 1, "4")])
async def test_a_full_queue_drops_its_oldest(process, receiver, store, monkeypatch, limit, value, left):
    monkeypatch.setattr(durable, limit, value)
    async with process(inbox := receiver(503)) as finish:
        await finish(*"01234")
        await until(lambda: finish.receivers[0].outcomes["dropped"] == 5 - len(left))
        inbox.answer = lambda _: 200
    assert sorted(outputs(inbox)) == list(left)


async def test_old_messages_expire_even_if_their_webhook_is_gone(process, receiver, store, monkeypatch):
    inbox, gone = (receiver((429, {"retry-after": "45"})) for _ in range(2))
    async with process(inbox, gone) as finish:
        await finish("old")
    monkeypatch.setattr(outbox, "KEPT_SECONDS", -60)
    async with process(inbox) as finish:
        pass
    assert (finish.receivers[0].outcomes["dropped"], len(inbox.posts), len(kept(store))) == (1, 1, 1)
    store.prune(0)
    assert (kept(store), count(store, "runs")) == ([], 1)


async def test_without_transcripts_no_message_holds_content(process, receiver, store):
    async with process(receiver((429, {"retry-after": "45"})), transcripts=False) as finish:
        await finish("the dog is in the barn")
    assert [b"barn" in body for body in kept(store)] == [False]


async def test_an_intervention_whose_rest_never_comes_is_sent_as_it_is(process, receiver, monkeypatch):
    async def main(ctx):
        found = {"intervention": "r/1", "turn": 0, "monitor": "turn", "kind": "k", "evidence": "e"}
        [run] = finish.supervisor._runtime.active.values()
        run.session.reporter.emit(events.LoopDetected, **found, action="halt", enforced=True, strikes=1)
        await until(lambda: inbox.taken)

    monkeypatch.setattr(interventions, "_HALT_SECONDS", 0)
    async with process(inbox := receiver(), table="") as finish:
        assert (await (await finish.supervisor.launch(Agent("a", main=main))).result()).status == "completed"
    assert [[event["type"] for event in message["events"]] for message in inbox.taken] == [["loop_detected"]]


@pytest.mark.parametrize("path", ["sqlite"], indirect=True)
async def test_a_run_that_the_journal_fails_is_still_announced(process, receiver, path):
    async with process(inbox := receiver()) as finish:
        with closing(sqlite3.connect(path)) as db:
            db.execute("DROP TABLE events")
        await finish("lost")
    assert [message["events"][0]["reason"] for message in inbox.taken] == ["journal_failed"]


def test_a_queue_is_taken_over_from_a_sender_that_is_gone_or_frozen(path, store):
    with ExitStack() as stack:
        other = stack.enter_context(closing(open_store(path)))
        assert [other.take_queue("live", 60), other.take_queue("frozen", -1)] == [True, True]
        assert [store.take_queue("live", 60), store.take_queue("frozen", 60)] == [False, True]
        assert not other.take_queue("frozen", 60)
    assert store.take_queue("live", 60)
