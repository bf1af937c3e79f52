"""A client that plays one conversation through any front end."""

import copy
import json
from dataclasses import dataclass, field

from supervisor import Policy
from supervisor._guard.markers import own_words
from supervisor.testing import Scripted
from tests.conformance.front_ends import result

START = 1_800_000_000.0


@dataclass
class World:
    """`script` is the model's, and `look` gives the tool's result for a place."""

    script: list
    look: object = lambda at: "No such place."
    policy: Policy = field(default_factory=Policy)
    stop: object = None
    now: float = START

    def new_model(self):
        return Scripted(self.script, chunk_chars=64)


class Client:
    """`got` has the text and the places looked at of each reply, or "halt"."""

    def __init__(self, front_end):
        self.front_end, self.world = front_end, front_end.world
        self.history, self.times, self.got = [], [], []
        self.halted = False

    def say(self, text, role="user"):
        self.add({"role": role, "content": text})

    def add(self, message):
        self.history.append(message)
        self.times.append(self.world.now)

    async def step(self, *, keep=True, tool_seconds=0):
        """Get a reply, and run its calls. Return whether it had any."""
        reply = await self.front_end.ask(copy.deepcopy(self.history))
        if reply is None:
            self.halted = True
            self.got.append("halt")
            return False
        refused, calls = reply.pop("refused", {}), reply.get("tool_calls") or ()
        places = {call["id"]: json.loads(call["function"]["arguments"])["at"] for call in calls}
        self.got.append(
            (own_words(reply["content"] or ""), [at for id_, at in places.items() if id_ not in refused])
        )
        if keep:
            self.add(reply)
            self.world.now += tool_seconds
            for call in calls:
                self.add(result(call, refused.get(call["id"]) or self.world.look(places[call["id"]])))
        return bool(calls)

    async def work(self, edit=None, limit=30):
        """Go on until a reply has no calls, or the run halts."""
        for _ in range(limit):
            if not await self.step():
                return
            if edit:
                edit(self.history)
        raise AssertionError(f"{self.front_end.name} never stopped the loop")


def add_default_argument(history):
    for call in (call for message in history for call in message.get("tool_calls") or ()):
        call["function"]["arguments"] = json.dumps({"limit": 10} | json.loads(call["function"]["arguments"]))
