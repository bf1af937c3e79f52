import os
import signal
import subprocess
import sys
import time
from importlib import metadata

import pytest

from tests.cli.harness import CONFIG, call, events, model_server
from tests.servers import Reply

CUSTOM = '[agents.a]\nmain = "mine:main"\n'
HELLO = "async def main(ctx): return 'hello'"
NOISY = """
import os, subprocess, sys
print("noise at import")
def run_tests(path: str):
    print("noise from print")
    os.write(1, b"noise from a descriptor\\n")
    subprocess.run([sys.executable, "-c", "print('noise from a subprocess')"])
    return "x" * 1000
"""
# Writes far more than a pipe holds, and then says on standard error that it got to its end.
FLOOD = """
import sys
async def main(ctx):
    for step in range(300):
        await ctx.report_progress(f"{step} " + "x" * 10_000)
    print("reached the end", file=sys.stderr)

    return "hello"
"""


def python(*args, **kwargs):
    return subprocess.run([sys.executable, *args], capture_output=True, text=True, timeout=60, **kwargs)


def test_json_output_holds_only_events_whatever_a_tool_prints(run):
    settings = 'tools = ["mine:run_tests"]\npreset = "code"\n[tools.run_tests]\nmax_result_chars = 200'
    with model_server(call("run_tests", path="."), "Fixed.") as (url, requests):
        code, out, err = run(CONFIG.format(url=url) + settings, "--json", code=NOISY)
    seen = events(out)
    assert code == 0
    assert [(e["seq"], e["agent"], e["type"]) for e in seen] == [
        (1, "fixer", "run_started"),
        (2, "fixer", "turn_committed"),
        (3, "fixer", "tool_finished"),
        (4, "fixer", "turn_committed"),
        (5, "fixer", "run_finished"),
    ]
    assert (seen[0]["preset"], seen[-1]["status"], seen[-1]["output"]) == ("code", "completed", "Fixed.")
    assert len(requests[1]["messages"][-1]["content"]) == 200
    assert err.count("noise") == 4


def test_a_pipe_gets_plain_lines_about_a_loop_and_the_answer(run):
    loop = Reply(loop="I will look at the test again. ")
    with model_server(loop, "Fixed.\n[fixer] failed: no") as (url, _):
        code, out, err = run(CONFIG.format(url=url))
    assert (code, err) == (0, "")
    *lines, first, second = out.splitlines()
    assert (first, second) == ("    Fixed.", "    [fixer] failed: no")
    happened = {line.partition(":")[0].removeprefix("[fixer] ") for line in lines}
    assert happened >= {"started", "loop detected", "quarantined", "aborted", "completed"}


@pytest.mark.parametrize(("table", "blocked"), [("", True), ("[tools.status]\npoll = true", False)])
def test_a_poll_declared_in_the_config_is_not_blocked(run, table, blocked):
    with model_server(*[call("status")] * 3, "Done.") as (url, _):
        config = CONFIG.format(url=url) + f'tools = ["mine:status"]\n{table}'
        code, out, _ = run(config, "--json", code="def status(): return 'the same'")
    assert (code, '"tool_blocked"' in out) == (0, blocked)


def test_one_failure_exits_1_and_spares_the_other_agents(run):
    config = CUSTOM + '[agents.b]\nmain = "mine:crash"'
    code, out, err = run(config, "--json", code=HELLO + "\nasync def crash(ctx): 1 / 0")
    failed = next(e["run"] for e in events(out) if e["agent"] == "b")
    advice = f"note: b failed; to reopen it: supervisor resume 'my project/agents.toml' --run {failed}\n"
    assert (code, err) == (1, advice)
    assert {e["agent"]: e["status"] for e in events(out) if "status" in e} == {
        "a": "completed",
        "b": "failed",
    }


def test_a_bad_config_exits_2_with_one_safe_line(run):
    code, out, err = run('"agents\\n\\u009b" = 1', "--json")
    assert (code, out) == (2, "")
    assert err == "error: my project/agents.toml: \"agents\\n\\x9b\": unknown key; did you mean 'agents'?\n"


