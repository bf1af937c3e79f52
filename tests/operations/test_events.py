"""Following events, over HTTP and in a terminal."""

import asyncio
import json
import random
import re
import signal
from contextlib import aclosing, suppress
from pathlib import Path

import aiohttp
import jsonschema
import pytest

from supervisor import Agent
from supervisor.testing import Scripted
from tests.operations.kit import (
    HOSTILE,
    SPELLED_OUT,
    Api,
    command,
    fixer,
    frames,
    process,
    recovering,
    server,
    stuck,
    supervisor_of,
)

pytestmark = pytest.mark.anyio
WRITER = Agent("writer", provider="p0")


async def read_until_finished(api, query, runs=1, **options):
    seen = []
    async with (
        api.request("GET", f"events?{query}", **options) as response,
        aclosing(frames(response)) as sent,
    ):
        async for _, event in sent:
            seen += filter(None, [event])
            if sum(each["type"] == "run_finished" for each in seen) == runs:
                return seen


async def test_a_reader_that_reconnects_across_killed_servers_gets_each_event_once(journal):
    seen, last, chance, written = [], None, random.Random(6), []

    async def work(other):
        async with other.subscribe() as events:
            for _ in range(30):
                await (await other.launch(fixer(), "Fix it")).result()
                await asyncio.sleep(0.05)
            async for event in events:
                written.append((event.run, event.seq))
                if len({run for run, _ in written}) == 30 and event.type == "run_finished":
                    return

    async def read(api, most):
        nonlocal last
        headers = {} if last is None else {"last-event-id": str(last)}
        async with (
            api.request("GET", "events", headers=headers) as response,
            aclosing(frames(response)) as sent,
        ):
            async for position, event in sent:
                last = position
                seen.extend([(event["run"], event["seq"])] if event else [])
                if not (most := most - 1) or (written and seen[-1:] == written[-1:]):
                    return

    arguments = "serve", "--upstream", "http://127.0.0.1:9/v1", "--port", "0"
    async with supervisor_of(journal, stuck()) as other, aiohttp.ClientSession() as http:
        working = None
        for ending in (signal.SIGKILL, signal.SIGTERM, None):
            async with process(journal.parent, *arguments) as serving:
                api = Api(re.search(r"http://\S+", (await serving.stderr.readline()).decode())[0], http)
                if working is None:
                    await read(api, 1)  # It leaves before any event, with only the id of the opening.
                    working = asyncio.create_task(work(other))
                for _ in range(4):
                    await read(api, chance.randint(2, 20))
                if ending:
                    cut = asyncio.create_task(read(api, -1))
                    await asyncio.sleep(0.05)
                    serving.send_signal(ending)
                    with suppress(aiohttp.ClientError):
                        await cut
                else:
                    await working
                    await read(api, -1)
    assert len(seen) > 400
    assert seen == written


async def test_filters(journal):
    async with server(journal, recovering()) as served:
        first, second = await served.finished(WRITER), await served.finished(Agent("other", provider="p0"))
        by_type = await read_until_finished(
            served.api, "after=0&type=loop_detected,run_finished&type=steered", 2
        )
        by_run = await read_until_finished(served.api, f"after=0&run={second}")
        by_agent = await read_until_finished(served.api, "after=0&agent=other")
        resumed = await read_until_finished(served.api, "after=0", headers={"last-event-id": "2"})
    assert [(e["type"], e["run"]) for e in by_type] == [
        ("loop_detected", first),
        ("run_finished", first),
        ("run_finished", second),
    ]
    assert by_run == by_agent
    assert [event["seq"] for event in by_run] == [1, 2, 3]
    assert resumed[0]["seq"] == 3


async def test_events_match_the_published_schema(journal):
    async with server(journal, recovering(), stuck()) as served:
        await served.finished(WRITER)
        await served.finished(fixer("p1"))
        events = await read_until_finished(served.api, "after=0", 2)
        schema = await served.api.get("events/schema")
    assert schema == json.loads((Path(__file__).parents[2] / "docs/events.schema.json").read_text())
    validator = jsonschema.Draft202012Validator(schema)
    assert len({event["type"] for event in events}) >= 8
    assert all(map(validator.is_valid, events))
    assert not validator.is_valid(events[0] | {"type": "loop_detected"})


async def test_the_terminal_follows_and_shows_escapes_as_text(journal):
    async def reporter(ctx):
        await ctx.report_progress(HOSTILE)

    async with supervisor_of(journal, Scripted(["Hi."])) as other:
        await (old := await other.launch(WRITER, "Greet")).result()
        async with process(journal.parent, "events", "--follow", "--type", "progress_reported") as following:
            assert b"following from id 3" in await following.stderr.readline()
            await other.launch(Agent("reporter", main=reporter))
            line = (await following.stdout.readline()).decode()
            following.send_signal(signal.SIGINT)
            assert await following.communicate() == (b"", b"")
    assert following.returncode == 0
    assert line.startswith("5 ")
    assert line.endswith(f"{SPELLED_OUT}\n")

    code, out, _ = await command(journal.parent, "events", "--json", "--after", "1", "--run", old.id[:8])
    assert (code, [(e["id"], e["seq"]) for e in map(json.loads, out.splitlines())]) == (0, [(2, 2), (3, 3)])
    code, out, err = await command(journal.parent, "events", "--type", "stered")
    assert (code, out, "use steered" in err) == (2, "", True)
