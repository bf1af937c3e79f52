"""A hook's interventions in the journal, and what reads them there."""

import json
import urllib.error
import urllib.request
from contextlib import closing

import pytest

from supervisor._hooks import transcript
from supervisor._journal.location import open_store
from supervisor._journal.records import stored_events, whole_history
from tests.clients.command import supervisor_serve
from tests.hooks.kit import Host, User
from tests.servers import Raw, serve_in_thread


@pytest.fixture
def user(tmp_path):
    return User(tmp_path)


def stored(host, run="claude-s1"):
    host.record()
    with closing(open_store(host.state / "runs.db", read_only=True)) as store:
        return store.run(run), list(stored_events(store, run)), whole_history(store, run)


def halted(user, **options):
    host = Host(user.state, **options)
    host.prompt()
    assert host.outcomes(6, model="small-1") == "..DDDH"
    return host


def test_healthy_work_is_not_recorded(user):
    host = Host(user.state)
    host.prompt()
    host.call()
    host.send("SessionEnd")
    host.record()
    assert not (user.state / "runs.db").exists()


def test_runs_show_and_scan_explain_a_halt(user):
    halted(user).record()
    assert "claude-s1  claude  halted      6  small-1" in user.run("runs")
    shown = user.run("show", "claude-s1")
    parts = (
        "spent    not known",
        "| Find Rex.",
        "4 in all: 3 block, 1 halt",
        'repeated: Bash {"command": "cat dog.txt"}',
    )
    assert all(part in shown for part in parts), shown
    assert "1 got stuck" in user.run("scan", user.state / "runs.db", expect=1)
    assert "Deleted 1 run" in user.run("prune", "--older-than", "0s")


def test_without_transcripts_nothing_that_was_said_is_stored(user):
    (config := user.work / "hook.toml").write_text("transcripts = false")
    host = halted(user, config=str(config))
    run, events, messages = stored(host)
    assert (run.status, run.head.task, messages) == ("halted", None, [])
    assert sum(each.type == "loop_detected" for each in events) == 4
    kept = b"".join(file.read_bytes() for file in user.state.glob("runs.db*"))
    assert [word for word in (b"Bash", b"Rex", b"dog.txt", b"No such file") if word in kept] == [b"Bash"]
    assert "transcripts = false" in user.run("scan", user.state / "runs.db", expect=2)


def test_a_run_goes_on_after_a_prompt_and_after_its_session_is_resumed(user):
    host = halted(user)
    host.prompt("Read the diary.")
    host.call("cat diary.txt", "Under the porch.")
    host.send("SessionEnd")
    run, _, messages = stored(host)
    assert (run.status, run.head.turns, messages[-1].text) == ("idle", 7, "Under the porch.")
    host.prompt("Find Luna.")
    assert host.outcomes(3) == "..D"
    run, events, _ = stored(host)
    found = [(each.intervention, each.turn, each.since) for each in events if each.type == "loop_detected"]
    assert found == [*((f"claude-s1/{n}", n + 1, 1) for n in (1, 2, 3, 4)), ("claude-s1/5", 9, 8)]
    assert [each.seq for each in events] == list(range(1, len(events) + 1))
    assert [each.type for each in events if each.type.startswith("run_")] == [
        "run_started",
        "run_finished",
        "run_restarted",
    ]


def test_a_long_conversation_keeps_its_prompt_and_all_that_follows_its_first_intervention(user, monkeypatch):
    monkeypatch.setattr(transcript, "_KEPT_ENTRIES", 12)
    host = Host(user.state)
    host.prompt()
    for lap in range(2):
        for n in range(20):
            assert not host.call(
                f"cat {'ab'[lap] * (n + 1)}.txt", f"{'ab'[lap] * (n + 5)} is all that it says."
            )
        assert host.outcomes(3, f"ls {lap}", f"ls: {lap}: not found") == "..D"
    _, _, messages = stored(host)
    assert messages[0].text == "Find Rex."
    assert [sum(each.text.startswith(start) for each in messages) for start in ("aaa", "bbb")] == [4, 20]


def test_a_recovery_is_recorded_when_the_agent_answers_and_without_the_clis_keys(user, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", key := "sk-fake-0123456789abcdef")
    host = Host(user.state, "opencode")
    assert host.outcomes(3) + host.outcomes(1, "env", f"ANTHROPIC_API_KEY={key}") == "..D."
    host.send("Stop")
    run, _, messages = stored(host, "opencode-s1")
    assert (run.status, messages[-1].text) == ("idle", "ANTHROPIC_API_KEY=[hidden]")


def test_observing_records_what_would_have_been_done(user):
    host = Host(user.state, mode="observe")
    host.outcomes(6)
    run, events, _ = stored(host)
    found = [(each.action, each.enforced) for each in events if each.type == "loop_detected"]
    assert ([each for each in found if each[0] != "steer"], run.status) == (
        [*[("block", False)] * 3, ("halt", False)],
        "waiting",
    )


def test_a_report_waits_for_a_journal_that_cannot_be_written_and_is_stored_once(user):
    host = halted(user)
    (user.state / "runs.db").write_text("no database " * 100)
    host.record()
    assert "not in the journal yet" in (user.state / "activity/claude-user.fault").read_text()
    reports = {path: path.read_bytes() for path in (user.state / "outbox").iterdir()}
    (user.state / "runs.db").unlink()
    host.record()
    for path, data in reports.items():  # As if the recorder had been killed before it removed them.
        path.write_bytes(data)
    assert (len(reports), stored(host)[0].head.interventions) == (4, 4)


def test_the_configs_journal_and_webhooks_are_used(user):
    with serve_in_thread() as receiver:
        receiver.routes["/hook"] = Raw(204)
        config = f'journal = "mine.db"\n[[webhooks]]\nurl = "{receiver.url}/hook"\n'
        (user.work / "my.toml").write_text(config)
        halted(user, config=str(user.work / "my.toml")).record()
    sent = [
        (request.body["run"], request.body["action"] or request.body["type"]) for request in receiver.requests
    ]
    assert sent == [("claude-s1", each) for each in ("block", "block", "block", "halt")]
    assert "claude-s1" in user.run("runs", "my.toml")


def test_the_dashboard_needs_no_upstream_and_a_stop_can_be_marked(user):
    halted(user).record()

    def ask(path, body=None):
        data = body and json.dumps(body).encode()
        request = urllib.request.Request(server.url + path, data, {"content-type": "application/json"})
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
            return json.loads(response.read())

    with supervisor_serve(user.state) as server:
        [call] = ask("/api/runs/claude-s1/interventions/1")["calls"]
        assert (call["tool"], call["times"]) == ("Bash", 3)
        assert not ask("/api/runs/claude-s1/interventions/1/mark", {"verdict": "wrong"}).get("missing")
        assert ask("/api/marks")["label"] == "productive"
        with pytest.raises(urllib.error.HTTPError, match="404") as refusal:
            ask("/v1/chat/completions", {"model": "m"})
        assert b"only shows a journal" in refusal.value.read()
        refusal.value.close()
