"""Real `supervisor worker` processes, and what befalls them. FLEET_RUNS chooses how many runs."""

import asyncio
import json
import os
import random
import re
import secrets
import shutil
import signal
import subprocess
import sys
from collections import Counter
from contextlib import ExitStack, contextmanager

import aiohttp
import anyio
import pytest

from supervisor._journal.records import whole_history
from tests import servers
from tests.fleet import postgres, shop, temporal
from tests.journal.kit import reading
from tests.operations.kit import ANSWER, LOOP, Api, command, process

pytestmark = [pytest.mark.anyio, pytest.mark.fleet]

RUNS = int(os.environ.get("FLEET_RUNS", 200))
STEPS = 6
SHARED = """
journal = "{journal}"

[temporal]
address = "{address}"
task_queue = "{queue}"
takeover_seconds = 6
max_runs = {most}

[providers.model]
kind = "openai"
base_url = "{url}/v1"
model = "model"
"""


def respond(request):
    """It words each reply and call anew when asked again, so a lost turn cannot pass for kept."""
    messages = request.body["messages"]
    words = " ".join("".join(random.choices("abcdefghijklmnopqrstuvwxyz", k=6)) for _ in range(5))
    if (turn := sum(message["role"] == "assistant" for message in messages)) == STEPS:
        return servers.Reply(words, size=40)
    items = [f"{messages[0]['content']}-{turn}-{secrets.token_hex(4)}" for _ in range(1 + turn % 2)]
    return servers.Reply(words, calls=[servers.Call("charge", {"item": item}) for item in items], size=40)


def write_config(folder, journal, address, url, rest, most=1000):
    shared = SHARED.format(journal=journal, address=address, queue=secrets.token_hex(4), url=url, most=most)
    (folder / "fleet.toml").write_text(shared + rest)


@contextmanager
def started(folder, name, output):
    with (folder / output).open("w") as out, (folder / f"{output}.err").open("w") as err:
        arguments = [sys.executable, "-m", "supervisor", name, "fleet.toml", "--json"]
        with subprocess.Popen(arguments, cwd=folder, stdout=out, stderr=err) as running:
            try:
                yield running
            finally:
                running.kill()


def printed(file):
    return [json.loads(line) for line in file.read_text().splitlines(keepends=True) if line.endswith("\n")]


async def eventually(condition):
    with anyio.fail_after(240):
        while not condition():
            await anyio.sleep(0.2)


def unfinished(events):
    return {e["run"] for e in events if e["agent"] != "helper"} - {
        e["run"] for e in events if e["type"] == "run_finished"
    }


