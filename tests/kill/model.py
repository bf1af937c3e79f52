"""A model with no memory: each step follows from the history that it is sent."""

import itertools
import random

from tests.servers import Call, Reply

STEPS = {"worker": 12, "lead": 2, "helper": 2, "buyer": 3, "broker": 2, "clerk": 2}
"""How many turns of calls each agent makes for a prompt."""
BELOW = {"buyer": "broker", "broker": "clerk", "clerk": None}
"""The agents that pay, each with the one that it calls, once, in its second turn."""

_samples = itertools.count()


def respond(request):
    """Like a real one, it words a reply anew when asked again. So a lost turn cannot pass for kept."""
    messages = request.body["messages"]
    agent = messages[0]["content"]
    turn = sum(message["role"] == "assistant" for message in messages)
    wording = random.Random(next(_samples))
    text = " ".join("".join(wording.choices("abcdefghijklmnopqrstuvwxyz", k=6)) for _ in range(6))
    if turn % (STEPS[agent] + 1) == STEPS[agent]:
        return Reply(text, size=8, delay=0.001)
    calls = [Call(name, {"task" if name in BELOW else "item": item}) for name, item in calls_of(agent, turn)]
    return Reply(text, calls=calls, size=12, delay=0.001)


def calls_of(agent, turn):
    rng = random.Random(f"{agent} {turn}")
    names = rng.choices(["charge", "charge", "look"], k=rng.randint(1, 3))
    if agent in BELOW:
        names = ["pay", rng.choice(["pay", "charge"]), *filter(None, [turn == 1 and BELOW[agent]])]
    return [(name, f"{agent}-{rng.randbytes(6).hex()}") for name in names]
