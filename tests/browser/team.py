"""A team's traffic through a gateway, whose outcomes are known."""

import json
import time
from contextlib import asynccontextmanager, closing

from supervisor._journal.location import open_store
from tests import servers
from tests.gateway.kit import ANSWER, LOOP, asking, fetch, gateway

TOKEN, READ_ONLY = "the-token-of-the-operator", "the-token-that-only-reads"
KEYS = {"alice": "the-key-that-alice-holds", "bob": "the-key-that-bob-holds"}
OPERATOR = {"x-supervisor-token": TOKEN}
DAY = 86400
TOOL = "read"


def respond(received):
    """The task's first word says what the model does."""
    messages = received.body["messages"]
    task = messages[0]["content"]
    if task.startswith("Babble"):
        return servers.Reply(LOOP * 40, size=40)
    if task.startswith("Loop") or (task.startswith("Stumble") and len(messages) < 11):
        return servers.Reply(
            calls=[servers.Call(received.body["tools"][0]["function"]["name"], {"path": "a"})]
        )
    return ANSWER


class Team:
    def __init__(self, running, journal):
        self.running, self.url, self._journal = running, running.url, journal

    async def converse(self, user, task, *, model="small", agent="coder", mode="observe", tool=TOOL):
        """Return the run's id."""
        headers = {"authorization": f"Bearer {KEYS[user]}", "user-agent": agent}
        headers |= {"x-supervisor-mode": mode} if user == "bob" else {}
        body = asking("openai", task, model=model, tools=[{"type": "function", "function": {"name": tool}}])
        for _ in range(12):
            answer = await fetch(self.running, "openai", body, headers)
            if answer.status != 200:
                assert b"halted this agent" in answer.raw
                break
            body["messages"].append(reply := answer.json["choices"][0]["message"])
            if not reply.get("tool_calls"):
                break
            body["messages"].append(
                {"role": "tool", "tool_call_id": reply["tool_calls"][0]["id"], "content": "No such file."}
            )
        return answer.headers["x-supervisor-run"]

    async def api(self, path, body=None):
        answer = await fetch(self.running, f"/api/{path}", body, OPERATOR)
        assert answer.status == 200, answer.raw
        return json.loads(answer.raw)

    async def mark_wrong(self, run):
        found = (await self.api(f"runs/{run}/timeline"))["interventions"]
        stop = next(each for each in found if each["action"] != "steer")
        await self.api(f"runs/{run}/interventions/{stop['number']}/mark", {"verdict": "wrong"})

    def age(self, run, days):
        then = time.time() - days * DAY
        with closing(open_store(self._journal)) as store:
            store._query("UPDATE runs SET created = ?, updated = ? WHERE id = ?", then, then, run)

    async def work_a_month(self):
        """In the last 7 days: 7 conversations, 1 stopped, 3 that would be, 1 of them recovered, 1 wrong."""
        self.age(await self.converse("alice", "Loop long ago"), 20)
        self.age(await self.converse("alice", "Answer early in the week"), 3)
        self.age(await self.converse("alice", "Stumble on the config", model="large"), 3)
        await self.mark_wrong(await self.converse("alice", "Loop until the build is done", tool="poll"))
        await self.converse("alice", "Loop on the lockfile")
        await self.converse("bob", "Loop on the fixture", mode="enforce", agent="fixer")
        await self.converse("bob", "Answer about the porch", model="large")
        await self.converse("bob", "Answer about the garden", agent="")


@asynccontextmanager
async def team(journal, monkeypatch):
    """Alice is observed, and Bob chooses for each conversation."""
    variables = {"OPS_TOKEN": TOKEN, "VIEW_TOKEN": READ_ONLY} | {name.upper(): KEYS[name] for name in KEYS}
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    keys = {"alice": {"token_env": "ALICE", "mode": "observe"}, "bob": {"token_env": "BOB"}}
    table = {"token_env": "OPS_TOKEN", "read_token_env": "VIEW_TOKEN", "keys": keys}
    async with (
        servers.serve(respond) as upstream,
        gateway(journal, upstream=f"{upstream.url}/v1", **table) as running,
    ):
        upstream.checking = False  # A local server takes a tool of any name.
        yield Team(running, journal)


async def sign_in(page, token=TOKEN):
    await page.get_by_label("Token").fill(token)
    await page.get_by_role("button", name="Open the dashboard").click()
