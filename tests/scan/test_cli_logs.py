"""What is particular to each coding CLI's log."""

import json
import re

import pytest

from supervisor.messages import Usage
from tests.scan.loading import load, load_log, outline, shape, write
from tests.scan.log_samples import (
    CACHED,
    INPUT,
    OUTPUT,
    PROJECT,
    claude,
    claude_line,
    claude_reply,
    claude_stream,
    claude_user,
    codex,
    codex_exec,
    codex_line,
    codex_said,
    gemini,
    opencode,
    opencode_message,
    qwen,
    qwen_line,
)
from tests.scan.samples import ERROR, TASK, THOUGHT, TURNS, lines

DONE = {"type": "text", "text": "Done."}


@pytest.mark.parametrize(
    ("content", "fields", "letter"),
    [
        ("Try again.", {}, "u"),
        ([{"type": "text", "text": "<system-reminder>x</system-reminder>"}, DONE], {}, "u"),
        ("<command-message>review</command-message>", {}, "u"),
        ("<command-name>/model</command-name>", {}, "h"),
        ("Try again.", {"isMeta": True}, "h"),
        ("Try again.", {"origin": {"kind": "task-notification"}}, "h"),
        ("[Request interrupted by user]", {}, "h"),
    ],
)
def test_claude_codes_own_prompts_are_not_a_persons(tmp_path, content, fields, letter):
    (recording,) = load_log(tmp_path, [*claude(1), claude_user(4, content, **fields)])
    assert shape(recording) == f"uat{letter}"


def test_claude_code_compacts_and_takes_a_prompt_while_it_works(tmp_path):
    log = [
        *claude(1),
        claude_line("system", 4, subtype="compact_boundary", parentUuid=None),
        claude_user(5, "So far: nothing.", isCompactSummary=True),
        *claude(1)[1:],
        claude_line("attachment", 6, attachment={"type": "queued_command", "prompt": "Stop."}),
        claude_reply(7, "last", DONE),
        claude_reply(8, "fault", DONE, isApiErrorMessage=True),
    ]
    assert outline(load_log(tmp_path, log)) == [("s", None, "uat|hua")]


def test_a_rewound_turn_of_claude_code_still_counts_but_is_forgotten(tmp_path):
    log = [*claude(1), claude_user(4, "Go on."), claude_reply(5, "a", DONE)]
    log += [claude_user(6, "No, stop.", parentUuid="u3"), claude_reply(7, "b", DONE)]
    assert outline(load_log(tmp_path, log)) == [("s", None, "uatua|ua")]


def test_a_reply_of_claude_code_is_whole_though_a_result_came_between_its_lines(tmp_path):
    log = claude(2)
    for line in log[4:6]:
        line["message"]["id"] = "m0"
    (recording,) = load_log(tmp_path, log)
    _, reply, *results = recording.messages
    assert [result.tool_call_id for result in results] == [call.id for call in reply.tool_calls]
    assert (len(results), recording.usage) == (2, {1: Usage(INPUT, OUTPUT, CACHED)})


@pytest.mark.parametrize(
    ("fields", "name"),
    [
        ({"isSidechain": True, "agentId": "x"}, "s/x"),
        ({"isSidechain": True}, "s/child-u0"),
        ({"parent_tool_use_id": "t0"}, "s/t0"),
    ],
)
def test_a_child_of_claude_code_in_its_parents_file(tmp_path, fields, name):
    child = json.loads(json.dumps(claude(2, **fields)).replace('"u0"', '"child-u0"'))
    for line in child[1:]:
        line["uuid"] += "c"
        line["parentUuid"] += "c" * (line["parentUuid"] != "child-u0")
    main = claude(1)
    assert outline(load_log(tmp_path, main[:3] + child + main[3:])) == [
        ("s", None, "uat"),
        (name, "s", "uatat"),
    ]


