"""A team's week, played against a real `supervisor serve` with the vendors' SDKs."""

import json
import tomllib
from collections import Counter
from functools import partial
from types import SimpleNamespace
from urllib.parse import quote

import anthropic
import anyio
import openai
import pytest
import tomli_w

from tests.access.kit import bearer
from tests.access.test_reload import hang_up
from tests.gateway.kit import ANSWER, LOOP, User, history_of
from tests.journal.conftest import path  # noqa: F401  (a journal in each store)
from tests.journal.serving import run_command, serving
from tests.servers import Call, Reply, serve

pytestmark = pytest.mark.anyio

OPERATOR, READER = "operator-token-0123456789", "reader-token-0123456789"
KEYS = {name: f"{name}-key-0123456789abcdef" for name in ("alice", "bob", "carol")}
APIS = {"alice": "openai", "bob": "anthropic", "carol": "responses"}
FILES = {
    "parser.py": "def parse(source): return build_tree(tokenize(source))",
    "lexer.py": "class Lexer keeps a cursor and yields one token at a time",
    "README": "Install with make, then run the examples in order",
}
POLLS = 8
REFUSED = openai.APIStatusError, anthropic.APIStatusError


def model(request):
    """What it does is the first word of the task."""
    history = json.dumps(history_of(request))
    results = sum(map(history.count, ('"role": "tool"', '"tool_result"', '"function_call_output"')))
    if "Ramble" in history:
        reply = {"text": ANSWER if "(Note" in history or results else "Anna looked about. " + LOOP * 80}
    elif "Insist" in history:
        reply = {"calls": [Call("read", {"path": "gone.txt"})]}
    elif "Deploy" in history and results < POLLS:
        reply = {"calls": [Call("deployment", {"id": 7})]}
    elif ("Review" in history and results < len(FILES)) or ("Crawl" in history and results < 2):
        reply = {"calls": [Call("read", {"path": list(FILES)[results]})]}
    elif "Crawl" in history:
        return Reply(LOOP, size=1).failing("stall", 5)
    else:
        reply = {"text": ANSWER}
    return Reply(**reply, size=100, usage=(100, 10))


class Team:
    def __init__(self, server, config_path, config):
        self.server, self.path, self.config = server, config_path, config
        self.gateway = SimpleNamespace(url=f"http://{server._address}")

    def user(self, name, **options):
        return User(APIS[name], key=KEYS[name], model="small", retries=2, **options)

    async def converse(self, name, task, steps=12, **options):
        """Return the last reply, after at most that many requests."""
        user = self.user(name, **options).say(task)
        for step in range(steps):
            if not (said := await user.ask(self.gateway)).calls:
                break
            [(_, tool, arguments)] = said.calls
            deployed = "It is live on all three hosts." if step == POLLS - 1 else "Rolling out."
            user.give(said, FILES.get(arguments["path"], "No such file.") if tool == "read" else deployed)
        return said

    async def api(self, route, body=None):
        token = READER if body is None else OPERATOR
        answer = await anyio.to_thread.run_sync(self.server.fetch, f"/api/{route}", body, bearer(token))
        assert answer.status == 200, answer.text
        return answer.json

    async def report(self):
        done = await anyio.to_thread.run_sync(run_command, "report", self.path, "--since", "7d", "--json")
        return json.loads(done.stdout)

    async def reload(self):
        self.path.write_text(tomli_w.dumps(self.config))
        assert (await anyio.to_thread.run_sync(hang_up, self.server)).startswith("note: reloaded")


@pytest.fixture
async def week(path, tmp_path, monkeypatch):  # noqa: F811
    variables = {"TEAM_TOKEN": OPERATOR, "SUPERVISOR_READ_TOKEN": READER}
    for name, token in (variables | {f"{name.upper()}_TOKEN": key for name, key in KEYS.items()}).items():
        monkeypatch.setenv(name, token)
    async with serve(model) as upstream:
        price = {"input": 100, "output": 0}  # A request costs 0.01.
        keys = {name: {"token_env": f"{name.upper()}_TOKEN", "spend_cap": 5} for name in KEYS}
        config = {
            "journal": str(path),
            "retain": "30d",
            "policy": {"observe_only": True},
            "providers": {
                "small": {"kind": "openai", "base_url": f"{upstream.url}/v1", "model": "s1", "price": price}
            },
            "gateway": {"port": 0, "token_env": "TEAM_TOKEN", "keys": keys},
        }
        (config_path := tmp_path / "team.toml").write_text(tomli_w.dumps(config))
        with serving(config_path) as server:
            yield Team(server, config_path, config), upstream


