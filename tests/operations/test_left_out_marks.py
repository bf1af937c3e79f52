"""What an export of marks says of those that it leaves out."""

import json

import pytest

from tests.gateway.kit import fetch
from tests.operations.traffic import echoes, forget_transcript, poll, team

pytestmark = pytest.mark.anyio


async def test_the_headers_count_the_marks_that_are_left_out_by_reason(journal, tmp_path):
    async def export():
        answer = await fetch(observing.running, "/api/marks")
        why = json.loads(answer.headers["x-supervisor-left-out-why"])
        assert int(answer.headers["x-supervisor-left-out"]) == sum(why.values())
        return [json.loads(line)["id"] for line in answer.raw.splitlines()], why

    async with team(journal, tmp_path) as observing:
        assert await export() == ([], {})
        for name in ("kept", "lost"):
            await observing.play(name, poll(times=4))
        await observing.play("echo", echoes(2))
        forget_transcript(journal, "lost")
        for run, number in [("kept", 1), ("lost", 1), ("lost", 2), ("echo", 1)]:
            await observing.mark(run, number, "right")
        exported, why = await export()
    assert exported == ["kept/1"]
    assert why == {
        "the journal keeps no transcript of the run": 2,
        "a steer that was right ends before any stop, and would count as a missed loop": 1,
    }
