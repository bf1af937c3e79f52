"""Browsing, games and other languages, played with tool calls and in plain text."""

import itertools
import random

import pytest

from supervisor.policy import Policy
from tests.detect_steps.driver import Run
from tests.detect_steps.worlds import GOODS, LOOKS, Maze, Site, back

THOUGHTS = [
    "This looks like the right way to get on with the task",
    "Judging by what I can see, there is more to explore here",
    "The goal has not been reached yet, so another move is needed",
    "Perhaps the thing that I need is a little further on",
    "I have weighed the options, and one of them stands out",
]
FORMS = {
    "bare": "{action}",
    "labelled": "Thought: {thought}.\nAction: {action}",
    "fenced": "{thought}. In summary, my next action is ```{action}```",
    "json": '{{"thought": "{thought}", "action": "{action}"}}',
    "tagged": "<think>{thought}</think>\n<action>{action}</action>",
    "chinese": "思考：{thought}。\n行动：{action}",
}
GAMES = [
    ("grid", ""),
    ("grid", "\nScore: 0  Moves: {up}"),
    ("A room with a {look} {thing}. Exits: {exits}.", ""),
    ("房间里有{look} {thing}。出口：{exits}。", "\n剩余步数：{down}"),
]


@pytest.fixture(params=["tools", *FORMS])
def play(request):
    """Makes one move, in one of the ways that agents do."""
    run, rng = Run(Policy(observe_only=True)), random.Random(0)

    def move(action, observation):
        thought = rng.choice(THOUGHTS)
        if request.param == "tools":
            run.call("act", {"action": action}, observation, say=thought)
        else:
            run.exchange(FORMS[request.param].format(action=action, thought=thought), observation)

    move.run = run
    return move


def stopped_after(run, onset):
    """How many turns after `onset` the first stop came. There was no strike before it."""
    assert run.stops, "the run was never stopped"
    assert run.strikes[0][0] >= onset
    return run.stops[0] - onset


@pytest.mark.parametrize(("view", "counter"), GAMES, ids=range(len(GAMES)))
def test_exploring_a_maze_with_backtracking_and_bumps(play, view, counter):
    maze, rng = Maze(len(view + counter), view, counter), random.Random(1)
    for way in maze.tour:
        if rng.random() < 0.1:
            wall = maze.wall()
            play(f"go {wall}", maze.go(wall))
        play(f"go {way}", maze.go(way))
    assert play.run.strikes == []


@pytest.mark.parametrize(("view", "counter"), GAMES, ids=range(len(GAMES)))
@pytest.mark.parametrize(("rut", "within"), [("wall", 4), ("to and fro", 7)])
def test_a_maze_runner_in_a_rut(play, view, counter, rut, within):
    maze = Maze(3, view, counter)
    for way in maze.tour[:12]:
        play(f"go {way}", maze.go(way))
    for way in [maze.wall()] * 12 if rut == "wall" else [back(maze.tour[11]), maze.tour[11]] * 6:
        play(f"go {way}", maze.go(way))
    assert stopped_after(play.run, 12) <= within


def test_a_figure_that_only_one_action_moves_is_not_a_count_of_turns(play):
    for thing in GOODS:
        play(f"take {thing}", f"You take the {thing}. Wood: 0")
    for n in range(1, 30):
        play("chop", f"You swing the axe. Wood: {n}")
    assert play.run.findings == []


@pytest.mark.parametrize("renumbers", [False, True])
def test_browsing_a_list_by_way_of_its_items(play, renumbers):
    site = Site(renumbers)
    play("goto [shop]", site.load("list"))
    for n in range(4):
        play(f"click [{site.element(20 + n)}]", site.load(f"item {n}"))
        play("go_back", site.load("list"))
    for n in range(1, 5):
        play(f"click [{site.element(10 + n)}]", site.load("list", ticked=range(n)))
    for n in range(4):
        play("scroll [down]", site.load(f"list, screen {n}"))
    assert play.run.findings == []


