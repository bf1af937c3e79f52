"""A recording without timestamps takes its times from the ticks that state them."""

import json
from datetime import datetime, timedelta

import pytest

from supervisor import Policy
from supervisor._scan.chat import Chat
from supervisor._scan.replay import replay


def recording(prompts, **extra):
    chat = Chat()
    for prompt in prompts:
        call = {"id": "c", "function": {"name": "inbox", "arguments": json.dumps({"only": "urgent"})}}
        chat.add({"role": "user", "content": prompt, **extra})
        chat.add({"role": "assistant", "tool_calls": [call]})
        chat.add({"role": "tool", "tool_call_id": "c", "content": "[]"})
        chat.add({"role": "assistant", "content": "Nothing urgent has come in since I last looked."})
    return chat.recording("a", "a")


def ticks(seconds, form="[%Y-%m-%dT%H:%M:%SZ] Check the mail."):
    return [(datetime(2026, 3, 1, 23) + timedelta(seconds=seconds * n)).strftime(form) for n in range(12)]


@pytest.mark.parametrize("seconds", [900, 86_400])
@pytest.mark.parametrize("form", ["[%Y-%m-%dT%H:%M:%SZ] Check the mail.", "请检查邮件。现在是%Y-%m-%d %H:%M"])
def test_a_heartbeat_that_states_its_time_passes(seconds, form):
    assert list(replay(recording(ticks(seconds, form)), Policy()).findings) == []


def test_prompts_that_are_seconds_apart_are_no_heartbeat():
    report = replay(recording(ticks(3)), Policy())
    assert any(finding.action != "steer" for finding in report.findings)


@pytest.mark.parametrize(
    "prompts",
    [
        ["It broke at 2026-03-01 09:00.", "It is due at 2026-03-02 09:00."],
        ["2026-03-01 09:00 Check.", "2026-03-01 08:00 Check."],
        ["2026-03-01 09:00 Check.", "2026-13-45 99:00 Check."],
    ],
)
def test_other_times_move_no_clock(prompts):
    assert set(recording(prompts).times) == {0}


def test_timestamps_come_first():
    assert set(recording(ticks(900), timestamp=5).times) == {5}