def test_a_bad_message_of_claude_code_is_named_by_its_line(tmp_path):
    recording, problem = load_log(
        tmp_path, [*claude(1), claude_line("assistant", 4, message=7), claude_reply(5, "a", DONE)]
    )
    assert (shape(recording), problem.place[-2:], problem.cause) == (
        "uata",
        ":5",
        '"message" is not an object',
    )


@pytest.mark.parametrize("make", [claude, qwen])
def test_a_fork_is_read_after_its_original_and_a_mere_copy_is_not_read(tmp_path, make):
    marks = {"forkedFrom": {"sessionId": "s"}}
    write(tmp_path / "a.jsonl", make(3, session="fork", **marks))
    write(tmp_path / "b.jsonl", make(1, session="copy", **marks))
    write(tmp_path / "c.jsonl", make(2))
    assert outline(load(tmp_path)) == [("s", None, "uatat"), ("fork", None, "uatat/at")]


@pytest.mark.parametrize("make", [claude, claude_stream, codex, codex_exec, gemini, qwen])
def test_sessions_that_were_joined_into_one_file_stay_apart(tmp_path, make):
    other = re.sub(r'"([ur]\d+)"', r'"other-\1"', lines(*make()).replace('"s"', '"other"'))
    found = load_log(tmp_path, lines(*make()) + other)
    assert [(each.id, len(each.replies), each.copied) for each in found] == [
        ("s", TURNS, 0),
        ("other", TURNS, 0),
    ]


def test_a_fork_of_codex_is_known_though_its_times_are_new_and_a_rerun_is_no_fork(tmp_path):
    header = codex_line("session_meta", 50, id="fork", forked_from_id="s")
    write(tmp_path / "a.jsonl", [header, *codex(3, second=50)])
    write(tmp_path / "b.jsonl", codex(2, name="rerun", second=90))
    write(tmp_path / "c.jsonl", codex(2))
    assert outline(load(tmp_path)) == [
        ("s", None, "uatat"),
        ("fork", None, "uatat/at"),
        ("rerun", None, "uatat"),
    ]


def test_a_child_of_codex_that_starts_with_its_parents_turn(tmp_path):
    def turn(digit):
        return [
            codex_line("turn_context", turn_id=digit * 36),
            codex_said("user", TASK),
            codex_said("assistant", "Done."),
        ]

    source = {"subagent": {"thread_spawn": {"parent_thread_id": "s"}}}
    write(tmp_path / "a.jsonl", [codex_line("session_meta", 0, id="s"), *turn("1")])
    write(
        tmp_path / "b.jsonl", [codex_line("session_meta", 1, id="x", source=source), *turn("1"), *turn("2")]
    )
    assert outline(load(tmp_path)) == [("s", None, "ua"), ("x", "s", "ua/ua")]


def test_codexs_own_prompts_and_its_compaction(tmp_path):
    log = [
        *codex(1),
        codex_said("developer", "(Note 0123abcd: Take stock.)"),
        codex_said("user", "<environment_context>x</environment_context>"),
        codex_line("compacted", message="So far: nothing.", replacement_history=[codex(1)[2]["payload"]]),
        codex_said("user", "<task>Go on.</task>"),
        codex_said("assistant", "Done."),
    ]
    assert outline(load_log(tmp_path, log)) == [("s", None, "uath|hua")]


@pytest.mark.parametrize(
    ("output", "text", "failed"),
    [
        (
            "Chunk ID: 1f\nWall time: 0.1 seconds\nProcess exited with code 1\nOutput:\nWall time: 2\n",
            "Process exited with code 1\nOutput:\nWall time: 2\n",
            True,
        ),
        (
            "Exit code: 0\nWall time: 3 seconds\nOutput:\nExit code: 1",
            "Exit code: 0\nOutput:\nExit code: 1",
            False,
        ),
        ('{"output":"no","metadata":{"exit_code":2,"duration_seconds":0.1}}', "no", True),
        ([{"type": "input_text", "text": "yes"}], "yes", False),
    ],
)
def test_codexs_results_lose_their_timings_and_keep_their_outcome(tmp_path, output, text, failed):
    log = [line for line in codex(1, result=output) if line["type"] != "event_msg"]
    (recording,) = load_log(tmp_path, log)
    assert (recording.messages[-1].text, recording.messages[-1].is_error) == (text, failed)


