"""`run` and `resume`, with a journal."""

import resource
import signal
import sqlite3
from contextlib import closing

import pytest

from tests.cli.harness import CONFIG, PATH, advised, call, events, model_server, wait_for

HELLO = '[agents.a]\nmain = "mine:main"\n', "async def main(ctx): return 'hello'"
DEPLOYING = CONFIG + 'tools = ["mine:deploy"]\n'
# Notes each call, and waits for the file `go`.
DEPLOY = """
import os, time
def deploy():
    with open("calls", "a") as calls:
        calls.write("x")
    print("deploying")
    while not os.path.exists("go"):
        time.sleep(0.01)
    return "deployed"
"""


def kinds(out):
    return [event["type"] for event in events(out)]


def deploying(process):
    while (line := process.stderr.readline()) != "deploying\n":
        assert line
    return process


def test_sigterm_lets_a_call_finish_and_resume_goes_on_from_it(start, command, tmp_path):
    code = f"""{DEPLOY}
import asyncio, signal, anyio
async def deploy_until_sigterm():
    heard, handler = asyncio.Event(), signal.getsignal(signal.SIGTERM)
    loop = asyncio.get_running_loop()
    signal.signal(signal.SIGTERM, lambda *given: (handler(*given), loop.call_soon_threadsafe(heard.set)))
    open("go", "w").close()
    deploy()
    await heard.wait()
    await anyio.wait_all_tasks_blocked()  # The shutdown has begun by then.
    return "deployed"
"""
    with model_server(call("deploy_until_sigterm"), "Done.") as (url, requests):
        config = CONFIG.format(url=url) + 'tools = ["mine:deploy_until_sigterm"]'
        process = deploying(start(config, "--json", code=code))
        process.terminate()
        before, err = process.communicate()
        assert (process.returncode, kinds(before)[-2:]) == (1, ["tool_finished", "run_suspended"])
        assert (advised(err), len(requests)) == (["resume", PATH], 1)
        code, after, err = command(*advised(err), "--json")
    assert (code, err, events(after)[-1]["output"]) == (0, "", "Done.")
    assert [event["seq"] for event in events(before + after)] == list(range(1, 8))
    assert (requests[1]["messages"][-1]["content"], (tmp_path / "calls").read_text()) == ("deployed", "x")


@pytest.mark.parametrize("idempotent", [False, True])
def test_a_call_that_outlasts_the_shutdown_runs_again_only_if_idempotent(
    start, command, tmp_path, idempotent
):
    with model_server(call("deploy"), "Done.") as (url, requests):
        config = f"shutdown_seconds = 0\n{DEPLOYING.format(url=url)}[tools.deploy]\n"
        process = deploying(start(config + "idempotent = true" * idempotent, code=DEPLOY))
        process.terminate()
        assert "[fixer] suspended: " in process.communicate()[0]
        (tmp_path / "go").touch()
        code, out, _ = command("resume", PATH)
    assert (code, len((tmp_path / "calls").read_text())) == (0, 1 + idempotent)
    assert ("[fixer] outcome unknown: the call to deploy" in out) is not idempotent
    assert ("unknown" in requests[1]["messages"][-1]["content"]) is not idempotent


def test_ctrl_c_cancels_and_says_how_to_reopen(start, command):
    with model_server(call("deploy"), "Done.") as (url, _):
        process = deploying(start(DEPLOYING.format(url=url), "--json", code=DEPLOY))
        process.send_signal(signal.SIGINT)
        out, err = process.communicate()
        run = events(out)[0]["run"]
        assert (process.returncode, events(out)[-1]["status"]) == (1, "cancelled")
        assert advised(err) == ["resume", PATH, "--run", run]
        assert "Calls whose outcome is unknown\n  deploy {}\n" in command("show", run, PATH)[1]
        code, out, _ = command("resume", PATH, "--run", run[:4])
    assert (code, out.splitlines()[-1]) == (0, "    Done.")
    assert out.startswith("[fixer] reopened: ")


def test_of_two_processes_that_resume_together_one_gets_the_run(start, spawn, tmp_path):
    barrier = """
if os.path.exists("racing"):
    open(f"ready {os.getpid()}", "w").close()
    while sum(name.startswith("ready") for name in os.listdir()) < 2:
        pass
"""
    with model_server(call("deploy"), "Done.") as (url, requests):
        config = DEPLOYING.format(url=url) + "[tools.deploy]\nidempotent = true"
        first = deploying(start(config, code=DEPLOY + barrier))
        first.kill()
        first.wait()
        (tmp_path / "racing").touch()
        racers = [spawn("resume", PATH, "--json") for _ in range(2)]
        wait_for(lambda: any(racer.poll() is not None for racer in racers))
        loser, winner = sorted(racers, key=lambda racer: racer.returncode is None)
        out, err = loser.communicate()
        assert (loser.returncode, out) == (0, "")
        assert "is not resumed: another process has it" in err
        (tmp_path / "go").touch()
        assert events(winner.communicate()[0])[-1]["output"] == "Done."
    assert (winner.returncode, len(requests), (tmp_path / "calls").read_text()) == (0, 2, "xx")


