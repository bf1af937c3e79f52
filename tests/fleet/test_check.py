"""`supervisor check`, against real PostgreSQL and Temporal."""

import secrets

import pytest

from supervisor._journal import postgres_schema
from supervisor._journal.location import open_store
from tests.cli.checking import check
from tests.fleet.postgres import PASSWORD, contents, free_port, sql

pytestmark = [pytest.mark.fleet, pytest.mark.anyio]

AGENT = '[agents.idle]\nmain = "anyio:sleep"\n'


async def journal_line(folder, url):
    line = (await check(folder, f'journal = "{url}"\n{AGENT}'))["journal"]
    assert PASSWORD not in line
    return line


async def test_an_empty_database_passes_and_stays_empty(tmp_path, database):
    assert (await journal_line(tmp_path, database)).endswith("its tables will be created on first use")
    assert sql(database, "SELECT to_regnamespace('loop_supervisor')") == [(None,)]


async def test_a_journal_is_left_as_it_was(tmp_path, database):
    open_store(database).close()
    before = contents(database)
    assert "has the current format" in await journal_line(tmp_path, database)
    assert contents(database) == before


async def test_an_older_journal_is_not_upgraded(tmp_path, database):
    first = (
        f"CREATE SCHEMA loop_supervisor; SET search_path = loop_supervisor; {postgres_schema.MIGRATIONS[0]}"
    )
    sql(database, f"{first}; UPDATE format SET version = 1")
    assert (await journal_line(tmp_path, database)).startswith("warn")
    assert sql(database, "SELECT version FROM loop_supervisor.format") == [(1,)]


async def test_each_fault_of_a_database_has_its_fix(tmp_path, database):
    role = f"r{secrets.token_hex(4)}"
    sql(database, f"CREATE ROLE {role} LOGIN PASSWORD '{PASSWORD}'")
    fixes = {
        database.replace(PASSWORD, "wrong"): "password authentication failed",
        database + "x": "create it, or correct the URL",
        f"postgresql://tester:{PASSWORD}@127.0.0.1:{free_port()}/runs": "start the server",
        database.replace("tester", role): "the role needs CREATE",
        database + "?options=-c%20default_transaction_read_only%3Don": "is read-only",
    }
    for url, fix in fixes.items():
        line = await journal_line(tmp_path, url)
        assert line.startswith("FAIL")
        assert fix in line
    open_store(database).close()
    assert "the role needs CREATE" in await journal_line(tmp_path, database.replace("tester", role))


async def test_temporal_and_its_namespace_are_tried(tmp_path, database, temporal_address):
    async def line(address, namespace):
        table = f'[temporal]\naddress = "{address}"\nnamespace = "{namespace}"'
        return (await check(tmp_path, f'journal = "{database}"\n{AGENT}{table}'))["temporal"]

    assert (await line(temporal_address, "default")).startswith("ok connected")
    assert "has no namespace 'other'" in await line(temporal_address, "other")
    assert "start it, or correct the address" in await line(f"127.0.0.1:{free_port()}", "default")
