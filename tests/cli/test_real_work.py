"""Agents that a config alone equips: a workspace, a checklist, an MCP server, restarts."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

from tests.cli.harness import CONFIG, call, events, model_server, wait_for

SERVER = Path(__file__).parents[1] / "tools" / "mcp_server.py"
GIT = "git -c user.name=T -c user.email=t@example.com"


def test_a_false_claim_is_sent_back_until_pytest_passes(start, project, monkeypatch):
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    (repo := project / "repo").mkdir()
    (repo / "sums.py").write_text("def add(a, b):\n    return a - b\n")
    (repo / "test_sums.py").write_text("from sums import add\ndef test_add():\n    assert add(2, 2) == 4\n")
    subprocess.run(f"git init -q && git add . && {GIT} commit -qm start", shell=True, cwd=repo, check=True)
    pytest = json.dumps([sys.executable, "-B", "-m", "pytest", "-q", "-p", "no:cacheprovider"])
    settings = f"""
        workspace = "repo"
        checklist = [
            {{ command = {pytest}, name = "tests" }}, {{ git_clean = true }}, {{ files_changed = ["**"] }},
        ]
    """
    script = [
        "All tests pass.",
        call("search"),
        call("write_file", path="runs.db", content="gone"),
        call("edit_file", path="sums.py", old_text="a - b", new_text="a + b"),
        call("run_command", command=f"{GIT} commit -qam fix"),
        call("finish_task", summary="It subtracted."),
    ]
    with model_server(*script) as (url, requests):
        process = start('journal = "repo/runs.db"' + CONFIG.format(url=url) + settings)
        out, err = process.communicate()
    assert (process.returncode, err, out.splitlines()[-1]) == (0, "", "    It subtracted.")
    assert out.count("sent back") == 1
    assert "[fixer] sent back: these checks failed: tests; files changed: **\n" in out
    rejection, files, overwrite = (request["messages"][-1]["content"] for request in requests[1:4])
    assert "FAILED test_sums.py::test_add" in rejection
    assert files.split() == ["sums.py", "test_sums.py"]
    assert "belongs to the supervisor's journal" in overwrite


def test_an_agent_outlives_its_mcp_server(start, project):
    server = f"""
        mcp = ["helper"]
        [mcp.helper]
        command = {json.dumps([sys.executable, str(SERVER), "."])}
        only = ["hold", "pid"]
        prefix = "my_"
    """
    with model_server(call("my_hold"), call("my_pid"), "Done.") as (url, requests):
        process = start(CONFIG.format(url=url) + server, "--json")
        wait_for((project / "calls").exists)
        os.kill(int((project / "starts").read_text()), signal.SIGKILL)
        out, err = process.communicate()
    assert (process.returncode, err, events(out)[-1]["output"]) == (0, "", "Done.")
    restarts = [each for each in events(out) if each["type"] == "tool_server_restarted"]
    assert [(each["server"], each["detail"]) for each in restarts] == [
        ("helper", "it was killed by signal 9")
    ]
    _, second = (project / "starts").read_text().split()
    assert "unknown" in requests[1]["messages"][-1]["content"]
    assert requests[2]["messages"][-1]["content"] == second


def test_a_lead_asks_its_specialist_and_its_typed_output_is_printed_as_json(start):
    team = """
        agents = ["counter"]
        output_schema = { type = "object", required = ["failures"], properties.failures.type = "integer" }
        [agents.counter]
        provider = "small"
    """
    script = [call("counter", task="Count the failures"), "Two.", '{"failures": "two"}', '{"failures": 2}']
    with model_server(*script) as (url, requests):
        process = start(CONFIG.format(url=url) + team)
        out, err = process.communicate()
    assert (process.returncode, err, len(requests)) == (0, "", 4)
    assert requests[2]["messages"][-1]["content"] == "Two."
    assert json.loads(out.splitlines()[-1]) == {"failures": 2}


def test_a_transient_agent_is_restarted_up_to_its_limit(run):
    config = '[agents.a]\nmain = "mine:main"\nrestart = "transient"\nmax_restarts = 1\nrestart_seconds = 90'
    code, out, _ = run(config, code="async def main(ctx): raise ValueError('no luck')")
    assert code == 1
    assert "[a] restarted: it failed (ValueError: no luck), and starts again in 0.5 s\n" in out
    assert "[a] failed: it reached its limit of 1 on restarts" in out
    assert "in 90 seconds" in out


def test_a_priced_agent_with_a_small_window_is_compacted_and_stops_at_its_cost(run):
    provider = 'model = "small"\ncontext_window = 4000\nprice = { input = 10_000, output = 20_000 }'
    settings = 'tools = ["mine:fetch"]\nstop.cost = 1\npolicy.on_halt = "pause"'
    code = "import os\ndef fetch(page: int): return os.urandom(3000).hex()"
    with model_server(*(call("fetch", page=page) for page in range(9))) as (url, requests):
        code, out, _ = run(CONFIG.format(url=url).replace('model = "small"', provider) + settings, code=code)
    assert (code, len(requests), out.count(", cost 0.2500\n")) == (1, 4, 4)
    assert "[fixer] compacted: from about " in out
    assert "[fixer] paused: Cost(1) was reached" in out
