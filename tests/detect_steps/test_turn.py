"""Duplicate, empty and degenerate replies, and copies of a call."""

import hashlib

import pytest

from supervisor.detect import Committed
from supervisor.detect._tracking import ReplyTracker
from supervisor.messages import Message, Reasoning, Text
from supervisor.policy import Policy
from tests.detect_steps.driver import Run

CHAT = Policy(preset="chat")
ANSWER = "The museum opens at nine and closes at five on every weekday."
CHINESE = "博物馆每个工作日早上九点开门，下午五点关门，周末不对外开放。"
LONG = " ".join(f"Point {n} concerns item {n * n}." for n in range(300))


def answered(reply, question="When does the museum open?", policy=CHAT):
    run = Run(policy, task=question)
    run.reply(reply)
    return run


@pytest.mark.parametrize(
    ("first", "second", "duplicate"),
    [
        (ANSWER, "  " + ANSWER.upper().replace(".", "!"), True),
        (ANSWER, "Well, " + ANSWER.replace("every", "each"), True),
        (ANSWER, "The museum shop sells maps, and the cafe opens at ten.", False),
        ("a b c d e f g h", "a b c d e f g i j", True),
        ("a b c d e f g h", "a b c d e f g i j k", False),
        (CHINESE, CHINESE.replace("早上", "上午"), True),
        (CHINESE, "博物馆的门票是五十元，学生可以买半价票。", False),
        (LONG, LONG, True),
        (LONG, LONG + " That is all.", False),
        ("5", "-5", False),
        ("👍", "🎉", False),
        ("👍", "👍", True),
    ],
    ids=lambda value: str(value)[:12],
)
def test_what_is_a_duplicate(first, second, duplicate):
    run = answered(first)
    run.ask("And something else?")
    assert [(f.kind, f.severity) for f in run.reply(second)] == [("duplicate_reply", "escalate")] * duplicate
    assert run.progressed is not duplicate


def test_other_presets_warn_and_ticks_count():
    run = Run(task=None)
    for _ in range(2):
        run.ask("Is there anything to report?", person=False)
        found = run.reply(ANSWER)
    assert [finding.severity for finding in found] == ["warn"]


@pytest.mark.parametrize(("between", "duplicate"), [(7, True), (8, False)])
def test_the_last_eight_replies_without_calls_are_kept(between, duplicate):
    run = answered(ANSWER)
    for n in range(between):
        run.call("look", {"n": n}, f"seen {n}", say=ANSWER)
        run.reply(f"word{n}")
    assert run.findings == []
    assert bool(run.reply(ANSWER)) is duplicate


@pytest.mark.parametrize(
    ("first", "second", "same"),
    [
        ("When does the museum open?", "when does the museum open", True),
        ("When does the museum open?", "Sorry, when does the museum open, please?", True),
        ("When does the museum open?", "When does the musem open?", True),
        ("What is the opening time?", "What's the opening time?", True),
        ("博物馆几点开门？", "请问博物馆几点开门？", True),
        ("what is 2+3", "what is 2+4", False),
        ("what is 2+3", "what is 2-3", False),
        ("what is 2*3", "what is 2/3", False),
        ("Tell me when the big museum in Iran opens", "Tell me when the big museum in Iraq opens", False),
        ("continue", "continue", False),
    ],
)
def test_a_re_ask_may_get_the_same_answer(first, second, same):
    run = answered(ANSWER, first)
    reading = run.ask(second)
    assert reading.re_ask is same
    assert reading.replies == (() if same else (ANSWER,))
    assert (run.reply(ANSWER) == []) is same
    assert not run.progressed
    assert run.reply(ANSWER) != []


def test_a_repeated_greeting_needs_no_note():
    run = answered("Hello! How can I help?", "hi")
    assert not run.ask("hi").re_ask
    assert run.reply("Hello! How can I help?") == []


def test_asking_again_does_not_excuse_an_answer_to_something_else():
    run = answered(ANSWER)
    run.ask("How much is a ticket?")
    run.reply(ANSWER)
    assert not run.ask("How much is a ticket?").re_ask
    assert run.reply(ANSWER) != []


@pytest.mark.parametrize(
    ("first", "second", "person", "recovers"),
    [
        ("Yes.", "Yes.", True, True),
        ("Yes.", "Yes.", False, False),
        (ANSWER, ANSWER, True, False),
    ],
)
def test_a_false_alarm_recovers_on_the_retry(first, second, person, recovers):
    run = answered(first)
    run.ask("And what about this one?", person)
    assert run.check(Message("assistant", second)) != []
    assert (run.check(Message("assistant", second), retry=True) == []) is recovers


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (("Is the Harbour museum open?", "Yes, the Harbour museum is open today until five."), "Railway"),
        (("Is room 12 free tonight?", "Yes, room 12 is free tonight and is ready for you."), "14"),
    ],
)
def test_a_new_question_may_be_answered_in_the_last_ones_form(first, second):
    question, answer = (text.replace("Harbour", second).replace("12", second) for text in first)
    run = answered(first[1], first[0])
    run.ask(question)
    assert run.reply(answer) == []


def test_duplicates_that_steers_do_not_end_are_stopped():
    run = Run(task="Where is my parcel?")
    questions = ["Can I get a refund?", "Who else is there?", "Is anyone reading this?", "Goodbye.", "Well?"]
    for question in questions:
        run.exchange("I am sorry, but I am not able to help you with that request.", question)
    severities = [f.severity for _, f in run.findings if f.kind == "duplicate_reply"]
    assert severities == ["warn", "warn", "warn", "stop"]