@pytest.mark.parametrize("fault", ["kill", "freeze", "postgres", "drain"])
async def test_every_run_completes_with_no_lost_turn_and_no_repeated_effect(
    tmp_path, temporal_address, fault
):
    shutil.copy(shop.__file__, tmp_path)
    agents = "".join(
        f'[agents.a{at}]\nprovider = "model"\ntask = "job{at}"\ntools = ["shop:charge"]\n'
        + ('main = "shop:manager"\n' if at % 10 == 0 else "")
        for at in range(RUNS)
    )
    everyone = RUNS + len(range(0, RUNS, 10))
    first, second = tmp_path / "first", tmp_path / "second"
    with postgres.running() as database, servers.serve_in_thread(respond) as model:
        write_config(tmp_path, database.url, temporal_address, model.url, agents, RUNS)
        with started(tmp_path, "worker", "first") as victim, started(tmp_path, "worker", "second"):
            await eventually(
                lambda: all("working on" in f.with_suffix(".err").read_text() for f in (first, second))
            )
            with started(tmp_path, "submit", "submitted") as submitter:
                await eventually(
                    lambda: (tmp_path / "submitted").read_text().count('"run_started"') == everyone
                )
                (tmp_path / "open").touch()
                await eventually(lambda: first.read_text().count('"tool_finished"') >= RUNS)
                if fault == "postgres":
                    database.crash()
                    await anyio.sleep(2)
                    database.start()
                else:
                    victim.send_signal(
                        {"kill": signal.SIGKILL, "freeze": signal.SIGSTOP, "drain": signal.SIGTERM}[fault]
                    )
                held = unfinished(printed(first))
                if fault == "freeze":
                    with reading(database.url) as store:
                        held = {run for run in held if store.run(run).status == "running"}
                    await eventually(lambda: held <= {event["run"] for event in printed(second)})
                    victim.send_signal(signal.SIGCONT)
                    await eventually(
                        lambda: held <= {e["run"] for e in printed(first) if e["type"] == "run_suspended"}
                    )
                await eventually(lambda: submitter.poll() is not None)
            assert submitter.returncode == 0
            assert victim.poll() == {"kill": -9, "drain": 0}.get(fault)
        with reading(database.url) as store:
            runs = store.runs()
            events = {run.id: list(map(json.loads, store.events(run.id, 0, 10**6))) for run in runs}
            histories = {run.id: whole_history(store, run.id) for run in runs}

    assert Counter(run.status for run in runs) == {"completed": everyone}
    everything = [event for each in events.values() for event in each]
    assert sorted(printed(tmp_path / "submitted"), key=str) == sorted(everything, key=str)
    for event in printed(first) + printed(second):
        assert event["type"] == "run_suspended" or events[event["run"]][event["seq"] - 1] == event
    effects = Counter(line.split()[0] for line in (tmp_path / "effects.log").read_text().splitlines())
    assert max(effects.values()) == 1
    asked = {f"job{at}-code" for at in range(RUNS)}
    for run, history in histories.items():
        replies = [message for message in history if message.role == "assistant"]
        assert [e["text"] for e in events[run] if e["type"] == "turn_committed"] == [m.text for m in replies]
        assert len(replies) == STEPS + 1
        items = {
            made.id: json.loads(made.arguments)["item"] for reply in replies for made in reply.tool_calls
        }
        asked |= set(items.values())
        for result in (message for message in history if message.role == "tool"):
            assert "outcome is unknown" in result.text or items[result.tool_call_id] in effects
    assert set(effects) <= asked
    moved = sum(event["type"] == "run_restarted" for event in everything)
    unknown = sum(event.get("outcome_unknown", False) for event in everything)
    print(f"\n{fault}: {len(held)} held, {moved} moved, {len(effects)} effects, {unknown} unknown")
    assert held
    assert moved or fault == "postgres"
    assert not unknown or fault in ("kill", "freeze")


LOOPER = """fallbacks = ["big"]

[providers.big]
kind = "openai"
base_url = "{url}/v1"
model = "big"

[agents.writer]
provider = "model"
task = "Write about the dog."
"""


def loop_unless_big(request):
    return ANSWER if request.body["model"] == "big" else servers.Reply("Well. ", loop=LOOP)


def without_times(value):
    """Nor the tokens of an aborted reply, which depend on how many of its chunks had come."""
    if isinstance(value, str):
        return re.sub(r"[\d,]+ out$", "N out", value)
    if isinstance(value, dict):
        return {key: without_times(each) for key, each in value.items() if key not in ("time", "steps")}
    return list(map(without_times, value)) if isinstance(value, list) else value


async def test_a_loop_on_a_worker_is_shown_as_one_that_is_local(tmp_path, database, temporal_address):
    async with servers.serve(loop_unless_big) as model, aiohttp.ClientSession() as http:
        write_config(tmp_path, database, temporal_address, model.url, LOOPER.format(url=model.url))
        async with process(tmp_path, "serve", "fleet.toml", "--port", "0") as serving:
            listening = (await serving.stderr.readline()).decode()
            api = Api(listening.split()[3], http)
            launched = await api.post("runs", {"agent": "writer"}, 201)
            assert (launched["status"], postgres.PASSWORD in listening) == ("queued", False)
            async with process(tmp_path, "worker", "fleet.toml", "--port", "0") as worker:
                commands = (command(tmp_path, name, "fleet.toml") for name in ("submit", "run"))
                (code, remote, _), (_, local, _) = await asyncio.gather(*commands)
                await api.until(launched["id"], "completed")
                async with http.get(
                    (await worker.stderr.readline()).decode().split()[3] + "/metrics"
                ) as scraped:
                    assert 'supervisor_turns_total{agent="writer",provider="big"} 2.0' in await scraped.text()
            timelines = [
                await api.get(f"runs/{run['id']}/timeline") for run in (await api.get("runs"))["runs"]
            ]
    assert (code, re.sub(r"\d[\d,]*", "N", remote)) == (
        0,
        re.sub(r"\d[\d,]*", "N", local),
    )  # Late chunks vary.
    assert [each["action"] for each in timelines[0]["interventions"]] == ["abort", "escalate"]
    assert [without_times(each) for each in timelines] == [without_times(timelines[0])] * 3


