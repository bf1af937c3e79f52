"""What only a database server can do to a journal."""

import asyncio
import os
import signal
from contextlib import closing

import psycopg
import pytest

from supervisor import Agent, JournalError, Supervisor
from supervisor._journal import postgres as store_module
from supervisor._journal import postgres_schema
from supervisor._journal.changes import Batch
from supervisor._journal.codec import encode
from supervisor._journal.location import open_store
from supervisor._journal.store import Head
from supervisor.testing import Scripted
from tests import servers
from tests.fleet import postgres
from tests.fleet.postgres import PASSWORD, sql
from tests.gateway.kit import User, assert_extends, gateway
from tests.journal.kit import WAITER, fill, reading, until
from tests.operations.kit import command
from tests.runtime.kit import ANSWER, supervising

pytestmark = [pytest.mark.anyio, pytest.mark.fleet]


def with_event(run):
    return Batch(
        run, 0, encode(Head("a", "running")), b"{}", events=[(1, "x", run.encode())], spend=[("p", 1, 2.0)]
    )


async def test_a_reader_never_passes_an_event_that_is_yet_to_commit(database):
    with (
        closing(open_store(database)) as slow,
        closing(open_store(database)) as quick,
        reading(database) as reader,
    ):
        slow._query("BEGIN")
        slow.write([with_event("slow")])
        quick.write([with_event("quick")])
        asking = asyncio.create_task(asyncio.to_thread(reader.position))
        while not (asking.done() or sql(database, "SELECT 1 FROM pg_locks WHERE NOT granted")):
            await asyncio.sleep(0.01)
        assert not asking.done()
        slow._query("COMMIT")
        assert [body for _, body in reader.feed(0, await asking, 10)] == [b"slow", b"quick"]


def test_a_write_whose_answer_was_lost_is_neither_repeated_nor_taken_for_fenced(database, monkeypatch):
    execute = psycopg.Connection.execute

    def lose_the_answer(db, *arguments, **options):
        monkeypatch.undo()
        execute(db, *arguments, **options)
        os.kill(db.info.backend_pid, signal.SIGTERM)
        return execute(db, "SELECT pg_sleep(30)")

    with closing(open_store(database)) as store:
        store.write([with_event("taken")])
        monkeypatch.setattr(psycopg.Connection, "execute", lose_the_answer)
        assert store.write([with_event("new"), with_event("taken")]) == {"taken"}
        assert (store.spend(0), store.run("new").version) == ([("p", 1, 4.0)], 1)
        with reading(database) as other:
            assert other.run("new").owned


async def test_a_short_outage_holds_a_run_up_and_a_long_one_stops_it_resumably(monkeypatch):
    with postgres.running() as server:
        async with supervising(Scripted([ANSWER, "It is raining."]), journal=server.url) as sup:
            await until(run := await sup.launch(WAITER), "run_waiting")
            server.crash()
            sending = asyncio.create_task(run.send("Where was the dog?"))
            await asyncio.sleep(0.3)
            await asyncio.to_thread(server.start)
            await sending
            await until(run, "run_waiting", 2)
        monkeypatch.setattr(store_module, "OUTAGE_SECONDS", 0.3)
        async with supervising(Scripted(["It is raining."]), journal=server.url) as sup:
            await until((await sup.resume([WAITER]))[0], "run_waiting", 3)
            server.crash()
            with pytest.raises(JournalError, match="cannot be reached"):
                await sup.get_run(run.id).send("And the weather?")
            assert (await sup.get_run(run.id).result()).reason == "journal_failed"
            server.start()
            [again] = await sup.resume([WAITER])
            assert [message.text for message in again.history] == ["Where was the dog?", ANSWER]


async def test_many_processes_may_create_it_at_once(database):
    stores = await asyncio.gather(*(asyncio.to_thread(open_store, database) for _ in range(5)))
    assert [store.counts() for store in stores] == [{}] * 5
    for store in stores:
        store.close()


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        ("UPDATE loop_supervisor.format SET version = 99", "format 99.*upgrade"),
        ("DROP TABLE loop_supervisor.format", "damaged"),
    ],
)
async def test_one_that_cannot_be_trusted_is_refused_and_left_alone(database, spoil, words):
    await fill(database)
    sql(database, spoil)
    before = postgres.contents(database)
    with pytest.raises(JournalError, match=words):
        await fill(database)
    assert postgres.contents(database) == before


async def test_an_older_one_is_migrated_whole_or_not_at_all(database, monkeypatch):
    run, first, added = (
        await fill(database),
        postgres_schema.MIGRATIONS,
        "ALTER TABLE runs ADD COLUMN label text",
    )
    monkeypatch.setattr(postgres_schema, "MIGRATIONS", [*first, f"{added}; NOT SQL"])
    with pytest.raises(JournalError):
        open_store(database)
    monkeypatch.setattr(postgres_schema, "MIGRATIONS", [*first, added])
    with reading(database) as store:
        assert store.run(run.id).status == "completed"
    assert sql(database, "SELECT version FROM loop_supervisor.format") == [(len(first) + 1,)]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda url: url.replace(PASSWORD, f"{PASSWORD}x"), "password authentication failed"),
        (lambda url: url.replace(PASSWORD, f"x@{PASSWORD}"), "percent-encode"),
        (lambda url: url.replace(PASSWORD, f"x/{PASSWORD}"), "percent-encode"),
        (lambda url: url.replace(PASSWORD, f"{PASSWORD}%zz"), "percent-encode"),
        (lambda url: f"{url}x", "does not exist"),
        (
            lambda url: f"postgresql://127.0.0.1:{postgres.free_port()}/d?password={PASSWORD}",
            "cannot be reached",
        ),
    ],
)
async def test_a_bad_url_is_explained_without_its_password(database, change, words):
    with pytest.raises(JournalError, match=words) as raised:
        async with Supervisor(journal=change(database)):
            pass
    assert PASSWORD not in str(raised.value)


