"""A scan finds what a live run would."""

import msgspec
import pytest

from supervisor import Message, Policy
from supervisor._scan.recording import Recording
from supervisor._scan.replay import replay
from supervisor.testing import Reply, Scripted, call
from tests.runtime.kit import ANSWER, LOOP, play

pytestmark = pytest.mark.anyio

FIELDS = ("turn", "monitor", "kind", "action", "offset", "onset", "evidence")


async def look(path: str = "a") -> str:
    return "no such file"


def findings(messages, policy=None, times=None, model=None):
    recording = Recording("r", "f:1", tuple(messages), tuple(times or [0.0] * len(messages)), model)
    return replay(recording, policy or Policy()).findings


@pytest.mark.parametrize(
    "script",
    [
        [f"Once upon a time. {LOOP * 100}"],
        [Reply(ANSWER, reasoning=LOOP * 100)],
        [call("look"), call("look", path=LOOP * 100), ANSWER],
        [*[call("look")] * 6, ANSWER],
        [*[call("look"), call("look", path="b")] * 6, ANSWER],
        [Reply(calls=[call("look")] * 4), ANSWER],
        [call("look"), ""],
    ],
)
async def test_a_scan_matches_a_live_run_up_to_the_first_intervention(script):
    recorded = await play(Scripted(script), tools=[look], policy=Policy(observe_only=True))
    live = (await play(Scripted(script), tools=[look])).of("loop_detected")[0]
    scanned = findings(recorded.run.history)[0]
    assert [getattr(scanned, name) for name in FIELDS] == [getattr(live, name) for name in FIELDS]


def polling(turns):
    made = msgspec.structs.replace(call("status"), id="c")
    return [
        Message("user", "Wait for the job."),
        *[Message("assistant", (made,)), Message("tool", "queued", "c")] * turns,
    ]


def test_a_recording_is_read_on_past_a_halt():
    found = [(each.turn, each.action) for each in findings(polling(8)) if each.action != "steer"]
    assert found == [(2, "block"), (3, "block"), (4, "block"), (5, "halt"), (6, "halt"), (7, "halt")]


def test_recorded_times_tell_waiting_from_looping():
    assert findings(polling(8), times=[120.0 * at for at in range(17)]) == []


def test_overrides_follow_the_recordings_model():
    policy = Policy(models={"slow-*": {"signature": {"poll_tools": ["status"]}}})
    assert findings(polling(8), policy, model="slow-1") == []
    assert findings(polling(8), policy, model="quick-1") != []
