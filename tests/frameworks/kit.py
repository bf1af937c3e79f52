"""What the frameworks' hosts share. A host is an agent with one tool, `look`, behind its adapter."""

import uuid
from typing import NamedTuple

from supervisor import Policy
from supervisor.policy import ProgressPolicy
from supervisor.testing import Reply, _as_reply, call
from tests.runtime.kit import ANSWER

STUCK = call("look", at="porch")
QUESTION = "Where is the dog?"
MARK = "(Note "
STALLING = [STUCK, STUCK, *(call("look", at=at) for at in ("attic", "barn", "cellar")), ANSWER]
LABELS = [f"Label the {a} {b}." for a in ("red", "old", "big", "wet") for b in ("hen", "van", "mug", "oak")]
EAGER = Policy(progress=ProgressPolicy(hint_at=0.2))
"""It gives a model that is `STALLING` a hint."""


class Seen(NamedTuple):
    """A message, as a model got it."""

    role: str
    text: str
    call_id: str | None = None


class Script:
    """Plays the steps of a `Scripted` in any thread. A step may be a function of the messages.

    With `counted_ids`, ids are like a test model's, and so are the same in every conversation.
    """

    def __init__(self, steps, *, counted_ids=False):
        self.steps, self.counted_ids = steps, counted_ids
        self.requests, self.temperatures = [], []

    def __call__(self, seen, temperature=None):
        """Return the reply as an OpenAI-style dict, with an `id`."""
        step = self.steps[min(len(self.requests), len(self.steps) - 1)]
        self.requests.append(seen)
        self.temperatures.append(temperature)
        reply: Reply = _as_reply(step(seen) if callable(step) else step)
        if reply.error:
            raise reply.error
        serial = len(seen) if self.counted_ids else uuid.uuid4().hex
        calls = [
            {
                "id": each.id or f"call_{serial}_{at}",
                "type": "function",
                "function": {"name": each.name, "arguments": each.arguments},
            }
            for at, each in enumerate(reply.calls)
        ]
        return {"role": "assistant", "id": f"msg_{serial}", "content": reply.text, "tool_calls": calls}

    @property
    def notes(self):
        """The roles of the messages that have a note, in each request."""
        return [[each.role for each in seen if MARK in each.text] for seen in self.requests]


class Host:
    """`run` takes a history of dicts, and returns the answer. `name` is the conversation's."""

    def __init__(self, script, look=lambda at: "No such place.", policy=None, *, temperature=None):
        self.script = Script(script) if isinstance(script, list) else script
        self.events, self.ran, self.temperature = [], [], temperature
        self.settings = {"policy": policy, "on_event": self.events.append}

        def tool(at: str, limit: int = 0):
            """Look in a place."""
            self.ran.append(at)
            return look(at)

        tool.__name__ = "look"
        self.tool = tool
        self.restart()

    def restart(self):
        """Forget all that a new process would not have."""
        self.adapter = self.new_adapter()
        self.agent = self.new_agent()

    @property
    def verdicts(self):
        return [(event.kind, event.action) for event in self.events if event.type == "loop_detected"]


def asked(text=QUESTION):
    return [{"role": "user", "content": text}]