def test_controls_in_an_answer_stay_text(run):
    answer = "é \x1b[2J \x9b \r \u2028 \u202e"
    code = f"async def main(ctx): return {answer!r} + '\\ud800'"
    raw = run(CUSTOM, "--json", code=code, env={"PYTHONIOENCODING": "ascii"})[1]
    assert events(raw)[-1]["output"] == answer + "\ufffd"
    assert raw.replace("\n", "").isprintable()
    plain = run(CUSTOM, code=code, env={"PYTHONIOENCODING": "ascii"})[1]
    assert plain.endswith(r"    \xe9 \x1b[2J \x9b \r \u2028 \u202e\ufffd" + "\n")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_without_a_journal_a_signal_cancels_runs_even_in_a_hung_tool(start, number):
    code = """
import threading
def hang():
    print("hanging")
    threading.Event().wait()
async def main(ctx): await ctx.call("hang")
"""
    process = start("journal = false\n" + CUSTOM + 'tools = ["mine:hang"]', "--json", code=code)
    assert process.stderr.readline() == "hanging\n"
    process.send_signal(number)
    out, err = process.communicate()
    assert (process.returncode, err) == (1, "")
    assert (events(out)[-1]["type"], events(out)[-1]["status"]) == ("run_finished", "cancelled")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_wakes_an_idle_loop_whichever_thread_gets_it(start, number):
    code = f"""
import signal, threading, time
def hang():
    time.sleep(0.3)  # Until the loop has nothing left to do.
    signal.pthread_kill(threading.get_ident(), {number:d})
    threading.Event().wait()
async def main(ctx): await ctx.call("hang")
"""
    process = start("journal = false\n" + CUSTOM + 'tools = ["mine:hang"]', "--json", code=code)
    out, err = process.communicate()
    assert (process.returncode, err) == (1, "")
    assert (events(out)[-1]["type"], events(out)[-1]["status"]) == ("run_finished", "cancelled")


@pytest.mark.parametrize("code", ["{}", "async def main(ctx): {}"], ids=["import", "loop"])
def test_ctrl_c_ends_code_that_never_yields(start, code):
    process = start(CUSTOM, code=code.format("print('stuck'); import time; time.sleep(600)"))
    assert process.stderr.readline() == "stuck\n"
    while process.poll() is None:
        process.send_signal(signal.SIGINT)
        time.sleep(0.7)
    assert (process.returncode, process.stderr.read()) == (1, "")


def test_a_blocked_reader_stalls_no_agent_and_loses_nothing(start):
    process = start(CUSTOM, "--json", code=FLOOD)
    assert process.stderr.readline() == "reached the end\n"
    assert [event["seq"] for event in events(process.communicate()[0])] == list(range(1, 303))
    assert process.returncode == 0


def test_a_reader_that_falls_far_behind_still_gets_every_answer(start):
    code = """
import sys, anyio, supervisor._cli.watch
supervisor._cli.watch._BUFFERED_EVENTS = 10
pipe_is_full = anyio.Event()
async def main(ctx):
    await ctx.report_progress("x" * 2_000_000)
    await anyio.wait_all_tasks_blocked()
    pipe_is_full.set()
    return "hello"
async def chatter(ctx):
    await pipe_is_full.wait()
    for step in range(100):
        await ctx.report_progress(str(step))
    print("reached the end", file=sys.stderr)
"""
    process = start(CUSTOM + '[agents.b]\nmain = "mine:chatter"', "--json", code=code)
    assert process.stderr.readline() == "reached the end\n"
    seen = events(process.communicate()[0])
    assert "events_missed" in [event["type"] for event in seen]
    assert sorted((e["agent"], e["output"]) for e in seen if "output" in e) == [("a", "hello"), ("b", None)]


def test_a_closed_pipe_is_quiet_and_the_work_goes_on(start):
    process = start(CUSTOM, code=FLOOD)
    process.stdout.close()
    assert (process.stderr.read(), process.wait()) == ("reached the end\n", 0)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_output_lost_to_a_full_disk_is_an_error(run):
    with open("/dev/full", "w") as full:
        code, _, err = run(CUSTOM, code=HELLO, stdout=full)
    assert (code, err) == (1, "error: the output could not be written: No space left on device\n")


def test_the_version_and_a_clash_with_supervisord_are_reported(tmp_path):
    alone = python("-m", "supervisor", "--version", cwd=tmp_path)
    assert (alone.stdout, alone.stderr) == (f"loop-supervisor {metadata.version('loop-supervisor')}\n", "")
    (tmp_path / "supervisor-4.2.5.dist-info").mkdir()
    (tmp_path / "supervisor-4.2.5.dist-info/METADATA").write_text("Name: supervisor\nVersion: 4.2.5\n")
    assert "separate environments" in python("-m", "supervisor", "--version", cwd=tmp_path).stderr


def loaded_by(statement):
    return set(python("-c", f"import sys; {statement}; print(*sys.modules)", check=True).stdout.split())


def test_importing_the_library_loads_no_extra_client_or_command():
    heavy = {"torch", "transformers", "aiohttp", "typer", "click", "pydantic"}
    assert heavy & loaded_by("import supervisor") == set()


def test_importing_the_library_does_not_load_rich():
    assert "rich" not in loaded_by("import supervisor")
