"""The manual's links and config fragments, and the examples that need a server of the tests'."""

import re
import sys
import tomllib

import pytest
import tomli_w

from supervisor._config.loading import load_config
from tests import servers
from tests.docs.examples import KEYS, PAGES, ROOT, blocks, name_of, run_python
from tests.fleet import postgres, temporal

FLEET = ROOT / "docs/fleet.md"
FRAMEWORKS = ROOT / "docs/frameworks.md"
SMALLEST = {
    "providers": {"small": {"kind": "openai", "base_url": "http://127.0.0.1:9/v1", "model": "m"}},
    "agents": {"fixer": {"provider": "small", "task": "Fix it", "tools": ["mytools:job_status"]}},
}


@pytest.mark.docs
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


@pytest.mark.parametrize(
    "block",
    [
        pytest.param(block, id=f"{name_of(page)}-{at}")
        for page in PAGES
        for at, block in enumerate(blocks(page, "toml"))
    ],
)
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
