"""A real server whose journal cannot be written says so, and recovers by itself."""

import re
import sys
from functools import partial

import pytest

from supervisor._journal.records import stored_events, whole_history
from tests.cli.harness import wait_for
from tests.fleet import postgres
from tests.gateway.kit import history_of
from tests.journal.kit import reading
from tests.journal.outages import FullDisk, HeldLock, StoppedDatabase
from tests.journal.serving import INSIST, SEARCH, ChainingClient, Client, configure, model, notes_in, serving
from tests.servers import serve_in_thread

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has prlimit")

DOWN, UP, LOST = "the journal cannot be written", "the journal can be written again", "were not recorded"
HALTED = "supervisor_halted"
UNRECORDED = "pass_unrecorded = true"
SMALL_BACKLOG = "from supervisor._journal import write_queue; write_queue.BACKLOG_BYTES = 2**17"
SHORT_WAIT = "from supervisor._journal import postgres; postgres.OUTAGE_SECONDS = 2"
STOPPED = pytest.param("stopped", marks=pytest.mark.fleet)


@pytest.fixture(scope="module")
def own_postgres():
    with postgres.running(fsync="off") as server:
        yield server


@pytest.fixture(params=["full", "locked", STOPPED])
def outage(request, tmp_path):
    if request.param == "stopped":
        return StoppedDatabase(request.getfixturevalue("own_postgres"))
    return {"full": FullDisk, "locked": HeldLock}[request.param](tmp_path)


@pytest.fixture
def upstream():
    with serve_in_thread(model) as server:
        yield server


@pytest.fixture
def serve(outage, upstream, tmp_path):
    def serve(gateway="", setup=""):
        config = configure(tmp_path, upstream, outage.journal, gateway=gateway)
        return serving(config, setup=f"{outage.setup}\n{setup}".strip())

    return serve


def health(server):
    answer = server.fetch("/healthz")
    return answer.status, answer.json["status"]


def writable_and_outages(server):
    pattern = r"^supervisor_journal_(?:writable|outages_total) (\S+)"
    return tuple(map(float, re.findall(pattern, server.fetch("/metrics").text, re.MULTILINE)))


def published(server, run):
    return [event["type"] for event in server.events if event["run"] == run]


def stored(journal, run):
    """The texts of a run's messages, and the types of its events."""
    with reading(journal) as store:
        return [m.text for m in whole_history(store, run)], [e.type for e in stored_events(store, run)]


def has_recorded(server, journal, run):
    return stored(journal, run)[1] == published(server, run)


def test_requests_are_refused_loudly_until_it_recovers_by_itself(serve, outage, upstream):
    clients = [Client("named"), Client(), ChainingClient()]
    with serve() as server:
        for number, client in enumerate(clients):
            assert client.say(f"Hello from {number}.").ask(server).status == 200
        assert (health(server), writable_and_outages(server)) == ((200, "ok"), (1, 0))

        with outage.of(server):
            wait_for(lambda: health(server) == (503, "journal_failed"))
            answers = [client.say("Are you there?").ask(server) for client in (*clients, Client())]
            assert {(answer.status, answer.code) for answer in answers} == {(503, "supervisor_journal")}
            assert (len(upstream.requests), writable_and_outages(server)) == (3, (0, 1))
        wait_for(lambda: server.logged(UP))
        assert (writable_and_outages(server), health(server)) == ((1, 1), (200, "ok"))
        for number, client in enumerate(clients):
            assert client.ask(server).status == 200
            said = [f"Hello from {number}.", "Are you there?"]
            assert stored(outage.journal, client.run)[0] == [t for s in said for t in (s, f"You said: {s}")]
        assert (len(server.logged(DOWN)), len(server.logged(UP))) == (1, 1)

        with outage.of(server):
            wait_for(lambda: health(server) == (503, "journal_failed"))
            assert (writable_and_outages(server), server.stop()) == ((0, 2), 0)


@pytest.mark.parametrize("outage", ["full", STOPPED], indirect=True)
def test_the_request_that_meets_the_fault_is_not_sent_upstream(serve, outage, upstream):
    with serve() as server, outage.of(server):
        assert Client("first").say("Hello.").ask(server).code == "supervisor_journal"
        assert (upstream.requests, writable_and_outages(server)) == ([], (0, 1))


