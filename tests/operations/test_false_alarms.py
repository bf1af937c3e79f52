"""The setting for a false alarm. Each one is then enforced, by a gateway, on the same traffic."""

import time
from functools import partial

import pytest

from supervisor import Agent
from supervisor._journal.location import open_store
from supervisor._scan.false_alarm import answer, effect
from supervisor._turn import clock
from supervisor.policy import Policy
from supervisor.testing import Reply, Scripted, call
from tests.gateway.kit import fetch
from tests.journal.conftest import path
from tests.operations import traffic
from tests.operations.kit import ANSWER, server
from tests.operations.traffic import CHORUS, OBSERVE, Step, calls, enforcing, loop, poll

__all__ = ["path"]
pytestmark = pytest.mark.anyio
ODD = 'mcp.jobs "status"\\\n\u202e é'
POLLS = {"signature": {"poll_tools": ["job_status"]}}
LAP = [
    *calls("page", "Chapter one: the garden.", 1, to="front"),
    *calls("shelf", "Atlases and maps.", 1, at="back"),
]


@pytest.fixture
def team(journal, tmp_path):
    return partial(traffic.team, journal, tmp_path)


def found_in(journal, run, number, policy):
    """The answer, worked out in this process."""
    store = open_store(journal, read_only=True)
    try:
        return answer.setting_for(store, run, number, policy)
    finally:
        store.close()


def changed(setting):
    return {run["id"]: (run["change"], run["verdict"]) for run in setting["effect"]["runs"]}


@pytest.mark.parametrize(
    ("steps", "config", "expected"),
    [
        pytest.param(poll(), "", POLLS, id="poll"),
        pytest.param(
            poll(ODD),
            "[policy.signature]\npoll_tools = ['wait']\n[tools.watch]\npoll = true",
            {"signature": {"poll_tools": ["wait", "watch", ODD]}},
            id="odd name, and other polls",
        ),
        pytest.param(
            poll(),
            "[policy.models.'SM*'.signature]\npoll_tools = ['wait']",
            {"models": {"SM*": {"signature": {"poll_tools": ["wait", "job_status"]}}}},
            id="a model's table",
        ),
        pytest.param(
            calls("water", "The plant got a cup of water from the can.", 6, plant="fern"),
            "",
            {"signature": {"tools": {"water": {"repeats": 7}}}},
            id="repeats",
        ),
        pytest.param(
            LAP * 4,
            "",
            {"signature": {"tools": {"shelf": {"patience": 5.5}, "page": {"patience": 4.5}}}},
            id="cycle",
        ),
        pytest.param([Step(Reply(calls=[call("job_status")] * 5), "A six.")], "", POLLS, id="copies"),
        pytest.param([Step(Reply(CHORUS * 14))], "", {"stream": {"repeat_chars": 650}}, id="text"),
        pytest.param(
            [Step(Reply("Sung.", reasoning=CHORUS * 14))],
            "",
            {"stream": {"repeat_chars": 650}},
            id="reasoning",
        ),
        pytest.param(
            calls("write", "Written.", 1, text=CHORUS * 14),
            "",
            {"stream": {"repeat_chars": 450}},
            id="arguments",
        ),
        pytest.param(
            [
                Step(
                    Reply("The parcel has left our depot and it will reach you soon, I promise."),
                    "And the letter?",
                ),
                Step(Reply("The parcel has left our depot and it will reach you shortly, I promise.")),
            ],
            "preset = 'chat'",
            {"turn": {"similarity": 0.9}},
            id="duplicate reply",
        ),
    ],
)
async def test_the_setting_lets_that_traffic_pass_when_enforced_and_a_loop_is_still_stopped(
    team, steps, config, expected
):
    async with team(OBSERVE + config) as observing:
        setting = await observing.setting("good", await observing.play("good", steps))
    assert setting["changes"] == {"policy": expected}
    assert "\u202e" not in setting["toml"]
    assert changed(setting) == {"good": ("freed", None)}
    async with team(enforcing(OBSERVE + config, setting)) as enforced:
        assert await enforced.play("again", steps) is None
        assert await enforced.play("stuck", loop())
        assert await enforced.play("babble", [Step(Reply(forever=CHORUS))])


