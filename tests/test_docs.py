"""The manual says what the code does."""

import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path
from textwrap import dedent

import msgspec
import pytest
import tomli_w

from supervisor import Policy, events
from supervisor._config.loading import load_config
from tests import servers
from tests.fleet import postgres, temporal
from tests.frameworks import NO_TELEMETRY

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FLEET = ROOT / "docs/fleet.md"
FRAMEWORKS = ROOT / "docs/frameworks.md"
WITH_OWN_TESTS = (FLEET, FRAMEWORKS, ROOT / "docs/supervise.md")
KEYS = dict.fromkeys(["OPENAI_API_KEY", "ANTHROPIC_API_KEY", "ISSUES_KEY"], "not-a-real-key")
SMALLEST = {
    "providers": {"small": {"kind": "openai", "base_url": "http://127.0.0.1:9/v1", "model": "m"}},
    "agents": {"fixer": {"provider": "small", "task": "Fix it", "tools": ["mytools:job_status"]}},
}


def blocks(page, language):
    return list(map(dedent, re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)))


def every_block(language, pages):
    found = [
        pytest.param(block, id=f"{page.stem}-{at}", marks=[pytest.mark.model] if "Local(" in block else [])
        for page in pages
        for at, block in enumerate(blocks(page, language))
    ]
    return pytest.mark.parametrize("block", found)


def run_python(code, folder, **variables):
    arguments, env = [sys.executable, "-W", "error", "-c", code], os.environ | KEYS | NO_TELEMETRY | variables
    return subprocess.check_output(arguments, cwd=folder, env=env, text=True, timeout=60)


@every_block("python", [page for page in PAGES[1:] if page not in WITH_OWN_TESTS])
def test_python_examples_run(block, tmp_path):
    run_python(block, tmp_path)


def test_the_readme_example_runs_a_tool_and_prints_the_answer(tmp_path):
    [block] = blocks(PAGES[0], "python")
    with servers.serve_in_thread(servers.Reply(calls=[servers.Call("run_tests", {})]), "Fixed.") as model:
        printed = run_python(block.replace("http://127.0.0.1:8080", model.url), tmp_path)
    assert "ToolFinished(" in printed
    assert printed.endswith("\nFixed.\n")


def test_the_framework_examples_are_short_and_stop_a_stuck_model(tmp_path):
    def stuck(request):
        call_id, function = (
            f"call_{len(model.requests)}",
            {"name": "read", "arguments": '{"path": "dog.txt"}'},
        )
        calls = [{"id": call_id, "type": "function", "function": function}]
        choice = {
            "index": 0,
            "finish_reason": "tool_calls",
            "message": {"role": "assistant", "tool_calls": calls},
        }
        bodies = {
            "openai": {"object": "chat.completion", "created": 1, "choices": [choice]},
            "responses": {
                "created_at": 1,
                "output": [{"type": "function_call", "call_id": call_id, **function}],
            },
        }
        return servers.Raw(200, {"id": f"reply_{call_id}", "model": "m", **bodies[request.api]})

    examples, [printed] = blocks(FRAMEWORKS, "python"), blocks(FRAMEWORKS, "text")
    assert [len(example.splitlines()) <= 15 for example in examples] == [True] * 4
    # One process runs them all, since these packages take seconds to import. They leave their clients open.
    code = f"""
import warnings, supervisor
warnings.simplefilter("ignore", ResourceWarning)
for example in {examples!r}:
    try:
        exec(example, {{"__name__": "__main__"}})
    except supervisor.Halted as halt:
        print(halt)
"""
    with servers.serve_in_thread(stuck) as model:
        assert run_python(code, tmp_path, OPENAI_BASE_URL=f"{model.url}/v1") == printed * 4
    assert len(model.requests) == 4 * 6


@pytest.mark.fleet
def test_the_fleet_example_runs(tmp_path, database):
    [block] = blocks(FLEET, "python")
    with temporal.running() as address:
        run_python(block, tmp_path, JOURNAL_URL=database, TEMPORAL_ADDRESS=address)
    assert postgres.sql(database, "SELECT status FROM loop_supervisor.runs") == [("completed",)]


def merged(below, above):
    tables = isinstance(below, dict) and isinstance(above, dict)
    return below | {key: merged(below.get(key), each) for key, each in above.items()} if tables else above


@every_block("toml", PAGES)
def test_config_examples_load(block, tmp_path, monkeypatch):
    hook = {"SLACK_WEBHOOK_URL": "https://example.com/slack", "HOOK_SECRET": "whsec_" + "abcd" * 8}
    for name, value in (KEYS | hook).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "mytools.py").write_text("def run_tests(): ...\ndef job_status(): ...\n")
    config = merged(SMALLEST, tomllib.loads(block))
    priced = {name: {"price": {"input": 1, "output": 1}} for name in config["providers"]}
    (tmp_path / "agents.toml").write_text(tomli_w.dumps(merged({"providers": priced}, config)))
    try:
        agents = load_config(tmp_path / "agents.toml").agents
        assert [entry.agent.name for entry in agents if entry.is_launched] == ["fixer"]
    finally:
        sys.modules.pop("mytools", None)


def test_links_lead_somewhere():
    links = [(page, to) for page in PAGES for to in re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text())]
    assert links
    assert [(page.name, to) for page, to in links if not (page.parent / to).exists()] == []


def test_every_policy_default_is_documented():
    page = (ROOT / "docs/policy.md").read_text()
    for name, default in msgspec.to_builtins(Policy()).items():
        if isinstance(default, dict):
            assert f"`{name}`" in page
        else:
            assert msgspec.json.decode(re.search(rf"\| `{name}` \| `(.*?)`", page)[1]) == default


def test_every_event_field_is_documented():
    page = (ROOT / "docs/events.md").read_text()
    shared = {*events.Event.__struct_fields__, "intervention", "turn", "monitor", "kind", "evidence"}
    for kind in (getattr(events, name) for name in events.__all__):
        if isinstance(kind, type) and issubclass(kind, events.Event) and kind is not events.Event:
            row = re.search(rf"^\| `{kind.__struct_config__.tag}` \|.*", page, re.MULTILINE)[0]
            assert [name for name in set(kind.__struct_fields__) - shared if f"`{name}`" not in row] == []
