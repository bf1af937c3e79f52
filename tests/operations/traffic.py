"""Conversations that go the same way each time, so that one can be observed and then enforced."""

import sqlite3
import tomllib
from contextlib import asynccontextmanager, closing
from typing import NamedTuple

import tomli_w

from supervisor._config.loading import load_policy
from supervisor.policy._section import merged
from supervisor.testing import Reply, Scripted, call
from tests.gateway.kit import ANSWER, fetch, gateway

OBSERVE = "[policy]\nobserve_only = true\n"
CHORUS = "Row, row, row your boat, gently down the stream.\n"


class Step(NamedTuple):
    """A reply, and what the client answers: a result for each call, or else a message."""

    reply: Reply
    answer: str | None = None


def calls(tool, result, times, **arguments):
    return [Step(Reply(calls=[call(tool, **arguments)]), result)] * times


def poll(tool="job_status", times=8):
    job = {"job": "build-17"}
    return [
        *calls(tool, "The job is at the linking stage.", times - 1, **job),
        *calls(tool, "Passed: 41 tests.", 1, **job),
    ]


def loop(tool="read", times=30):
    return calls(tool, "Error: no such file or directory.", times, path="notes.txt")


def echoes(times):
    """Its first intervention is a steer, and the others are stops."""
    return [Step(Reply("I am afraid that I cannot find that anywhere in the house."), "Go on.")] * times


def forget_transcript(journal, run):
    with closing(sqlite3.connect(journal)) as database, database:
        database.execute("DELETE FROM records WHERE run = ? AND kind = 'message'", (run,))


class Model(Scripted):
    """Gives the step that its client has come to. It insists on a step that the gateway stops."""

    def __init__(self):
        self.step = None
        super().__init__([lambda request: self.step.reply], chunk_chars=64)


class Team:
    def __init__(self, running, model):
        self.running, self._model = running, model
        self.run = None
        """The id of the conversation that was played last."""

    async def play(self, name, steps, *, between=lambda: None, named=True, model="small", **headers):
        """Return the first stop, if there is one. The conversation ends in an answer, unless it is halted."""
        history = [{"role": "user", "content": f"Please see to {name}."}]
        headers = {f"x-supervisor-{key}": each for key, each in (headers | {"run": name * named}).items()}
        for step in [*steps, Step(Reply(ANSWER))]:
            self._model.step = step
            answer = await fetch(self.running, "openai", {"model": model, "messages": history}, headers)
            if answer.status != 200:
                assert answer.json["error"]["code"] == "supervisor_halted"
                break
            history.append(reply := answer.json["choices"][0]["message"])
            made = reply.get("tool_calls") or ()
            history += ({"role": "tool", "tool_call_id": each["id"], "content": step.answer} for each in made)
            if not made:
                history.append({"role": "user", "content": step.answer or "Thanks. Where was the dog?"})
            between()
        self.run = answer.headers.get("x-supervisor-run", name)
        return next(iter(await self.stops(self.run)), None)

    async def stops(self, run):
        found = (await fetch(self.running, f"/api/runs/{run}/timeline")).json["interventions"]
        return [each["number"] for each in found if each["action"] != "steer"]

    async def mark(self, run, number, verdict):
        path = f"/api/runs/{run}/interventions/{number}/mark"
        assert (await fetch(self.running, path, {"verdict": verdict})).status == 200

    async def setting(self, run, number):
        answer = await fetch(self.running, f"/api/runs/{run}/interventions/{number}/setting")
        assert answer.status == 200, answer.raw
        return answer.json


@asynccontextmanager
async def team(journal, folder, config=OBSERVE, **table):
    (folder / "config.toml").write_text(config, "utf-8")
    policy = load_policy(folder / "config.toml")
    async with gateway(journal, model := Model(), policy=policy, **table) as running:
        yield Team(running, model)


def enforcing(config, setting):
    """The config once the setting is in it, and it no longer only observes."""
    pasted = tomllib.loads(setting["toml"])
    assert pasted == setting["changes"]
    return tomli_w.dumps(merged(merged(tomllib.loads(config), pasted), {"policy": {"observe_only": False}}))