async def test_a_setting_that_would_free_a_real_loop_gives_way_to_one_that_only_delays_it(team):
    async with team() as observing:
        number = await observing.play("build", poll("bash", 6))
        await observing.mark("build", number, "wrong")
        await observing.mark("stuck", await observing.play("stuck", loop("bash", 12)), "right")
        await observing.play("other", loop("read", 4))
        await observing.play("clean", [])
        setting = await observing.setting("build", number)
    assert setting["changes"] == {"policy": {"signature": {"tools": {"bash": {"repeats": 7}}}}}
    assert changed(setting) == {"build": ("freed", "wrong"), "stuck": ("later", "right")}
    counts = {"stopped": 3, "replayed": 3, "freed": 1, "later": 1, "marked_right": 1, "marked_wrong": 1}
    assert counts.items() <= setting["effect"].items()
    [declared] = setting["alternatives"]
    assert changed(declared)["stuck"] == ("freed", "right")
    async with team(enforcing(OBSERVE, setting)) as enforced:
        assert await enforced.play("again", poll("bash", 6)) is None
        assert await enforced.play("longer", poll("bash", 7))
        assert await enforced.play("still-stuck", loop("bash"))
        after = await enforced.setting("build", number)
    assert (after["toml"], after["passes"]) == (None, True)
    assert "already lets it pass" in after["why"]


async def test_a_loop_that_is_marked_right_in_the_same_run_is_still_stopped(team, journal):
    async with team() as observing:
        number = await observing.play("mixed", steps := [*poll(times=4), *loop(times=4)])
        assert "read" in found_in(journal, "mixed", number, Policy()).toml
        await observing.mark("mixed", (await observing.stops("mixed"))[-1], "right")
        setting = await observing.setting("mixed", number)
    assert (setting["changes"]["policy"], changed(setting)) == (POLLS, {"mixed": ("later", "right")})
    async with team(enforcing(OBSERVE, setting)) as enforced:
        await enforced.play("again", steps)
    assert {event.tool for event in enforced.running.of("tool_blocked")} == {"read"}


@pytest.mark.parametrize("steps", [poll(), [Step(Reply(CHORUS * 12))]], ids=["blocked", "cut"])
async def test_after_an_enforced_stop_it_says_that_the_rest_is_unknown(team, steps):
    async with team("") as strict:
        setting = await strict.setting("good", await strict.play("good", steps))
    assert "what would have come after it is unknown" in setting["why"]
    async with team(enforcing("", setting)) as enforced:
        assert await enforced.play("again", steps) is None


async def test_the_time_between_a_clients_calls_counts_as_it_did_live(team, monkeypatch):
    skipped, now, loop_time = [0], time.time, clock.loop_time
    monkeypatch.setattr(time, "time", lambda: now() + skipped[0])
    monkeypatch.setattr(clock, "loop_time", lambda: loop_time() + skipped[0])

    def wait():
        skipped[0] += 900

    async with team() as observing:
        setting = await observing.setting("slow", await observing.play("slow", poll(), between=wait))
    assert list(setting["changes"]["policy"]["signature"]["tools"]["job_status"]) == ["poll_seconds"]
    async with team(enforcing(OBSERVE, setting)) as enforced:
        assert await enforced.play("again", poll(), between=wait) is None
        assert await enforced.play("longer", poll(times=12), between=wait)