def test_unrecorded_traffic_is_guarded_and_is_written_afterwards(serve, outage, upstream):
    def kinds(name):
        return [
            Client(name),
            Client(),
            Client(f"{name}-sliding", window=2),
            Client(window=2),
            ChainingClient(),
        ]

    earlier, looping, noted = kinds("earlier"), kinds("looping"), [Client("noted"), ChainingClient()]
    with serve(UNRECORDED) as server:
        for number, client in enumerate(earlier):
            assert client.say(f"{INSIST} on door {number}.").work(server).code == HALTED
        requests_to_halt, notes = len(upstream.requests), []
        for number, client in enumerate(noted):
            assert client.say(f"{SEARCH} room {number}.").work(server).status == 200
            notes.append(notes_in(upstream.requests[-1]))

        with outage.of(server):
            for client, before in zip(noted, notes, strict=True):
                assert client.say("Was she well?").ask(server).status == 200
                assert notes_in(upstream.requests[-1]) == before != []
            assert (health(server), writable_and_outages(server)) == ((200, "unrecorded"), (0, 1))
            requests = len(upstream.requests)
            for number, client in enumerate(looping):
                assert client.say(f"{INSIST} on gate {number}.").work(server).code == HALTED
            assert {client.ask(server).code for client in (earlier + looping) * 2} == {HALTED}
            assert len(upstream.requests) == requests + requests_to_halt
            assert earlier[0].say("Leave it.").ask(server).status == 200
            for before, client in zip(earlier[1:], looping[1:], strict=True):
                wait_for(lambda a=before.run, b=client.run: published(server, a) == published(server, b))
                assert "tool_blocked" in published(server, client.run)

        wait_for(lambda: server.logged(UP))
        for client in earlier + looping + noted:
            wait_for(partial(has_recorded, server, outage.journal, client.run))
        assert stored(outage.journal, "noted")[0][-2:] == ["Was she well?", "You said: Was she well?"]
        assert (health(server), len(server.logged(DOWN)), server.logged(LOST)) == ((200, "ok"), 1, [])

    requests = len(upstream.requests)
    with serve() as server:
        assert {client.ask(server).code for client in looping} == {HALTED}
    assert len(upstream.requests) == requests


def test_a_backlog_past_its_limit_is_dropped_and_its_conversations_go_on(serve, outage, upstream):
    talkers, stuck = [Client("talker"), Client(), ChainingClient()], [Client("a", window=2), Client(window=2)]
    with serve(UNRECORDED, SMALL_BACKLOG) as server:
        for number, client in enumerate(talkers):
            assert client.say(f"Hello from {number}.").ask(server).status == 200
        with outage.of(server):
            for number, client in enumerate(stuck):
                assert client.say(f"{INSIST} on door {number}.").ask(server).status == 200
            for client in talkers:
                assert client.say("Read this.\n" + "x" * 2**17).ask(server).status == 200
            wait_for(lambda: server.logged(LOST))
            assert {client.work(server).code for client in stuck} == {HALTED}
            requests = len(upstream.requests)
            assert ({client.ask(server).code for client in stuck}, len(upstream.requests)) == (
                {HALTED},
                requests,
            )
            for client in talkers:
                assert client.say("Go on.").ask(server).status == 200
                assert len(history_of(upstream.requests[-1])) == 5
        wait_for(lambda: server.logged(UP))

        for client in talkers[:2]:
            assert client.say("Are you back?").ask(server).status == 200
            assert set(stored(outage.journal, client.run)[0]) == {said["content"] for said in client.history}
        assert (health(server), len(server.logged(DOWN))) == ((200, "ok"), 1)


@pytest.mark.parametrize("outage", ["full", STOPPED], indirect=True)
def test_a_launched_agent_never_goes_unrecorded(serve, outage, upstream):
    with serve(UNRECORDED, SHORT_WAIT) as server, outage.of(server):
        assert Client("passing").say("Hello.").ask(server).status == 200
        assert server.fetch("/api/runs", {"agent": "greeter"}).status >= 400
        wait_for(lambda: any(event.get("reason") == "journal_failed" for event in server.events))
        assert [history_of(request)[-1]["content"] for request in upstream.requests] == ["Hello."]


def test_a_shutdown_with_a_backlog_ends_and_says_what_is_lost(serve, outage):
    with serve(UNRECORDED) as server, outage.of(server):
        assert Client("passing").say("Hello.").ask(server).status == 200
        assert (server.stop(), len(server.logged(LOST))) == (0, 1)
