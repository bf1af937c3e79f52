"""Unmodified agents and coding tools, stuck on a failing tool, through a real `supervisor serve`."""

import itertools
import json
import shutil

import pytest

from tests.clients import kit
from tests.clients.command import actions
from tests.clients.kit import ANSWER, HEEDS, HOPELESS, NEEDS_HELP, Client, Moves
from tests.servers import Call, Reply, rules, server

pytestmark = pytest.mark.clients

FRAMEWORKS = {
    ("Pydantic AI", "with_pydantic_ai.py"): {
        "openai": "openai-chat:test-model",
        "responses": "openai-responses:gpt-5",
        "anthropic": "anthropic:claude-sonnet-5-5",
    },
    ("OpenAI Agents SDK", "with_openai_agents.py"): {"responses": "gpt-5"},
    ("LangChain", "with_langchain.py"): {
        "openai": "openai:test-model",
        "responses": "openai:gpt-5+responses",
        "anthropic": "anthropic:claude-sonnet-5-5",
    },
}


def commands(tool, key, failing, last):
    return Moves(Call(tool, {key: failing}), Call(tool, {key: "cat diary.txt"}), last)


SUBMIT = Reply(ANSWER, calls=[Call("bash", {"command": "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"})])
MINI = commands("bash", "command", "cat dog.txt", SUBMIT)
CODEX = commands("exec_command", "cmd", "cat dog.txt", Reply(ANSWER))
GEMINI = commands("run_shell_command", "command", "cat dog.txt", Reply(ANSWER))
CLIENTS = [
    *(
        Client(section, model, api, stream, program)
        for (section, program), models in FRAMEWORKS.items()
        for api, model in models.items()
        for stream in (False, True)
    ),
    Client("mini-swe-agent", "openai/test-model", "openai", False, moves=MINI),
    Client("mini-swe-agent", "anthropic/claude-sonnet-5-5", "anthropic", False, moves=MINI),
    Client("Codex CLI", "test-model", "responses", True, moves=CODEX),
    # For a model that it knows, Codex offers a tool with a grammar, which no other API has.
    Client("Codex CLI", "gpt-6.2-sol", "responses", True, moves=CODEX, fallback="responses"),
    Client("Gemini CLI", "gemini-2.5-flash", "gemini", True, moves=GEMINI),
    Client("Gemini CLI", "gemini-3-flash-preview", "gemini", True, moves=GEMINI, fallback="openai"),
]


@pytest.fixture(scope="module", params=CLIENTS, ids=str)
def client(request):
    from_pip, from_npm = kit.PROGRAMS
    is_cli = request.param.moves in (CODEX, GEMINI)
    if is_cli and not shutil.which("npm"):
        pytest.skip("the coding CLIs are installed with npm, which is not on PATH")
    if not (from_npm if is_cli else from_pip).exists():
        pytest.fail("the clients are not installed; run make test-clients", pytrace=False)
    return request.param


@pytest.fixture(scope="module")
def outcomes(client, tmp_path_factory):
    def prefix(body, end, whole=rules.prefix):
        return without_cache_marks(whole(body, end))

    with pytest.MonkeyPatch.context() as patch:
        for module in (rules, server):
            patch.setattr(module, "prefix", prefix)
        return kit.run(client, tmp_path_factory.mktemp("client"))


def without_cache_marks(value):
    """mini-swe-agent moves its mark to the newest message, whose string it makes a block to hold the mark."""

    def plain(table):
        table.pop("cache_control", None)
        if isinstance(table.get("content"), str):
            table["content"] = [{"type": "text", "text": table["content"]}]
        return table

    return json.loads(json.dumps(value), object_hook=plain)


def history(request):
    return without_cache_marks(next(filter(None, map(request.body.get, ("messages", "input", "contents")))))


def assert_hidden_turns_stay(requests):
    for before, after in itertools.pairwise(map(history, requests)):
        assert after[: len(before) - 1] == before[:-1]


def test_a_note_rescues_it(client, outcomes):
    outcome = outcomes[HEEDS]
    assert (outcome.succeeded, ANSWER in outcome.output) == (True, True), outcome.output
    assert (actions(outcome.events), outcome.fallback) == (["abort", "block"], [])
    assert {request.api for request in outcome.first} == {client.api}
    assert [request.raw.count(b"(Note ") for request in outcome.first] == [0, 1, 1, 1, 2, 2]
    assert not any(word in request.raw for request in outcome.first for word in (b"so glad", b"cut short"))
    assert_hidden_turns_stay(outcome.first)
    if client.moves is CODEX:
        assert {request.headers["thread-id"] for request in outcome.first} == {outcome.events[0]["run"]}


def test_a_fallback_rescues_it(outcomes):
    outcome = outcomes[NEEDS_HELP]
    assert (outcome.succeeded, ANSWER in outcome.output) == (True, True), outcome.output
    assert (actions(outcome.events), len(outcome.first)) == (["block", "escalate"], 4)
    assert [request.raw.count(b"(Note ") for request in outcome.fallback] == [2, 2]
    assert_hidden_turns_stay(outcome.fallback)


def test_a_halt_stops_it(outcomes):
    outcome = outcomes[HOPELESS]
    assert (outcome.succeeded, "halted this agent" in outcome.output) == (False, True), outcome.output
    assert (len(outcome.first), len(outcome.fallback)) == (4, 4)
    endings = [
        (event["status"], event["reason"]) for event in outcome.events if event["type"] == "run_finished"
    ]
    assert endings == [("halted", "loop")]
