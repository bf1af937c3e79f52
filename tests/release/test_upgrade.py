"""A journal that the release of format 1 wrote through its own gateway, in the hands of this one."""

import copy
import json
from dataclasses import dataclass

import pytest

from tests.cli.harness import wait_for
from tests.fleet import postgres
from tests.gateway.kit import history_of
from tests.journal.serving import (
    INSIST,
    SEARCH,
    ChainingClient,
    Client,
    configure,
    model,
    notes_in,
    run_command,
    serving,
)
from tests.release.kit import copy_of, exact_contents, only, tables
from tests.servers import serve_in_thread

LONG_TEXT = " ".join(f"Rule {number} is to be followed." for number in range(100))


@dataclass
class Written:
    journal: object
    answered: list
    """Each client, with the last request that the upstream got for it."""
    halted: list
    pages: dict
    marks: list


def pages(server):
    found = {}
    for listed in server.fetch("/api/runs").json["runs"]:
        run = server.api(name := listed["id"])
        # A conversation that has answered was `waiting`, and would now be `idle`.
        run["status"] = run["status"].replace("idle", "waiting")
        del run["controls"], run["limited"]  # That release had no controls for a conversation.
        evidence = [server.api(name, f"/interventions/{n + 1}") for n in range(run["interventions"])]
        found[name] = {"run": run, "timeline": server.api(name, "/timeline"), "evidence": evidence}
    return found


def marks(server):
    return sorted(map(json.loads, server.fetch("/api/marks").text.splitlines()), key=lambda mark: mark["id"])


@pytest.fixture(scope="module")
def upstream():
    with serve_in_thread(model) as server:
        yield server


@pytest.fixture(scope="module", params=["sqlite", pytest.param("postgres", marks=pytest.mark.fleet)])
def original(request, released, upstream, tmp_path_factory):
    journal = (folder := tmp_path_factory.mktemp("format-1")) / "runs.db"
    if request.param == "postgres":
        journal = postgres.new_database(request.getfixturevalue("postgres_server").url)
    answered, halted = [], []
    with serving(configure(folder, upstream, journal), source=released) as server:
        for number, client in enumerate(
            [Client("named"), Client(), ChainingClient("chain"), ChainingClient()]
        ):
            assert client.say(f"{SEARCH} room {number}.\n{LONG_TEXT}").work(server).status == 200
            answered.append((client, upstream.requests[-1]))
            server.api(client.run, "/interventions/1/mark", {"verdict": "wrong"})
        for number, client in enumerate([Client("stuck"), Client(), ChainingClient()]):
            assert client.say(f"{INSIST} on door {number}.").work(server).code == "supervisor_halted"
            halted.append(client)
            # That release answered a halt before it had stored it.
            wait_for(lambda run=client.run: server.api(run)["status"] == "halted")
            last = server.api(client.run)["interventions"]
            server.api(client.run, f"/interventions/{last}/mark", {"verdict": "right"})
        written = Written(journal, answered, halted, pages(server), marks(server))
        assert server.stop() == 0
    assert (tables(journal)["format"], len(written.pages), len(written.marks)) == ([(1,)], 7, 7)
    return written


@pytest.fixture
def journal(original, tmp_path):
    return copy_of(original.journal, tmp_path)


@pytest.fixture
def config(journal, upstream, tmp_path):
    return configure(tmp_path, upstream, journal)


def test_it_reads_as_it_did_and_its_conversations_go_on_with_their_notes(original, config, upstream):
    with serving(config) as server:
        assert only(pages(server), original.pages) == original.pages
        assert marks(server) == original.marks
        for client, before in original.answered:
            client = copy.deepcopy(client)
            run, length = client.run, server.api(client.run)["length"]
            for prompt in ("Was she well?", "And the cat?"):
                assert client.say(prompt).ask(server).status == 200
                assert history_of(upstream.requests[-1])[: len(history_of(before))] == history_of(before)
            assert notes_in(upstream.requests[-1]) == notes_in(before) != []
            page = server.api(run)
            assert (client.run, page["length"]) == (run, length + 4)
            assert [message["follows"] for message in page["messages"]] == [None, *range(length + 3)]
        assert marks(server) == original.marks


def test_a_halt_holds_until_a_prompt_lifts_it(original, config, upstream):
    clients, requests = copy.deepcopy(original.halted), len(upstream.requests)
    with serving(config) as server:
        assert [client.ask(server).code for client in clients * 2] == ["supervisor_halted"] * 6
    with serving(config) as server:
        assert [client.ask(server).code for client in clients] == ["supervisor_halted"] * 3
        assert len(upstream.requests) == requests
        for client in clients:
            run = client.run
            assert "You said: Leave it." in client.say("Leave it.").ask(server).text
            page, before = server.api(run), original.pages[run]["run"]["messages"]
            assert (client.run, page["status"]) == (run, "idle")
            assert only(page["messages"][: len(before)], before) == before
        assert marks(server) == original.marks


def test_its_marks_outlive_a_prune(original, config):
    pruned = run_command("prune", config, "--older-than", "0s", "--json")
    assert sorted(json.loads(pruned.stdout)["pruned"]) == sorted(original.pages)
    with serving(config) as server:
        assert (pages(server), marks(server)) == ({}, original.marks)


def test_commands_that_only_read_leave_it_as_it_is(journal):
    before = exact_contents(journal)
    listed, shown, scanned = (
        run_command(*arguments, journal) for arguments in (["runs"], ["show", "stuck"], ["scan"])
    )
    assert (listed.returncode, len(listed.stdout.splitlines())) == (0, 8)
    assert (shown.returncode, "halted" in shown.stdout) == (0, True)
    assert (scanned.returncode, "stuck" in scanned.stdout) == (1, True)
    assert exact_contents(journal) == before


def test_it_is_not_migrated_under_a_process_of_that_release(journal, config, released):
    with serving(config, source=released) as server:
        assert (client := Client()).say("Hello.").ask(server).status == 200
        refused = run_command("prune", config, "--older-than", "30d")
        assert (refused.returncode, "format 1" in refused.stderr, "stop it" in refused.stderr) == (
            2,
            True,
            True,
        )
        assert client.say("Still there?").ask(server).status == 200
    assert tables(journal)["format"] == [(1,)]


def test_that_release_refuses_it_once_it_is_migrated_and_leaves_it_as_it_is(journal, config, released):
    assert run_command("prune", config, "--older-than", "30d").returncode == 0
    before = exact_contents(journal)
    for arguments in (["serve"], ["runs"], ["prune", "--older-than", "0s"]):
        refused = run_command(*arguments, config, source=released)
        [said] = refused.stderr.splitlines()
        assert refused.returncode == 2
        assert said.endswith("has format 3, and this release reads up to 1; upgrade loop-supervisor")
    assert exact_contents(journal) == before
