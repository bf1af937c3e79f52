"""What the gateway has promised to keep, and the audit of that through its API."""

import json
from collections import Counter
from urllib.parse import quote

from tests.gateway.kit import fetch
from tests.gateway.simulation.texts import facts_of

_PAGE = 40


class Ledger:
    def __init__(self, gateway):
        self._gateway = gateway
        self.counts = Counter()
        """How often each thing happened, so that a test can tell that it did."""
        self._facts = {}
        """Each with the request that first had it."""
        self._turns = {}
        """For each request: its last message, its blocked turns and its reply, which one page must have."""
        self._pages, self._tasks = {}, {}
        self._marked, self._recordings = set(), {}

    def expect(self, request, facts, turn):
        for fact in facts:
            self._facts.setdefault(fact, request)
        self._turns[request] = turn

    def pruned(self, runs):
        self._facts, self._turns = {}, {}
        for run in runs:
            self._pages.pop(run, None)
            self._tasks.pop(run, None)

    async def audit(self):
        runs = await self._runs()
        assert self._pages.keys() <= set(runs), "a run has gone"
        for run in runs:
            task, page = await self._page(run)
            assert task == self._tasks.setdefault(run, task), f"the task of {run} has changed"
            before, self._pages[run] = self._pages.get(run, []), page
            assert len(page) >= len(before), f"the page of {run} has shrunk"
            for position, (old, new) in enumerate(zip(before, page, strict=False)):
                assert set(old) <= set(new), f"message {position} of {run} has changed"
        pages = [[fact for message in page for fact in message] for page in self._pages.values()]
        shown = {fact for page in pages for fact in page}
        lost = {fact: request for fact, request in self._facts.items() if fact not in shown}
        assert not lost, f"on no page: {lost}"
        for request, turn in self._turns.items():
            assert any(_in_order(turn, page) for page in pages), f"no page has {request} in order: {turn}"
        exported = await self._marks()
        for name, recording in self._recordings.items():
            assert exported.get(name) == recording, f"the mark {name} has changed"

    async def mark(self, rng, count):
        """Mark some interventions. A steer has a recording only if it was wrong."""
        found = []
        for run in sorted(self._pages, key=self._pages.get):  # Not by id, which is random.
            timeline = await self._get(f"runs/{quote(run, safe='')}/timeline")
            found += ((run, each["number"], each["action"]) for each in timeline["interventions"])
        found = [each for each in found if each[:2] not in self._marked]
        for run, number, action in rng.sample(found, min(count, len(found))):
            later = [f"{run}/{other}" for its, other in self._marked if its == run and other > number]
            verdict = "wrong" if action == "steer" else rng.choice(("right", "wrong"))
            route = f"/api/runs/{quote(run, safe='')}/interventions/{number}/mark"
            answer = await fetch(self._gateway, route, {"verdict": verdict})
            assert (answer.status, answer.json) == (200, {"number": number, "verdict": verdict})
            exported = await self._marks()
            if verdict == "wrong":  # A later recording then starts before this intervention.
                self._recordings |= {name: exported[name] for name in later}
            recording = exported[name := f"{run}/{number}"]
            assert recording["label"] == ("stuck" if verdict == "right" else "productive")
            assert recording["messages"]
            self._marked.add((run, number))
            self._recordings[name] = recording
            self.counts["marks"] += 1

    async def _runs(self):
        listed = await self._get(f"runs?limit={_PAGE}")
        runs = listed["runs"]
        while listed["next"]:
            listed = await self._get(f"runs?limit={_PAGE}&cursor={quote(listed['next'], safe='')}")
            runs += listed["runs"]
        return [run["id"] for run in runs]

    async def _page(self, run):
        """Return a run's task, and the facts of each of its messages."""
        messages = []
        while True:
            page = await self._get(f"runs/{quote(run, safe='')}?start={len(messages)}&limit={_PAGE}")
            messages += page["messages"]
            if len(messages) >= page["length"]:
                return page["task"], list(map(facts_of, messages))
            assert page["messages"], f"the page of {run} ends before its length"

    async def _marks(self):
        answer = await fetch(self._gateway, "/api/marks")
        assert answer.status == 200, answer.raw
        return {record["id"]: record for record in map(json.loads, answer.raw.splitlines())}

    async def _get(self, route):
        answer = await fetch(self._gateway, f"/api/{route}")
        assert answer.status == 200, (route, answer.raw)
        return answer.json


def _in_order(facts, page):
    rest = iter(page)
    return all(fact in rest for fact in facts)
