"""The upstream, which answers each client as that client's current plan says."""

import itertools
import random
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from tests.gateway.simulation.texts import fact, notes_in, sentence, tags_in
from tests.servers import Call, Raw, Reply


@dataclass
class Plan:
    """How the model behaves during one request of a client's, and what it then saw and wrote.

    `steps` has `answer`, `call`, `babble` or `repeat` for each attempt, and the last one goes on.
    """

    steps: tuple[str, ...]
    path: str = ""
    """What a `repeat` asks to read."""
    notes: list[Counter] = field(default_factory=list)
    """Those in each attempt's request."""
    written: list[str] = field(default_factory=list)
    """The fact of each reply, except one that babbled: that is quarantined, and no part of a history."""


class Model:
    def __init__(self, seed):
        self.plans = {}
        self.mixed = []
        """The requests that did not have exactly one client's tag."""
        self.on_request = lambda: None
        self._seed = seed
        # Each client's calls are numbered from 1, so all clients get the same ids.
        self._serials = defaultdict(lambda: itertools.count(1))

    def __call__(self, request):
        if len(tags := tags_in(request.raw.decode())) != 1:
            self.mixed.append(request.body)
            return Raw(400, {"error": {"message": f"a request has the tags {sorted(tags)}"}})
        [tag] = tags
        plan, serial = self.plans[tag], next(self._serials[tag])
        step = plan.steps[min(len(plan.notes), len(plan.steps) - 1)]
        plan.notes.append(Counter(notes_in(request.body)))
        self.on_request()
        text = plan.path if step == "repeat" else sentence(random.Random(f"{self._seed} {tag} {serial}"), tag)
        if step == "babble":
            return Reply(loop=f"{text} ", size=100, delay=0.001)
        if step == "answer":
            plan.written.append(fact("assistant", text))
            return Reply(text, size=20)
        plan.written.append(fact("call", text, call_id := f"call_{serial}"))
        return Reply(calls=[Call("read", {"path": text}, call_id)], size=40)