@pytest.mark.parametrize(
    "arguments",
    [
        *("run", "resume", "serve --port 0", "worker", "submit", "runs", "report", "events --follow"),
        *("show RUN", "prune --older-than 1d", "scan"),
    ],
)
async def test_a_wrong_password_is_reported_as_that(database, tmp_path, arguments):
    url = database.replace(PASSWORD, "not-the-password")
    config = f'journal = "{url}"\n[temporal]\naddress = "127.0.0.1:{postgres.free_port()}"\n'
    config += '[providers.p]\nkind = "openai"\nbase_url = "http://127.0.0.1:9/v1"\nmodel = "m"\n'
    (tmp_path / "a.toml").write_text(config + '[agents.a]\nprovider = "p"\ntask = "Write"')
    code, out, err = await command(tmp_path, *arguments.split(), url if arguments == "scan" else "a.toml")
    assert (code, err.count("\n")) == (2, 1), err
    assert "password authentication failed; check" in err
    assert ("not-the-password" in out + err, "cannot be reached" in err) == (False, False)


def test_a_missing_password_is_not_taken_for_an_outage(database, tmp_path, monkeypatch):
    monkeypatch.delenv("PGPASSWORD", raising=False)
    monkeypatch.setenv("PGPASSFILE", str(tmp_path / "none"))
    with pytest.raises(JournalError, match="wants a password, and none was given") as raised:
        open_store(database.replace(f":{PASSWORD}", ""))
    assert type(raised.value) is JournalError


@pytest.mark.parametrize(
    ("grants", "refusal"),
    [
        ("GRANT CREATE, TEMPORARY ON DATABASE {0} TO {0}", None),
        ("GRANT TEMPORARY ON DATABASE {0} TO {0}; CREATE SCHEMA loop_supervisor AUTHORIZATION {0}", None),
        ("GRANT TEMPORARY ON DATABASE {0} TO {0}", "permission denied for database.*needs CREATE"),
        ("GRANT CREATE ON DATABASE {0} TO {0}", "permission denied to create temporary.*TEMPORARY"),
    ],
)
async def test_a_role_needs_only_the_documented_privileges(database, grants, refusal):
    name = database.rpartition("/")[2]
    sql(database, f"CREATE ROLE {name} LOGIN PASSWORD '{PASSWORD}'")
    sql(database, f"REVOKE TEMPORARY ON DATABASE {name} FROM PUBLIC; {grants.format(name)}")
    url = database.replace("tester", name)
    if refusal:
        with pytest.raises(JournalError, match=refusal) as raised:
            await fill(url)
        assert "cannot be reached" not in str(raised.value)
    else:
        run = await fill(url)
        with closing(open_store(url)) as store:
            assert (store.position() > 0, store.prune(2**40)) == (True, [run.id])


async def test_the_commands_take_a_url_or_a_config_that_has_one(database, tmp_path):
    code, _, err = await command(tmp_path, "runs", database)
    assert (code, "there is no journal here" in err, PASSWORD in err) == (2, True, False)
    run = await fill(database, f"It is at {database}.", agent=Agent("leaky", provider="p0"))
    (tmp_path / "a.toml").write_text(f'journal = "{database}"')
    for arguments in (
        ("runs", "a.toml"),
        ("show", run.id, database),
        ("events", "a.toml"),
        ("scan", database, "--json"),
    ):
        code, out, err = await command(tmp_path, *arguments)
        assert (code, run.id in out, PASSWORD in out + err) == (0, True, False), arguments
    assert (await command(tmp_path, "prune", "a.toml", "--older-than", "0s"))[1] == "Deleted 1 run.\n"


@pytest.mark.parametrize("headers", [None, {"x-supervisor-run": "shared"}])
async def test_gateways_that_take_turns_see_one_conversation(database, headers):
    reading_it = servers.Reply(calls=[servers.Call("read", {"path": "dog.txt"})])
    async with (
        servers.serve(
            reading_it, reading_it, reading_it, servers.Reply(calls=[servers.Call("read")]), ANSWER
        ) as model,
        gateway(database, model.provider("openai")) as first,
        gateway(database, model.provider("openai")) as second,
    ):
        user = User("openai", headers=headers).say("Where is the dog?")
        for each in (first, second, first):
            user.give(await user.ask(each))
        assert (await user.ask(second)).text == ANSWER
    assert (first.actions, second.actions) == (["block"], [])
    assert len({event.run for event in first.events + second.events}) == 1
    assert_extends(model.requests)
