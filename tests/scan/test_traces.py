"""Traces and evaluation logs: each model call is one turn, however often its history is repeated."""

import json
import sys

import pytest

from tests.scan import samples
from tests.scan.loading import load, load_log, outline
from tests.scan.log_samples import (
    atif,
    gen_ai,
    inspect,
    inspect_event,
    langfuse,
    model_calls,
    otlp,
    otlp_span,
)
from tests.scan.samples import ARGUMENTS, COMMAND, ERROR, TASK, THOUGHT, TURNS
from tests.scan.test_reading import assert_is_the_sample

if sys.version_info >= (3, 14):
    import zipfile
else:
    from backports.zstd import zipfile

WHOLE = "u" + "at" * (TURNS - 1) + "a"


def exchange(*texts):
    return [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(texts)]


def test_a_call_that_two_libraries_recorded_counts_once(tmp_path):
    log = otlp()
    for second, call in enumerate(model_calls()):
        log.append(otlp_span(second + 0.25, {}, parentSpanId=f"p{second}"))
        log.append(otlp_span(second + 0.5, gen_ai(*call), parentSpanId=f"p{second + 0.25}"))
    assert_is_the_sample(load_log(tmp_path, log))


def test_a_history_that_is_trimmed_or_has_a_changing_system_prompt_is_followed(tmp_path):
    log = [
        otlp_span(second, gen_ai([{"role": "system", "content": f"It is {second}."}, *history[-2:]], reply))
        for second, (history, reply) in enumerate(model_calls())
    ]
    assert outline(load_log(tmp_path, log)) == [("s", None, f"s{WHOLE}")]


@pytest.mark.parametrize(("traces", "expected"), [("ab", "uaua"), ("aa", "uaha")])
def test_a_person_speaks_only_between_traces(tmp_path, traces, expected):
    calls = model_calls(exchange("Hi.", "Hello.", "Bye.", "Goodbye."))
    log = [otlp_span(second, gen_ai(*call), traces[second]) for second, call in enumerate(calls)]
    assert outline(load_log(tmp_path, log)) == [("a", None, expected)]


def test_runs_of_one_task_at_the_same_time_stay_apart(tmp_path):
    log = [
        otlp_span(second, gen_ai(*call), trace) for second, call in enumerate(model_calls()) for trace in "ab"
    ]
    assert outline(load_log(tmp_path, log)) == [("a", None, WHOLE), ("b", None, WHOLE)]


def test_an_agent_that_works_between_anothers_calls_is_its_child(tmp_path):
    child = otlp_span(1.5, gen_ai(*model_calls(exchange("Search.", "Found."))[0]))
    assert outline(load_log(tmp_path, [child, *otlp()])) == [("s", None, f"{WHOLE}t"), ("s#2", "s", "ua")]


def test_turns_from_before_a_trace_began_are_copied_history(tmp_path):
    assert outline(load_log(tmp_path, otlp()[3:])) == [("s", None, "uatatat/atat")]


def test_a_tool_spans_status_marks_its_result(tmp_path):
    tool = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.call.id": "c1"}
    (recording,) = load_log(tmp_path, [*otlp(), otlp_span(1.5, tool, status={"code": 2})])
    assert [at for at, message in enumerate(recording.messages) if message.is_error] == [4]


def test_messages_may_be_a_spans_events(tmp_path):
    def event(name, key, value):
        return {"name": name, "attributes": [{"key": key, "value": {"stringValue": value}}]}

    events = [event("gen_ai.user.message", "content", TASK), event("gen_ai.choice", "message", THOUGHT)]
    (recording,) = load_log(tmp_path, [otlp_span(0, {}, events=events)])
    assert [(each.role, each.text) for each in recording.messages] == [("user", TASK), ("assistant", THOUGHT)]


def test_a_trace_without_messages_says_so(tmp_path):
    (problem,) = load_log(tmp_path, [otlp_span(0, {"gen_ai.operation.name": "chat"})])
    assert "record message content" in problem.cause


TEXT, INPUT = {"type": "text", "text": THOUGHT}, {"command": COMMAND}


@pytest.mark.parametrize(
    "output",
    [
        {"choices": [{"message": samples.openai()[1]}]},
        [{key: samples.openai()[1][key] for key in ("content", "tool_calls")}],
        samples.anthropic()["messages"][1],
        {"output": samples.responses()[1:4]},
        {"type": "ai", "content": THOUGHT, "tool_calls": [{"id": "c", "name": "bash", "args": INPUT}]},
        {"role": "assistant", "content": [TEXT, {"type": "tool-call", "toolName": "bash", "input": INPUT}]},
        {
            "content": {
                "role": "model",
                "parts": [{"text": THOUGHT}, {"function_call": {"name": "bash", "args": INPUT}}],
            }
        },
    ],
    ids=["chat", "no role", "anthropic", "responses", "langchain", "vercel", "gemini"],
)
def test_each_librarys_form_of_a_reply(tmp_path, output):
    (recording,) = load_log(tmp_path, [langfuse()[0]["observations"][0] | {"output": json.dumps(output)}])
    (reply,) = recording.replies
    assert (reply.text, [(c.name, c.arguments) for c in reply.tool_calls]) == (THOUGHT, [("bash", ARGUMENTS)])


def test_atif_has_copied_steps_children_and_raw_keystrokes(tmp_path):
    (main,), (child,) = atif(), atif()
    for step in main["steps"][:2]:
        step["is_copied_context"] = True
    raw = json.dumps({"analysis": THOUGHT, "commands": [{"keystrokes": COMMAND}]})
    for step in child["steps"][1:]:
        step |= {"message": raw, "tool_calls": None, "observation": {"results": [{"content": ERROR}]}}
    first, second = load_log(tmp_path, [main | {"subagent_trajectories": [child | {"session_id": "x"}]}])
    assert (first.copied, second.id, second.parent) == (3, "x", "s")
    assert_is_the_sample([second])


@pytest.mark.parametrize("method", [zipfile.ZIP_DEFLATED, zipfile.ZIP_ZSTANDARD])
def test_an_inspect_archive_with_a_damaged_sample(tmp_path, method):
    (log,) = inspect()
    with zipfile.ZipFile(tmp_path / "run.eval", "w", method) as archive:
        archive.writestr("_journal/start.json", json.dumps({"eval": log["eval"]}))
        archive.writestr("samples/0_epoch_1.json", "{}")
        archive.writestr("samples/1_epoch_1.json", json.dumps(log["samples"][0]))
    problem, recording = load(tmp_path)
    assert (problem.place.endswith("samples/0_epoch_1.json"), recording.id) == (True, "t/1/1")
    assert_is_the_sample([recording])


def test_another_archive_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "logs.zip", "w") as archive:
        archive.writestr("a.json", "{}")
    (problem,) = load(tmp_path / "logs.zip")
    assert "not an Inspect log" in problem.cause


def test_an_inspect_child_is_read_from_the_events(tmp_path):
    (log,) = inspect()
    (sample,), pool = log["samples"], exchange("Search.", "Where?", "Here.", "Found.")
    sample["events_data"] = {"messages": pool}
    sample["events"][1:1] = [
        inspect_event(at, pool[at] | {"id": f"x{at}"}, input_refs=[[0, at]]) for at in (1, 3)
    ]
    assert outline(load_log(tmp_path, [log])) == [
        ("t/1/1", None, f"{WHOLE}t"),
        ("t/1/1/child", "t/1/1", "uaha"),
    ]
