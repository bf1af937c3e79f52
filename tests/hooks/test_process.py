"""The installed command, as a process: it fails open, and is safe beside copies of itself."""

import json
import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from supervisor._hooks.options import Options
from supervisor._hooks.session import Session
from tests.hooks.kit import InstalledHost, User, denial, until_recorded


@pytest.fixture
def user(tmp_path):
    user = User(tmp_path)
    yield user
    until_recorded(user.state)


def test_it_guards_and_its_interventions_reach_the_journal_with_no_server(user):
    host = InstalledHost(user)
    assert "last ran    never" in user.run("hook", "status")
    host.prompt()
    assert host.outcomes(6) == "..DDDH"
    until_recorded(user.state)
    assert "claude-s1  claude  halted" in user.run("runs")
    status = user.run("hook", "status")
    assert ("claude (user): installed, enforcing" in status, "s ago" in status) == (True, True)


def test_the_recorder_starts_on_a_python_whose_spawn_has_no_setsid(user, monkeypatch):
    def spawn_as_in_conda(*arguments, spawn=os.posix_spawn, setsid=False, **settings):
        if setsid:
            raise NotImplementedError("posix_spawn: setsid unavailable on this platform")
        started.append(spawn(*arguments, **settings))

    started, session = [], Session(Options(cli="claude", state=str(user.state)), "s1")
    monkeypatch.setattr(os, "posix_spawn", spawn_as_in_conda)
    session._start_recorder()
    [recorder] = started
    assert (os.getpgid(recorder), os.waitpid(recorder, 0)[1]) == (recorder, 0)


def test_parallel_calls_lose_no_result(user):
    host = InstalledHost(user)
    tools = [host.tool(f"cat part{n}.txt") for n in range(8)]
    with ThreadPoolExecutor(8) as pool:
        assert not any(pool.map(lambda tool: host.send("PreToolUse", **tool), tools))
        assert not any(pool.map(lambda tool: host.send("PostToolUse", **tool, tool_response="Empty."), tools))
    assert host.outcomes(3) == "..D"
    until_recorded(user.state)
    events = json.loads(user.run("show", "claude-s1", user.state / "runs.db", "--json"))["events"]
    assert [len(event["tools"]) for event in events if event["type"] == "turn_committed"] == [8, 1, 1, 1]


@pytest.mark.parametrize(
    ("event", "cause"),
    [
        ("", "JSONDecodeError"),
        ("[1]", "not a JSON object"),
        ('{"hook_event_name": "PreToolUse"}', "no session_id"),
        ('{"hook_event_name": "PreToolUse", "session_id": "s"}', "no tool_name"),
        pytest.param("[" * 100_000, "nested too deeply", id="deep"),
    ],
)
def test_a_bad_event_passes_and_status_says_why(user, event, cause):
    assert InstalledHost(user).deliver(event) == {}
    assert cause in user.run("hook", "status", expect=1)


def test_odd_text_is_only_text(user):
    host = InstalledHost(user)
    host.session = "../../$(touch x)\0\ud800"
    assert host.outcomes(3, "cat \ud800 \x1b[2J", "\udfff\0: not found") == "..D"
    until_recorded(user.state)
    assert "\x1b" not in user.run("show", "claude-")
    assert [path.name for path in user.home.parent.iterdir() if path.name not in ("home", "work")] == []
    assert list(user.work.iterdir()) == []


@pytest.mark.parametrize("damage", [b"", b"\x00garbage", b"\x92\xa0\x81\xa5guard\x05"])
def test_a_damaged_state_blocks_nothing_and_guarding_goes_on(user, damage):
    host = InstalledHost(user)
    host.batches = False
    assert host.outcomes(2) == ".."
    [state] = (user.state / "sessions").glob("*/*")
    state.write_bytes(damage)
    assert host.outcomes(3) == "..D"
    assert "state was damaged" in user.run("hook", "status", expect=1)