def test_unfinished_runs_are_pointed_out(start, run, command, project):
    with model_server(call("deploy"), "Done.") as (url, _):
        process = deploying(start(DEPLOYING.format(url=url), code=DEPLOY))
        [live] = events(command("runs", PATH, "--json")[1])
        refusal = f"error: run {live['id']} is in use by another process\n"
        assert (live["status"], command("resume", PATH, "--run", live["id"])) == ("running", (2, "", refusal))
        process.kill()
        process.wait()
        shown = command("show", live["id"], PATH)[1]
        assert "fixer: interrupted\n" in shown
        assert "Calls whose outcome is unknown\n  deploy {}\n" in shown
        code, _, err = run(DEPLOYING.format(url=url), code=DEPLOY)
    assert (code, err) == (
        0,
        f"note: the journal has 1 unfinished run; to continue: supervisor resume '{PATH}'\n",
    )
    (project / "agents.toml").write_text(DEPLOYING.format(url=url).replace("fixer", "renamed"))
    code, out, err = command("resume", PATH)
    assert (code, out) == (0, "")
    assert f"warning: run {live['id']} of 'fixer' is not resumed: {PATH} has no such agent\n" in err


@pytest.mark.parametrize(("on_halt", "last"), [("pause", "run_suspended"), ("stop", "run_finished")])
def test_a_run_that_needs_a_person_ends_the_command_and_a_message_continues_it(run, command, on_halt, last):
    policy = '[policy]\non_halt = "pause"' if on_halt == "pause" else ""
    with model_server(call("status"), "Done.") as (url, requests):
        config = CONFIG.format(url=url) + f'tools = ["mine:status"]\n[stop]\nturns = 1\n{policy}'
        code, out, err = run(config, "--json", code="def status(): return 'fine'")
        assert (code, kinds(out)[-1]) == (1, last)
        *words, option, _ = advised(err)
        if on_halt == "pause":
            code, out, again = command("resume", PATH)
            assert (code, again, len(requests)) == (1, err, 1)
        else:
            code, out, again = command(*words)
            assert (code, out, advised(again)) == (2, "", advised(err))
        code, out, _ = command(*words, option, "Wrap up now.")
    assert (code, out.splitlines()[-1]) == (0, "    Done.")
    assert ("[fixer] continued: " in out) is (on_halt == "pause")
    assert "Wrap up now." in str(requests[1]["messages"][-1]["content"])


def test_a_write_that_fails_stops_the_run_and_loses_nothing_committed(run, command, tmp_path):
    code = """
import os
def fetch(page: int):
    with open("calls", "a") as calls:
        print(page, file=calls)
    return os.urandom(45_000).hex()
"""

    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000, 1_000_000))

    with model_server(*(call("fetch", page=page) for page in range(8)), "Done.") as (url, _):
        config = CONFIG.format(url=url) + 'tools = ["mine:fetch"]\n[policy]\nobserve_only = true'
        code, before, err = run(config, "--json", code=code, preexec_fn=small_disk)
        *committed, last = events(before)
        assert (code, last["status"], last["reason"]) == (1, "failed", "journal_failed")
        assert err.startswith("error: the journal could not be written: ")
        assert "the disk is full" in err
        code, after, _ = command(*advised(err), "--json")
    assert (code, events(after)[-1]["output"]) == (0, "Done.")
    assert "tool_finished" in kinds(before)
    assert events(command("show", last["run"], PATH, "--json")[1])[0]["events"] == committed + events(after)
    calls = (tmp_path / "calls").read_text().split()
    assert len(calls) == len(set(calls))


@pytest.mark.parametrize(
    ("fault", "words", "commands"),
    [
        ("damaged", "damaged", [["run", PATH], ["prune", PATH, "--older-than=0s"]]),
        ("newer", "upgrade loop-supervisor", [["resume", PATH], ["runs", PATH]]),
    ],
)
def test_a_journal_that_cannot_be_trusted_is_refused_and_untouched(
    run, spawn, project, fault, words, commands
):
    assert run(HELLO[0], code=HELLO[1])[0] == 0
    journal = project / "runs.db"
    if fault == "newer":
        with closing(sqlite3.connect(journal)) as db:
            db.execute("PRAGMA user_version = 99")
    else:
        journal.write_bytes(journal.read_bytes()[:4096].ljust(journal.stat().st_size, b"\xff"))
    before = journal.read_bytes()
    for arguments in commands:
        process = spawn(*arguments, "--json")
        out, err = process.communicate()
        assert (process.returncode, out, err.count("\n")) == (2, "", 1)
        assert words in err
    assert journal.read_bytes() == before
    assert list(project.glob("runs.db?*")) == []


def test_without_a_journal_nothing_is_created_and_nothing_resumed(run, command, project):
    assert run("journal = false\n" + HELLO[0], code=HELLO[1])[0] == 0
    code, _, err = command("resume", PATH)
    assert (code, err.startswith(f"error: {PATH}: journal: it is false")) == (2, True)
    (project / "agents.toml").write_text(HELLO[0])
    code, out, err = command("resume", PATH, "--json")
    assert (code, out, err.startswith("note: nothing to resume")) == (0, "", True)
    assert command("resume", PATH, "--message", "Hi")[0] == 2
    assert command("prune", PATH, "--older-than", "1d")[0] == 2
    assert list(project.glob("runs.db*")) == []


def test_a_journal_that_cannot_be_made_names_the_key(run):
    code, out, err = run('journal = "mine.py/runs.db"\n' + HELLO[0], code=HELLO[1])
    assert (code, out) == (2, "")
    assert err.startswith(f"error: {PATH}: journal: no file can be made in ")
    assert err.endswith("or journal = false\n")