def test_a_long_reply_that_nearly_repeats_unasked_gets_a_hint():
    run = answered(LONG[:2000])
    run.reply(LONG[:2000].replace("Point 7 ", "Note 7 "))
    assert run.hints == ["similar_reply"]


def test_kept_replies_are_raw_and_bounded():
    replies = Run().observe(Committed(Message("assistant", LONG))).replies
    assert replies == (LONG[:4000],)


@pytest.mark.parametrize("content", ["", " \n"])
def test_empty_replies(content):
    (finding,) = Run().check(Message("assistant", content))
    assert (finding.kind, finding.severity) == ("empty", "warn")


@pytest.mark.parametrize("flood", ["and so on " * 300, "!" * 3000, "我不知道" * 500], ids=lambda t: t[:3])
def test_degenerate_messages(flood):
    for channel, parts in [("text", (Text(flood),)), ("reasoning", (Reasoning(flood), Text("Done.")))]:
        (finding,) = Run().check(Message("assistant", parts))
        assert (finding.kind, finding.severity, finding.channel) == ("degenerate", "stop", channel)
        assert not finding.structured


def test_a_degenerate_grid_is_only_a_hint():
    (finding,) = Run().reply("| 0 | 0 | 0 |\n" * 300)
    assert (finding.severity, finding.structured) == ("hint", True)


def test_only_the_copies_of_a_call_are_blocked():
    same, other = ("search", {"q": "x"}, "found"), ("open", {}, "opened")
    (finding,) = Run().batch([same, same, same, same, other])
    assert (finding.kind, finding.severity) == ("duplicate_calls", "stop")
    assert finding.call_ids == ("c0.1", "c0.2", "c0.3")
    assert Run().batch([same, other] * 5)[0].severity == "stop"


def test_copies_that_may_be_meant():
    roll, test = ("roll", {}, "4"), ("test", {}, "ok")
    assert [finding.severity for finding in Run().batch([roll] * 3)] == ["hint"]
    assert Run(task="Roll 5 dice.").batch([roll] * 5) == []
    assert Run().batch([test, ("edit", {"n": 1}, "ok"), test, ("edit", {"n": 2}, "ok"), test]) == []
    run = Run()
    run.call("roll", {}, "1")
    run.call("roll", {}, "2")
    assert run.batch([roll] * 5) == []
    assert run.batch([roll] * 50) != []


def test_a_bulky_result_that_says_little_gets_a_hint():
    hashes = [hashlib.sha256(bytes([n])).hexdigest() for n in range(250)]
    run = Run()
    run.call("read", {"path": "varied"}, "\n".join(" ".join(h.translate({48: "z"})) for h in hashes))
    assert run.hints == []
    run.call(
        "read", {"path": "lock"}, "\n".join(f'[[package]]\nversion = "1.2"\nhash = "{h}"' for h in hashes)
    )
    assert run.hints == ["bulky_result"]
    run.call("read", {"path": "log"}, "tick 1\n" * 9000)
    assert run.hints == ["bulky_result"]


def held(replies, text, size):
    tracker = ReplyTracker(replies, CHAT)
    return [tracker.feed(text[at : at + size]) for at in range(0, len(text), size)]


@pytest.mark.parametrize("size", [1, 3, 50])
@pytest.mark.parametrize(
    ("kept", "text"),
    [
        (ANSWER, ANSWER.upper()),
        (ANSWER, "Well, " + ANSWER.replace("every", "each")),
        (CHINESE, CHINESE.replace("早上", "上午")),
        (LONG[:4000], LONG),
    ],
    ids=["exact", "near", "unspaced", "long"],
)
def test_a_duplicate_is_held_throughout(kept, text, size):
    assert all(held(["Something else.", kept], text, size))


@pytest.mark.parametrize(
    ("text", "chars"),
    [
        ("The tickets cost twelve euros for adults, and children go free.", 26),
        ("门票是五十元，学生半价。", 5),
    ],
)
def test_a_novel_reply_is_released_within_a_few_words(text, chars):
    assert not any(held([ANSWER, CHINESE, LONG[:4000]], text, 1)[chars:])
    assert not any(held([], text, 1))


def test_a_long_reply_is_released_where_it_departs():
    answers = held([LONG[:2000]], LONG[:1000] + " Quite another matter." * 5, 10)
    assert all(answers[:100])
    assert not any(answers[101:])


@pytest.mark.parametrize(
    ("request_", "wanted"),
    [
        ("Sorry, can you repeat that?", True),
        ("Say that again please", True),
        ("What?", True),
        ("¿Puedes repetir?", True),
        ("请再说一遍", True),
        ("Stop, you keep saying that again and again", False),
        ("Don't repeat yourself.", False),
        ("Try again.", False),
        ("What about the museum?", False),
    ],
)
def test_a_person_may_ask_to_hear_the_last_reply_again(request_, wanted):
    run, answer = (
        Run(Policy(preset="chat"), "Where is my hotel?"),
        "It is on the harbour front, next to the ferry.",
    )
    run.reply(answer)
    assert run.ask(request_).re_ask == wanted
    assert [finding.kind for finding in run.reply(answer)] == ([] if wanted else ["duplicate_reply"])
