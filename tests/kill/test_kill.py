"""`kill -9` at seeded moments, with `supervisor resume` after each. KILLS chooses how many."""

import itertools
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

import pytest

from supervisor._journal.records import pending_approvals, whole_history
from supervisor._journal.sqlite import SqliteStore
from tests.kill import model, workers
from tests.kill.person import Person, item_of, objection
from tests.servers import serve_in_thread

KILLS = int(os.environ.get("KILLS", 10))
SEED = int(os.environ.get("KILL_SEED", 0))
CONFIG = """
journal = "runs.db"

[providers.model]
kind = "openai"
base_url = "{url}/v1"
model = "model"

[agents.worker]
provider = "model"
instructions = "worker"
task = "Work through the list."
tools = ["workers:charge", "workers:look"]

[agents.lead]
provider = "model"
instructions = "lead"
main = "workers:lead"
tools = ["workers:charge", "workers:look", "workers:pay"]

[agents.buyer]
provider = "model"
instructions = "buyer"
task = "Buy what is needed."
tools = ["workers:charge", "workers:pay", "workers:broker"]
"""
_HANG_SECONDS = 120
_AIMED = {0: "approval_requested", 3: "approval_decided"}
"""Two of every five kills come just after one of these events."""
_CALLS_FROM_CODE = 3
"""In each of the lead's rounds."""


class Job:
    """The config's runs, from their start to their end, in as many processes as that takes."""

    def __init__(self, folder, server):
        self.folder, self.server = folder, server
        folder.mkdir()
        shutil.copy(workers.__file__, folder)
        (folder / "config.toml").write_text(CONFIG.format(url=server.url))
        (folder / "effects.log").touch()
        self.printed = []
        """The events that each process printed."""
        self.person = Person(folder / "runs.db")
        self.pending = []
        """The events of the requests that waited when the journal was last read."""

    def live(self, events=None, seconds=0.0, kind=""):
        """Run one process, and kill it `seconds` after that many `events` of a `kind`. Returns its code."""
        with self._start("resume" if self.printed else "run", "config.toml", "--json") as process:
            (watchdog := threading.Timer(_HANG_SECONDS, process.send_signal, [signal.SIGABRT])).start()
            try:
                lines = self._follow(process.stdout, events, kind)
                if events is not None:
                    time.sleep(seconds)
                    process.kill()
                lines += process.stdout
                process.wait()
            finally:
                watchdog.cancel()
                process.kill()
        self.printed.append([json.loads(line) for line in lines if line.endswith(b"\n")])
        return process.returncode

    def answer_at_rest(self):
        """Answer one request by command, while no process has its run. Returns whether there was one."""
        if request := next(filter(self.person.is_asked, self.pending), None):
            with self._start(*self.person.command(request)) as process:
                process.communicate()
            assert process.returncode == 0
        return request is not None

    def _start(self, *arguments):
        paths = os.pathsep.join(filter(None, [str(Path(__file__).parents[2]), os.environ.get("PYTHONPATH")]))
        env = os.environ | {"LIFE": str(len(self.printed)), "PYTHONPATH": paths}
        command = [sys.executable, "-m", "supervisor", *arguments]
        return subprocess.Popen(command, cwd=self.folder, env=env, stdout=subprocess.PIPE)

    def _follow(self, output, events, kind):
        """The person answers all but the event that the process is killed at."""
        lines, count = [], 0
        while count != events and (line := output.readline()):
            lines.append(line)
            event = json.loads(line)
            count += event["type"].startswith(kind)
            if count != events:
                for request in filter(self.person.is_asked, (*self.pending, event)):
                    self.person.leave_order(request)
        return lines

    def stored(self):
        """Each agent's head, events and history. Read from a copy, to leave recovery to the next process."""
        copy = self.folder / f"copy-{len(self.printed)}"
        copy.mkdir(exist_ok=True)
        for file in self.folder.glob("runs.db*"):
            shutil.copy(file, copy)
        with closing(SqliteStore(copy / "runs.db", read_only=True)) as store:
            found = [
                (
                    run.head,
                    list(map(json.loads, store.events(run.id, 0, 10**6))),
                    whole_history(store, run.id),
                )
                for run in store.runs()
            ]
            pending = {(e.run, e.seq) for run in store.runs() for e in pending_approvals(store, run.id)}
        self.pending = [e for _, events, _ in found for e in events if (e["run"], e["seq"]) in pending]
        shutil.rmtree(copy)
        assert len({head.agent for head, _, _ in found}) == len(found), "an agent was launched twice"
        return {run[0].agent: run for run in found}

    def effects(self):
        lines = (self.folder / "effects.log").read_text().splitlines()
        return [(int(life), name, item) for life, name, item in map(str.split, lines)]

    def requests(self, agent):
        histories = (request.body["messages"] for request in self.server.requests)
        return [messages for messages in histories if messages[0]["content"] == agent]