async def test_it_says_when_no_setting_helps_or_none_is_needed(team, journal):
    async with team() as observing:
        number = await observing.play("echo", traffic.echoes(6))
        asked = await observing.play(
            "chat", [Step(Reply("Yes."), f"Is {each} a tree?") for each in ("oak", "elm")], preset="chat"
        )
        assert (await fetch(observing.running, "/api/runs/echo/interventions/99/setting")).status == 404
        assert (await fetch(observing.running, "/api/runs/none/interventions/1/setting")).status == 404
    stop, steer, chat = (
        found_in(journal, *which, Policy()) for which in [("echo", number), ("echo", 1), ("chat", asked)]
    )
    assert (stop.toml, stop.passes, steer.toml, chat.toml, chat.passes) == (None, False, None, None, False)
    assert stop.why.startswith("No setting that was tried lets it pass")
    assert steer.why == stop.why
    assert "still asks for chat" in chat.why
    traffic.forget_transcript(journal, "echo")
    assert "keeps no transcript" in found_in(journal, "echo", number, Policy()).why


async def test_a_steer_gets_the_setting_of_the_stop_that_followed_it(team, journal):
    places = ["attic", "barn", "cellar", "dairy", "garden", "hall", "kitchen", "library", "mill"]
    searches = [
        step for each in places for step in calls("search", "Error: nothing was found.", 1, place=each)
    ]
    async with team() as observing:
        number = await observing.play("good", searches)
        await observing.play("once", traffic.echoes(2))
    steer, stop = (found_in(journal, "good", each, Policy()) for each in (1, number))
    assert number > 1
    assert stop.toml
    assert steer.toml == stop.toml
    assert "followed this steer" in steer.why
    assert "only a steer" in found_in(journal, "once", 1, Policy()).why


async def test_an_unnamed_conversation_gets_its_setting_from_either_store(path, tmp_path):
    async with traffic.team(path, tmp_path) as observing:
        await observing.play("stuck", loop(times=4), named=False)
        number = await observing.play("good", poll(), named=False)
        setting = await observing.setting(observing.run, number)
    assert (setting["changes"]["policy"], changed(setting)) == (POLLS, {observing.run: ("freed", None)})
    assert (setting["effect"]["stopped"], setting["effect"]["replayed"]) == (2, 2)


async def test_only_one_models_table_is_changed_if_that_keeps_another_models_loop_stopped(team):
    song, babble = [Step(Reply(CHORUS * 14))], [Step(Reply("And so on, and on and on it goes. " * 16))]
    async with team() as observing:
        await observing.play("babble", babble, model="tiny")
        setting = await observing.setting("good", await observing.play("good", song, model="big[1m]"))
    assert setting["changes"] == {"policy": {"models": {"big[[]1m]": {"stream": {"repeat_chars": 650}}}}}
    async with team(enforcing(OBSERVE, setting)) as enforced:
        assert await enforced.play("again", song, model="big[1m]") is None
        assert await enforced.play("more", babble, model="tiny")


async def test_only_so_many_runs_are_replayed_and_the_marked_ones_come_first(team, journal, monkeypatch):
    async with team() as observing:
        for name in ("oldest", "older", "newer", "good"):
            number = await observing.play(name, poll(times=4))
        await observing.mark("oldest", number, "right")
    monkeypatch.setattr(effect, "MOST_RUNS", 2)
    found = found_in(journal, "good", number, Policy()).effect
    assert (found.stopped, found.replayed, [run.id for run in found.runs]) == (4, 2, ["good", "oldest"])
    monkeypatch.setattr(answer, "EFFECT_SECONDS", -1)
    assert found_in(journal, "good", number, Policy()).effect.replayed == 1
    monkeypatch.setattr(answer, "SEARCH_SECONDS", -1)
    assert "ran out of time" in found_in(journal, "good", number, Policy()).why


async def test_a_launched_agents_false_alarm_gets_a_setting_too(journal):
    def job_status() -> str:
        """Look at the job."""
        return "The job is at the linking stage."

    def script():
        return Scripted([*[call("job_status")] * 4, ANSWER])

    agent = Agent("builder", provider="p0", tools=[job_status])
    async with server(journal, script()) as served:
        setting = await served.api.get(f"runs/{await served.finished(agent)}/interventions/1/setting")
    async with server(journal, script(), policy=Policy(**setting["changes"]["policy"])) as served:
        assert (await served.api.get(f"runs/{await served.finished(agent)}"))["interventions"] == 0