def test_codex_exec_has_a_reply_for_each_call_and_shares_its_usage(tmp_path):
    (recording,) = load_log(tmp_path, codex_exec())
    assert (shape(recording), recording.messages[0].text) == ("at" * TURNS, THOUGHT)
    assert {(each.text, each.is_error) for each in recording.messages[1::2]} == {(ERROR, True)}
    assert list(recording.usage.values()) == [Usage(INPUT, OUTPUT, CACHED)] * TURNS


SUMMARY = {"id": "summary", "type": "user", "content": [{"text": "<state_snapshot>x</state_snapshot>"}]}
INSERTED = [
    SUMMARY,
    {"id": "thanks", "type": "gemini", "content": [{"text": "Got it."}], "tokens": None},
    {"id": "copy", "type": "user", "content": [{"text": TASK}]},
]


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ([*INSERTED, {"$patch": {"removeIds": ["task", "r0", "a0"]}}], "uat|hat"),
        ([{"$set": {"messages": INSERTED}}], "uat|hat"),
        ([{"$rewindTo": "r0"}], "uat|at"),
        ([{"$patch": {"updates": [{"id": "r0", "content": "Masked."}], "removeIds": ["info"]}}], "uatat"),
        ([{"id": "x", "type": "user", "content": "Please continue."}, {"id": "y", "type": "info"}], "uathat"),
    ],
)
def test_what_gemini_cli_takes_from_the_model_still_counts(tmp_path, changes, expected):
    log = gemini(2)
    (recording,) = load_log(tmp_path, log[:6] + changes + log[6:])
    assert (shape(recording), recording.messages[1].text) == (expected, THOUGHT)


def test_gemini_clis_folders_give_the_project_and_a_childs_parent(tmp_path):
    header, *rest = gemini(1)
    write(tmp_path / ".project_root", PROJECT)
    (recording,) = load_log(tmp_path, [header | {"kind": "subagent"}, *rest], "chats/main/s.jsonl")
    assert (recording.parent, recording.project) == ("main", PROJECT)


def test_a_child_of_qwen_code_has_a_line_for_each_call(tmp_path):
    child = {"agentId": "x", "isSidechain": True}
    calls = [{"functionCall": {"id": name, "name": "ls"}} for name in "ab"]
    log = [
        qwen_line("user", 0, {"text": TASK}, **child),
        qwen_line("assistant", 1, {"text": "Hm.", "thought": True}, {"text": THOUGHT}, **child),
        *(qwen_line("assistant", 2, call, **child) for call in calls),
        claude_line("system", 3, subtype="chat_compression"),
        qwen_line("user", 4, {"text": "A task has ended."}, provenance="system", **child),
    ]
    found = load_log(tmp_path, log)
    assert outline(found) == [("s/x", "s", "ua|h")]
    (reply,) = found[0].replies
    assert (reply.reasoning, reply.text, len(reply.tool_calls)) == ("Hm.", THOUGHT, 2)


def test_opencodes_summary_is_no_reply(tmp_path):
    (session,) = opencode(1, parentID="main")
    session["messages"] += [
        opencode_message("user", 2, {"type": "compaction"}),
        opencode_message("assistant", 3, DONE, summary=True),
        opencode_message("user", 4, DONE | {"synthetic": True}),
        opencode_message("assistant", 5, DONE),
        opencode_message("assistant", 6, error={"name": "APIError"}),
    ]
    assert outline(load_log(tmp_path, [session])) == [("s", "main", "uat|hha")]