def figures(report, *names):
    return [
        report[name] for name in names or ("conversations", "stopped", "would_stop", "recovered", "wrong")
    ]


async def test_a_team_observes_reviews_and_then_enforces(week):
    team, upstream = week

    # Three users send 30 conversations: 24 are good work, five are loops, and one only looks like a loop.
    for name in KEYS:
        for number in range(4):
            named = {"x-supervisor-run": f"review-{number}"} if number % 2 else None
            assert (await team.converse(name, f"Review module {number}", headers=named)).text == ANSWER
            assert (await team.converse(name, f"Say where dog {number} is", style="stream")).text == ANSWER
    for name, task in (("alice", "Insist on it"), ("alice", "Insist again"), ("bob", "Insist on it")):
        assert (await team.converse(name, task)).calls
    for name in ("bob", "carol"):
        assert (await team.converse(name, "Ramble on")).text.count(LOOP) == 80
    assert (await team.converse("carol", "Deploy release 7")).text == ANSWER

    report = await team.report()
    assert figures(report) == figures(await team.api("report")) == [30, 0, 6, 1, 0]
    assert figures(report, "tokens", "cost") == pytest.approx(
        [110 * len(upstream.requests), 0.01 * len(upstream.requests)]
    )
    by = {
        name: {row["name"]: figures(row, "conversations", "would_stop") for row in rows}
        for name, rows in report["by"].items()
    }
    assert by["user"] == {"alice": [10, 2], "bob": [10, 2], "carol": [10, 2]}
    assert by["agent"] == {"AsyncOpenAI/Python": [20, 4], "AsyncAnthropic/Python": [10, 2]}
    assert by["model"] == {"s1": [30, 6]}
    assert by["tool"] == {"read": [3, 3], None: [2, 2], "deployment": [1, 1]}
    assert by["kind"] == {"repeated_call": [4, 4], "verbatim": [2, 2]}
    assert (await team.api("runs"))["attention"] == 6

    # The false alarm is found by its task and marked. Its setting would change no other run.
    [alarm] = (await team.api("runs?search=deploy+release"))["runs"]
    interventions = (await team.api(f"runs/{alarm['id']}/timeline"))["interventions"]
    first = next(each["number"] for each in interventions if each["action"] != "steer")
    stop = f"runs/{alarm['id']}/interventions/{first}"
    await team.api(f"{stop}/mark", {"verdict": "wrong"})
    marked, setting = await team.report(), await team.api(f"{stop}/setting")
    assert figures(marked) == [30, 0, 6, 1, 1]
    assert marked["loop_tokens"] == report["loop_tokens"] - alarm["loop_tokens"] > 0
    assert (setting["effect"]["stopped"], setting["effect"]["freed"]) == (6, 1)

    # With that setting, enforcing stops the loops, and lets the deployment be.
    team.config["policy"] = tomllib.loads(setting["toml"])["policy"]
    await team.reload()
    assert (await team.converse("carol", "Deploy release 8")).text == ANSWER
    assert (await team.converse("alice", "Review module 9")).text == ANSWER
    assert (await team.converse("carol", "Ramble some more")).text.count(LOOP) < 3
    for name in ("alice", "bob"):
        with pytest.raises(REFUSED, match="halted this agent"):
            await team.converse(name, "Insist once more")
    assert figures(await team.report()) == [35, 3, 6, 2, 1]

    # A runaway is cancelled in mid-reply, and its SDK does not try again.
    async def cancel_it():
        while not (hung := upstream.requests[asked + 2 :]) or hung[0].sent < 2:
            await anyio.sleep(0.01)
        [run] = (await team.api("runs?status=running"))["runs"]
        assert (await team.api(f"runs/{quote(run['id'], safe='')}/cancel", {}))["status"] == "cancelled"
        await hung[0].ended.wait()

    asked = len(upstream.requests)
    with anyio.fail_after(60):
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(cancel_it)
            with pytest.raises(REFUSED, match="cancelled this conversation"):
                await team.converse("bob", "Crawl the site")
    assert len(upstream.requests) == asked + 3

    # One user's cap stops only that user.
    spent = {row["name"]: row["cost"] for row in (await team.report())["by"]["user"]}
    team.config["gateway"]["keys"]["alice"]["spend_cap"] = spent["alice"] + 0.025
    await team.reload()
    statuses = Counter()
    for number in range(5):
        for name in KEYS:
            statuses[name, await status_of(partial(team.converse, name, f"Say where cat {number} is"))] += 1
    assert statuses == {("alice", 200): 3, ("alice", 402): 2, ("bob", 200): 5, ("carol", 200): 5}


async def status_of(ask):
    try:
        await ask()
    except REFUSED as error:
        return error.status_code
    return 200