def check_the_journal(job, stored):
    """All that was printed is stored as it was, and each turn's event has its message."""
    for _, events, history in stored.values():
        assert [event["seq"] for event in events] == list(range(1, len(events) + 1))
        turns = [(event["turn"], event["text"]) for event in events if event["type"] == "turn_committed"]
        assert turns == list(enumerate(message.text for message in history if message.role == "assistant"))
    printed = list(itertools.chain(*job.printed))
    assert len({(event["run"], event["seq"]) for event in printed}) == len(printed)
    for event in printed:
        assert stored[event["agent"]][1][event["seq"] - 1 : event["seq"]] == [event], "an event was lost"


def check_the_approvals(job, stored):
    """Each request is pending or has the person's outcome, and only what was approved has begun."""
    events = [event for _, events, _ in stored.values() for event in events]
    asked = {(e["run"], e["call_id"]): e for e in events if e["type"] == "approval_requested"}
    shown = {key: (event["tool"], item_of(event["arguments"])) for key, event in asked.items()}
    assert len(set(shown.values())) == sum(e["type"] == "approval_requested" for e in events), "asked twice"
    decided = [((e["run"], e["call_id"]), e) for e in events if e["type"] == "approval_decided"]
    waiting = [(event["run"], event["call_id"]) for event in job.pending]
    assert sorted([*waiting, *(key for key, _ in decided)]) == sorted(asked), "a request was lost"
    assert sum(head.approvals for head, _, _ in stored.values()) == len(waiting)

    for key, event in decided:
        reason = objection(*job.person.answered[key])
        assert (event["outcome"], event.get("detail")) == ("denied" if reason else "approved", reason)
    begun = {(name, item) for _, name, item in job.effects() if name == "pay"}
    begun |= {("broker", messages[1]["content"]) for messages in job.requests("broker")}
    assert begun <= {shown[key] for key, e in decided if e["outcome"] == "approved"}, "it was not approved"


def finished_items(stored):
    """The items of the model's calls that the journal has a result for."""
    items = set()
    for _, events, history in stored.values():
        ids = {event["call_id"] for event in events if event["type"] == "tool_finished"}
        calls = (call for message in history for call in message.tool_calls)
        items |= {item_of(call.arguments) for call in calls if call.id in ids}
    from_code = [e for e in stored["lead"][1] if e["type"] == "tool_finished" and "call_" not in e["call_id"]]
    return items | {f"code-{event['tool']}-{at // _CALLS_FROM_CODE}" for at, event in enumerate(from_code)}