@pytest.mark.parametrize("renumbers", [False, True])
@pytest.mark.parametrize(("pages", "within"), [(["list"], 4), (["item", "list"], 7)])
def test_clicking_round_the_same_pages(play, renumbers, pages, within):
    site = Site(renumbers)
    play("goto [shop]", site.load("list"))
    for page in (pages * 12)[:12]:
        play(f"click [{site.element(len(page) + ord(page[0]))}]", site.load(page))
    # A click on a renumbered page is another call each time, so only the score can tell.
    assert stopped_after(play.run, 1) <= (12 if renumbers else within)


def test_a_numbered_log_of_equal_lines_is_news():
    run = Run()
    for n in range(20):
        run.call("tail", {}, "\n".join(f"[{10 * n + line}] batch stored" for line in range(10)))
    assert run.findings == []


@pytest.mark.parametrize(
    "refusal",
    [
        "Không tìm thấy tệp này",
        "لا يمكن فتح هذا الملف الآن",
        "यह फ़ाइल मौजूद नहीं है",
        "Tiedostoa ei löytynyt tästä kansiosta, tarkista polku",
        "そのファイルはありません",
    ],
)
def test_refusals_in_any_language(play, refusal):
    for name in ["a.txt", "b.txt"] * 6:
        play(f"open {name}", refusal)
    assert stopped_after(play.run, 0) <= 6


@pytest.mark.parametrize("receipt", ["OK.", "Đã lưu", "تم الحفظ", "保存しました"])
def test_many_different_moves_with_one_receipt(play, receipt):
    for look, thing in itertools.product(LOOKS[:2], GOODS):
        play(f"put {look} {thing} in box", receipt)
    assert play.run.strikes == []


@pytest.mark.parametrize("person", [True, False])
@pytest.mark.parametrize(
    "answer",
    [
        "Yes.",
        "positive",
        "肯定",
        '{"label": "positive", "confidence": "high", "needs_review": false, "spam": false}',
    ],
)
def test_a_batch_job_may_give_one_short_answer_to_many_questions(answer, person):
    run = Run(task=None)
    for look, thing in itertools.product(LOOKS[:2], GOODS):
        assert run.ask(f"Is this review kind? 'I love my {look} {thing}.'", person).replies == ()
        run.reply(answer)
        assert run.progressed
    assert run.findings == []


def test_a_batch_job_may_fill_one_sentence_with_new_figures():
    run = Run(task=None)
    for n in range(20):
        run.ask(f"Add up invoice {n}.")
        run.reply(f"The total of all the lines on this invoice, with tax, is {100 + 7 * n} euros.")
    assert run.findings == []


def test_chat_strikes_even_a_short_duplicate():
    run = Run(Policy(preset="chat"), task="Is it raining?")
    run.exchange("Yes.", "Is it cold?")
    assert [(f.kind, f.severity) for f in run.reply("Yes.")] == [("duplicate_reply", "escalate")]


def test_one_sentence_in_answer_to_everything_is_struck():
    run = Run(task="Where is my parcel?")
    for question in ["Can I have a refund?", "Who else can I talk to?"]:
        run.exchange("I am sorry, but I am not able to help you with that request.", question)
    assert run.strikes == [(1, "duplicate_reply")]


def test_a_long_work_may_be_continued_with_the_same_word():
    run = Run()
    for look, thing in itertools.product(LOOKS[:3], GOODS):
        rng = random.Random(look + thing)
        run.exchange(" ".join(rng.choices(LOOKS + GOODS, k=300)) + "\nShall I go on?", "continue")
    assert run.strikes == []


def test_a_person_may_ask_three_times():
    run = Run(task="What is 6 times 7?")
    for _ in range(3):
        run.exchange("42", "What is 6 times 7?")
    assert run.findings == []