async def test_submit_says_what_is_wrong_and_can_be_left(tmp_path, database, temporal_address):
    rest = LOOPER.format(url="http://127.0.0.1:9") + 'tools = ["not_installed_here:tool"]'
    write_config(tmp_path, database, f"127.0.0.1:{postgres.free_port()}", "http://127.0.0.1:9", rest)
    code, out, err = await command(tmp_path, "submit", "fleet.toml")
    assert (code, out, "Temporal cannot be reached" in err, err.count("\n")) == (2, "", True, 1)

    write_config(tmp_path, database, temporal_address, "http://127.0.0.1:9", rest)
    code, out, _ = await command(tmp_path, "submit", "fleet.toml", "--no-wait")
    async with process(tmp_path, "submit", "fleet.toml") as waiting:
        assert b"no worker has taken 1 run yet" in await waiting.stderr.readline()
        waiting.send_signal(signal.SIGINT)
        assert (b"the fleet still has 1 run" in await waiting.stderr.read(), await waiting.wait()) == (
            True,
            1,
        )
    with reading(database) as store:
        assert (code, store.run(out.strip()).status, store.counts()) == (0, "queued", {"queued": 2})


@pytest.mark.parametrize("name", ["worker", "submit"])
async def test_an_unknown_namespace_is_named_in_one_line(tmp_path, database, temporal_address, name):
    write_config(
        tmp_path, database, temporal_address, "http://127.0.0.1:9", LOOPER.format(url="http://127.0.0.1:9")
    )
    config = tmp_path / "fleet.toml"
    config.write_text(config.read_text().replace("[temporal]", '[temporal]\nnamespace = "nope"'))
    code, out, err = await command(tmp_path, name, "fleet.toml")
    assert (code, out, "has no namespace 'nope'" in err, err.count("\n")) == (2, "", True, 1)
    with reading(database) as store:
        assert store.counts() == {}


@pytest.mark.parametrize("name", ["worker", "submit", "serve"])
async def test_a_journal_in_a_file_is_refused(tmp_path, temporal_address, name):
    write_config(
        tmp_path, "runs.db", temporal_address, "http://127.0.0.1:9", LOOPER.format(url="http://127.0.0.1:9")
    )
    code, _, err = await command(tmp_path, name, "fleet.toml")
    assert (code, "give a postgresql:// URL" in err, (tmp_path / "runs.db").exists()) == (2, True, False)


def write_custom(folder, journal, address, main):
    shutil.copy(shop.__file__, folder)
    write_config(folder, journal, address, "http://127.0.0.1:9", f'[agents.a]\nmain = "shop:{main}"')
    config = folder / "fleet.toml"
    config.write_text(config.read_text().replace("takeover_seconds = 6", "takeover_seconds = 2"))


async def test_a_run_that_kills_its_workers_can_be_cancelled(tmp_path, database, temporal_address):
    write_custom(tmp_path, database, temporal_address, "poison")
    run = (await command(tmp_path, "submit", "fleet.toml", "--no-wait"))[1].strip()
    for _ in range(2):
        assert (await command(tmp_path, "worker", "fleet.toml"))[0] == 9
    async with (
        process(tmp_path, "serve", "fleet.toml", "--port", "0") as serving,
        aiohttp.ClientSession() as http,
    ):
        api = Api((await serving.stderr.readline()).decode().split()[3], http)
        cancelling = asyncio.create_task(http.post(f"{api.url}/api/runs/{run}/cancel", json={}))
        with reading(database) as store:
            await eventually(lambda: store.unanswered(run))
            with started(tmp_path, "worker", "worker") as worker:
                await eventually(lambda: not store.unanswered(run) or worker.poll())
                assert ((await cancelling).ok, store.run(run).status, worker.poll()) == (
                    True,
                    "cancelled",
                    None,
                )


async def test_runs_are_suspended_while_temporal_is_down_and_then_go_on(tmp_path, database):
    port, file, output = postgres.free_port(), tmp_path / "temporal.db", tmp_path / "worker"
    with ExitStack() as stack:
        with temporal.running(port, file) as address:
            write_custom(tmp_path, database, address, "patient")
            stack.enter_context(started(tmp_path, "worker", "worker"))
            submitter = stack.enter_context(started(tmp_path, "submit", "submitted"))
            await eventually(lambda: printed(output))
        await eventually(lambda: printed(output)[-1]["type"] == "run_suspended")
        (tmp_path / "open").touch()
        with temporal.running(port, file):
            await eventually(lambda: submitter.poll() is not None)
    said = output.with_suffix(".err").read_text().splitlines()
    assert (submitter.returncode, said[1].startswith("warning: Temporal: "), len(said) < 6) == (0, True, True)