def test_a_full_disk_blocks_nothing_and_no_halt_outlasts_it(user):
    host = InstalledHost(user)
    host.batches = False
    assert host.outcomes(6) == "..DDDH"
    until_recorded(user.state)
    host.before = "ulimit -f 0; "
    assert (host.prompt("Try again."), host.outcomes(3)) == ({}, "...")
    assert "last fault" in user.run("hook", "status", expect=1)
    host.before = ""
    assert host.outcomes(1) == "."


def test_a_state_folder_that_cannot_be_made_blocks_nothing(user):
    host = InstalledHost(user)
    host.batches = False
    shutil.rmtree(user.state)
    user.state.write_text("")
    assert host.outcomes(3) == "..."
    assert "it cannot write in" in user.run("hook", "status", expect=1)


def test_a_removed_installation_blocks_nothing(user):
    host = InstalledHost(user)
    host.command = host.command.replace(sys.executable, "/gone/python")
    assert host.outcomes(3) == "..."


def test_a_config_applies_and_once_it_has_gone_bad_blocks_nothing(user):
    (config := user.work / "my.toml").write_text("[policy.signature]\nrepeats = 2\n")
    host = InstalledHost(user, "--config", "my.toml")
    host.batches = False
    assert host.outcomes(2) == ".D"
    until_recorded(user.state)
    assert ("claude-s1" in user.run("runs"), list(user.work.iterdir())) == (True, [config])
    config.write_text("[tools.Bash\n")
    assert host.outcomes(3) == "..."
    assert "its config cannot be used" in user.run("hook", "status", expect=1)


def test_a_projects_own_modules_are_not_imported(user):
    for name in ("supervisor", "msgspec", "signal"):
        (user.work / f"{name}.py").write_text("raise SystemExit(2)")
    user.variables["PYTHONSAFEPATH"] = "1"
    host = InstalledHost(user)
    user.variables = {"PYTHONPATH": ".", "PATH": user.variables["PATH"]}
    assert denial([host.call() for _ in range(3)][-1])


def test_it_loads_nothing_that_is_slow_to_import(user):
    host = InstalledHost(user)
    host.prompt()
    host.call()
    event = json.dumps({"hook_event_name": "PreToolUse", "session_id": "s1", **host.tool("ls")})
    command = host.command.replace(" -E ", " -X importtime -E ").partition(" 2>")[0]
    loaded = {
        line.rpartition("| ")[2].strip()
        for line in user.shell(["sh", "-c", command], input=event).stderr.split("\n")
    }
    assert "supervisor._guard.core" in loaded
    assert not loaded & {
        "anyio",
        "typer",
        "sqlite3",
        "inspect",
        "pathlib",
        "supervisor._guard.stream_monitor",
    }


def test_a_damaged_bundle_of_code_is_written_again(user):
    host = InstalledHost(user)
    host.batches = False
    host.prompt()
    [bundle] = (user.state / "bundles").iterdir()
    whole, outcomes = bundle.read_bytes(), ""
    for damaged in (b"garbage " * 9, whole[:50_000], whole[:50_000] + bytes(50_000) + whole[100_000:]):
        bundle.write_bytes(damaged)
        outcomes += host.outcomes(1)
        assert bundle.read_bytes() != damaged
    assert (outcomes, "fault" in user.run("hook", "status")) == ("..D", False)


def test_a_module_that_has_changed_is_not_taken_from_the_bundle(user):
    program = f"""if True:
        import sys
        from supervisor._hooks.bundle import Bundle
        sys.meta_path.insert(0, bundle := Bundle({str(user.state)!r}))
        import mine
        from supervisor._hooks.folder import write_cache
        print(mine.WORD, bundle.is_stale)
        write_cache({str(user.state)!r}, "bundles", bundle.name, bundle.dump())
    """
    printed = []
    for word in ("old", None, "newer", None):
        if word:
            (user.work / "mine.py").write_text(f"WORD = {word!r}")
        printed.append(user.shell([sys.executable, "-c", program]).stdout.strip())
    assert printed == ["old True", "old False", "newer True", "newer False"]
