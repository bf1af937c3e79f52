"""Subscriptions and logs."""

import logging

import msgspec
import pytest
import structlog

from supervisor import Agent, ConfigError
from supervisor.errors import ProviderError
from supervisor.events import RunFinished
from supervisor.testing import Reply, Scripted
from tests.runtime.kit import ANSWER, LOOPING, play, read, supervising

pytestmark = pytest.mark.anyio


async def test_events_are_ordered_and_encode_as_the_documented_json():
    played = await play(Scripted([LOOPING, ANSWER]))
    rows = [msgspec.json.decode(msgspec.json.encode(event)) for event in played.events]
    assert [(row["run"], row["agent"], row["seq"]) for row in rows] == [
        (played.run.id, "a", n) for n in range(1, 7)
    ]
    assert [row["type"] for row in rows] == [event.type for event in played.events]
    assert rows[-1] | {"status": "completed", "output": ANSWER, "reason": None} == rows[-1]


async def test_subscriptions_filter_by_type_and_agent():
    async with supervising(Scripted([ANSWER])) as sup:
        events = await sup.subscribe(["run_started", RunFinished], agent="b").__aenter__()
        for name in "ab":
            await (await sup.launch(Agent(name, provider="p0"), "Go.")).result()
        with pytest.raises(ConfigError, match="use run_started"):
            sup.subscribe("run_start")
    assert [(event.agent, event.type) async for event in events] == [
        ("b", "run_started"),
        ("b", "run_finished"),
    ]


async def test_a_late_subscriber_is_told_what_is_no_longer_kept():
    async def main(ctx):
        for _ in range(2100):
            await ctx.report_progress()

    played = await play(Scripted([ANSWER]), main=main)
    missed, first = played.events[:2]
    assert (missed.type, missed.count, first.seq, played.events[-1].seq) == ("events_missed", 54, 55, 2102)


async def test_a_lone_surrogate_does_not_break_an_events_json():
    async def main(ctx):
        raise ValueError("bad \udc80 name")

    played = await play(Scripted([ANSWER]), main=main)
    assert b"bad" in msgspec.json.encode(played.events[-1])


async def logged_run(**settings):
    script = [
        ProviderError("server", "SECRET in an error"),
        Reply("SECRET ", forever="SECRET loop. "),
        "SECRET!",
    ]
    async with supervising(Scripted(script), **settings) as sup:
        await read((await sup.launch(Agent("a", provider="p0"), "SECRET task")).subscribe())


async def test_logs_go_through_the_hosts_structlog_and_hold_no_content():
    try:
        with structlog.testing.capture_logs() as quiet:
            await logged_run()
        with structlog.testing.capture_logs() as full:
            await logged_run(log_content=True)
    finally:
        structlog.reset_defaults()
    assert {"provider_failed", "loop_detected", "run_finished"} <= {entry["event"] for entry in quiet}
    assert "SECRET" not in repr(quiet)
    assert "SECRET" in repr(full)


async def test_without_structlog_set_up_logs_go_to_the_standard_library_and_nothing_is_printed(caplog, capfd):
    with caplog.at_level(logging.DEBUG, "supervisor"):
        await logged_run()
    assert "event=loop_detected" in caplog.text
    assert "SECRET" not in caplog.text
    assert (capfd.readouterr(), structlog.is_configured()) == (("", ""), False)
