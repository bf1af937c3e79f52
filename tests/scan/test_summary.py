"""What a scan says that the loops cost, and the workers that replay them."""

import json
import re
from functools import partial
from random import Random

import pytest
from msgspec.structs import replace

from supervisor import Policy
from supervisor._cli import worst
from supervisor._cli.scan import scan_files
from supervisor._scan import workers
from supervisor._scan.recording import Problem, Recording
from supervisor._scan.replay import replay
from supervisor._scan.waste import loops_of, total
from supervisor.errors import ConfigError
from supervisor.messages import Message, ToolCall, Usage
from tests.runtime.kit import ANSWER, LOOP

NOW = 1_790_000_000
WORDS = ["kennel", "porch", "yard", "loft", "attic", "dock", "shed", "barn", "lane", "river", "mill", "pond"]


def step(command, result):
    call = ToolCall("c", "bash", json.dumps({"command": command}))
    return [Message("assistant", (call,)), Message("tool", result, "c")]


def looping(times, file="dog.txt"):
    return step(f"cat {file}", f"cat: {file}: No such file or directory") * times


def working(*words):
    texts = {
        word: ". ".join(" ".join(Random(word * n).choices(WORDS, k=6)) for n in range(9)) for word in words
    }
    return [each for word in words for each in step(f"cat {word}.txt", texts[word])]


def recorded(*messages, **fields):
    """A message comes every second, and each reply costs 1,000 tokens in and 10 out."""
    messages = (Message("user", "Find Rex."), *messages)
    usage = {at: Usage(1000, 10, 900) for at, each in enumerate(messages) if each.role == "assistant"}
    return Recording(
        "r", "r.jsonl:1", messages, tuple(range(NOW, NOW + len(messages))), usage=usage, **fields
    )


def loops(recording, since=None):
    return loops_of(recording, replay(recording, Policy(), since))


def as_dicts(messages):
    for each in messages:
        calls = [
            {"id": c.id, "function": {"name": c.name, "arguments": c.arguments}} for c in each.tool_calls
        ]
        yield {
            "role": each.role,
            "content": each.text,
            "tool_calls": calls,
            "tool_call_id": each.tool_call_id,
        }


def write(path, **conversations):
    records = ({"id": name, "messages": list(as_dicts(each))} for name, each in conversations.items())
    path.write_text("".join(f"{json.dumps(record)}\n" for record in records))
    return str(path)


def test_a_loop_counts_from_its_onset_to_the_next_progress_with_the_logs_own_usage():
    [loop] = loops(recorded(*working(*WORDS[:3]), *looping(10), *working(*WORDS[3:])))
    assert loop.turns == range(4, 13)
    assert (loop.waste.turns, loop.waste.usage, loop.waste.seconds) == (9, Usage(9000, 90, 8100), 18)


def test_each_loop_is_counted_and_the_work_between_them_is_not():
    found = loops(
        recorded(*looping(5), *working(*WORDS), *looping(7, "cat.txt"), Message("assistant", ANSWER))
    )
    assert [loop.turns for loop in found] == [range(1, 5), range(17, 24)]


def test_a_repeated_call_that_brings_news_ends_its_loop_and_starts_no_other():
    [loop] = loops(recorded(*looping(3, "porch.txt"), *working("porch")))
    assert loop.turns == range(1, 3)


def test_a_turn_with_little_text_and_no_usage_is_at_least_one_token():
    bare = [Message("assistant", (ToolCall("c", "look", "{}"),)), Message("tool", "Nothing.", "c")]
    waste = total(loops(replace(recorded(*bare * 6), usage={})))
    assert (waste.turns, waste.chars, waste.tokens) == (5, 10, 5)


def test_a_persons_word_ends_a_loop_and_the_wait_for_it_is_no_waste():
    recording = recorded(*looping(5), Message("user", "Try the porch."), *working("porch"))
    later = tuple(time + 3600 * (at >= 11) for at, time in enumerate(recording.times))
    [loop] = loops(replace(recording, times=later))
    assert (loop.turns, loop.waste.seconds) == (range(1, 5), 8)


def test_a_silence_of_days_is_no_time_in_a_loop():
    recording = recorded(*looping(5))
    later = tuple(time + 3 * 86400 * (at >= 6) for at, time in enumerate(recording.times))
    assert total(loops(replace(recording, times=later))).seconds == 7