def check_the_end(job, stored, tally):
    assert {agent: head.status for agent, (head, _, _) in stored.items()} == dict.fromkeys(
        model.STEPS, "completed"
    )
    assert json.loads(stored["lead"][1][-1]["output"]) == [list(range(workers.ROUNDS)), "helped"]
    done = Counter((name, item) for _, name, item in job.effects())
    assert max(Counter(job.effects()).values()) == 1, "one process made a call twice"
    tally["idempotent calls run again"] += sum(done.values()) - len(done)

    for agent, (_, events, history) in stored.items():
        prompts = workers.ROUNDS if agent in ("lead", "helper") else 1
        assert sum(message.role == "user" for message in history) == prompts
        assert sum(message.role == "assistant" for message in history) == prompts * (model.STEPS[agent] + 1)
        for before, after in itertools.pairwise(job.requests(agent)):
            assert after[: len(before)] == before, "a history went back on what was sent"
            tally["replies asked for again"] += after == before

        ends = [event for event in events if event["type"] == "tool_finished"]
        unknown = {event["call_id"] for event in ends if event["outcome_unknown"]}
        results = {message.tool_call_id: message.text for message in history if message.role == "tool"}
        calls = [call for message in history for call in message.tool_calls]
        denied = sum(bool(objection(call.name, item_of(call.arguments))) for call in calls)
        assert len(ends) == len(calls) - denied + _CALLS_FROM_CODE * workers.ROUNDS * (agent == "lead")
        tally["calls denied"] += denied
        assert not any(event["is_error"] for event in ends if event["call_id"] not in unknown)
        tally["outcomes reported as unknown"] += len(unknown)
        for call in calls:
            item = item_of(call.arguments)
            if reason := objection(call.name, item):
                assert results[call.id].endswith(reason)
            elif call.name in model.BELOW:
                assert results[call.id] == stored[call.name][1][-1]["output"]
            elif call.id in unknown:
                assert call.name in ("charge", "pay")
                assert "outcome is unknown" in results[call.id]
            else:
                assert done[call.name, item]
                assert results[call.id].startswith(f"Done with {item}")


def play(job, rng, tally):
    """Kill and resume until the runs have ended."""
    finished = set()
    while True:
        moment = ()
        if tally["kills"] < KILLS and (kind := _AIMED.get(tally["kills"] % 5)):
            moment = rng.randint(1, 3), rng.uniform(0, 0.02), kind
        elif tally["kills"] < KILLS and job.printed and rng.random() < 0.1:
            moment = 0, rng.uniform(0, 0.7)  # as it starts up, opens the journal and claims the runs
        elif tally["kills"] < KILLS:
            moment = rng.randint(8, 40), rng.uniform(0, 0.04)
        asked = len(job.server.requests), len(job.effects())
        code, stored = job.live(*moment), job.stored()
        assert code in (0, -signal.SIGKILL)

        check_the_journal(job, stored)
        check_the_approvals(job, stored)
        charges = Counter(item for _, name, item in job.effects() if name != "look")
        assert set(charges.values()) <= {1}, "a side effect was repeated"
        assert not finished & {item for _, _, item in job.effects()[asked[1] :]}, "a finished call ran again"
        finished = finished_items(stored)

        unfinished = any(head.status != "completed" for head, _, _ in stored.values())
        if code and unfinished:
            tally["kills"] += 1
            tally["kills with a request pending"] += bool(job.pending)
            tally["kills with a child's request pending"] += any(
                e["caller_run"] != e["run"] for e in job.pending
            )
            tally["kills during work"] += asked != (len(job.server.requests), len(job.effects()))
            if tally["answers at rest"] < KILLS / 5:
                tally["answers at rest"] += job.answer_at_rest()
        else:
            check_the_end(job, stored, tally)
            tally["runs completed"] += len(stored)
            tally["events printed"] += sum(map(len, job.printed))
            return


@pytest.mark.timeout(600 + 10 * KILLS)
@pytest.mark.usefixtures("cold_starts")
def test_a_killed_process_loses_nothing_and_repeats_nothing(tmp_path):
    rng, tally = random.Random(SEED), Counter()
    for number in itertools.count():
        with serve_in_thread(model.respond) as server:
            play(Job(tmp_path / str(number), server), rng, tally)
        if tally["kills"] >= KILLS:
            break
    print(dict(tally))
    assert tally["kills during work"] > KILLS / 3
    assert tally["kills with a request pending"]
    assert tally["answers at rest"]
    assert tally["calls denied"]
