"""The smoke test that every installation must pass."""

import json
import os
import re
import subprocess
import tomllib
import urllib.request
from pathlib import Path

from tests.cli.harness import CONFIG, call, model_server
from tests.gateway.kit import ANSWER
from tests.supervise.kit import STORY

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
ENV = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "GIT_DIR"))}


def sh(*command, cwd, **variables):
    env = ENV | {name: str(value) for name, value in variables.items()}
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def smoke_test(supervisor, folder):
    """Use each way in once, through the installed command."""
    assert sh(supervisor, "--version", cwd=folder) == f"loop-supervisor {PROJECT['version']}\n"
    assert "scan" in sh(supervisor, "--help", cwd=folder)
    assert "--since" in sh(supervisor, "scan", "--help", cwd=folder)
    _run_a_config(supervisor, folder)
    sh(supervisor, "scan", "runs.db", "--html", "report.html", cwd=folder)
    assert "function runView" in (folder / "report.html").read_text()
    _cure_a_loop_at_the_gateway(supervisor, folder)
    fresh_home = ("env", "-i", f"HOME={folder}", supervisor, "hook")
    sh(*fresh_home, "install", "opencode", cwd=folder)
    assert "opencode (user): installed, enforcing" in sh(*fresh_home, "status", cwd=folder)


def _run_a_config(supervisor, folder):
    (folder / "mytools.py").write_text(
        'def add(a: int, b: int):\n    """Add.\n\n    Exactly."""\n    return a + b'
    )
    with model_server(call("add", a=2, b=3), "It is 5.") as (url, requests):
        (folder / "agents.toml").write_text(CONFIG.format(url=url) + 'tools = ["mytools:add"]')
        out = sh(supervisor, "run", "agents.toml", "--json", cwd=folder)
    last = json.loads(out.splitlines()[-1])
    assert (last["type"], last["status"], last["output"]) == ("run_finished", "completed", "It is 5.")
    assert requests[1]["messages"][-1]["content"] == "5"


def _cure_a_loop_at_the_gateway(supervisor, folder):
    with model_server(STORY, ANSWER) as (url, _):
        command = [supervisor, "serve", "--upstream", url, "--port", "0", "--journal", "gateway.db"]
        with subprocess.Popen(command, cwd=folder, env=ENV, stderr=subprocess.PIPE, text=True) as gateway:
            try:
                address = re.search(r"listening on (\S+)", gateway.stderr.readline())[1]
                body = json.dumps({"model": "m", "messages": [{"role": "user", "content": "Go."}]}).encode()
                headers = {"Content-Type": "application/json"}
                request = urllib.request.Request(f"{address}/v1/chat/completions", body, headers)
                with urllib.request.urlopen(request, timeout=120) as response:
                    assert json.load(response)["choices"][0]["message"]["content"].endswith(ANSWER)
                with urllib.request.urlopen(f"{address}/metrics", timeout=120) as response:
                    assert b"# TYPE" in response.read()
            finally:
                gateway.terminate()
        assert gateway.returncode == 0