def test_a_hosts_own_prompt_does_not_end_a_loop():
    messages = (*looping(5), Message("user", "Remember your list of things to do."), *looping(5))
    assert [loop.turns for loop in loops(recorded(*messages, automatic=frozenset([11])))] == [range(1, 10)]
    assert [loop.turns for loop in loops(recorded(*messages))] == [range(1, 5), range(5, 10)]


@pytest.mark.parametrize(("copied", "since", "turns"), [(0, None, 9), (13, None, 4), (0, NOW + 13, 4)])
def test_copied_and_old_turns_are_only_context(copied, since, turns):
    assert total(loops(recorded(*looping(10), copied=copied), since)).turns == turns
    assert loops(recorded(*looping(6), *working("porch"), copied=13)) == []


def test_a_coding_clis_own_polls_are_no_loop():
    poll = [
        Message("assistant", (ToolCall("c", "write_stdin", '{"session_id": 7}'),)),
        Message("tool", "", "c"),
    ]
    assert [len(loops(recorded(*poll * 30, host=host))) for host in ("codex", None)] == [0, 1]


def test_a_short_loop_hides_no_later_one_and_the_report_agrees_with_the_terminal(tmp_path, capsys):
    calls = looping(100, "kennel/" * 100)
    babble = Message("assistant", LOOP * 20)
    path = write(tmp_path / "a.jsonl", both=[babble, Message("user", "Go on."), *calls], small=looping(4))
    assert scan_files([path], False, None, None, str(tmp_path / "report.html")) == 1
    summary, first, second = capsys.readouterr().out.split("\n\n")
    turns, chars = re.search(r"spent (\d+) turns and about [\d,]+ tokens \(([\d,]+) char", summary).groups()
    in_calls = 99 * len(calls[0].tool_calls[0].arguments) + 3 * len(looping(1)[0].tool_calls[0].arguments)
    assert int(turns) == 99 + 3
    assert 18 * len(LOOP) <= int(chars.replace(",", "")) - in_calls < 20 * len(LOOP)
    assert (first[:4], second[:5]) == ("both", "small")
    report = json.loads(
        re.search(r'id="report"[^>]*>(.*?)</script>', (tmp_path / "report.html").read_text())[1]
    )
    assert report["summary"] == summary.splitlines()
    assert all(
        f"spent     {row['wasted']}\n" in text
        for row, text in zip(report["runs"], (first, second), strict=True)
    )


def test_the_worst_come_first_and_the_rest_are_counted(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(worst, "LISTED", 2)
    path = write(tmp_path / "a.jsonl", **{f"of-{n}": looping(n) for n in (5, 9, 4, 7)})
    scan_files([path], False, None, None, None)
    out = capsys.readouterr().out
    assert re.findall(r"(?m)^of-(\d)", out) == ["9", "7"]
    assert out.endswith("--html and --json have the 2 other conversations with findings.\n")


@pytest.mark.parametrize(
    ("paths", "clis", "since", "cause"),
    [
        ([], [], None, "give files to scan, or --from all"),
        ([], ["cluade"], None, "did you mean 'claude'"),
        (["a.jsonl"], [], "a month", "as in 30d, or a date"),
    ],
)
def test_bad_options_are_named(paths, clis, since, cause):
    with pytest.raises(ConfigError, match=cause):
        scan_files(paths, False, None, None, None, clis, since)


def test_workers_give_the_same_outcomes_in_order_and_read_only_so_far_ahead(monkeypatch):
    monkeypatch.setattr(workers, "ALONE_SECONDS", 0)
    monkeypatch.setattr(workers, "_WAITING_ITEMS", 4)
    items = [Problem("a", "bad") if n % 5 == 4 else recorded(*looping(n)) for n in range(1, 21)]
    unread, run = iter(items), partial(replay, policy=Policy())
    outcomes, ahead = [], []
    for outcome in workers.replay_all(unread, run, 2):
        outcomes.append(outcome)
        ahead.append(len(items) - unread.__length_hint__() - len(outcomes))
    assert outcomes == list(workers.replay_all(iter(items), run, 1))
    assert 0 < max(ahead) <= 4
