"""What the report says of traffic whose truth is known."""

import json
import shutil
import time
from contextlib import closing
from pathlib import Path
from urllib.parse import urlencode

import openai
import pytest

from supervisor import Agent, Message, Policy
from supervisor._journal.location import open_store
from supervisor._journal.tally import task_in
from supervisor.stop import Tokens, Turns
from supervisor.testing import Reply, Scripted, call
from tests.gateway.kit import User
from tests.operations.kit import ANSWER, HOSTILE, LOOP, command, fixer, recovering, server, stuck

pytestmark = pytest.mark.anyio

OBSERVE = Policy(observe_only=True)
PRICE = {"input": 1000, "output": 2000}
SAME_CALL = call("read", path="a.txt")


@pytest.fixture
def journal(path):
    return path


async def steps(user, served, count):
    for _ in range(count):
        user.give(await user.ask(served.api))


async def only_run(served):
    [run] = (await served.api.get("runs"))["runs"]
    return run, await served.api.get(f"runs/{run['id']}/timeline")


def commits(served, run):
    with closing(open_store(served.supervisor._runtime.journal._location, read_only=True)) as store:
        return [json.loads(body) for body in store.events(run, 0, 1000, ["turn_committed"])]


def tokens(turns):
    return sum(turn["usage"]["input_tokens"] + turn["usage"]["output_tokens"] for turn in turns)


async def test_an_observed_loop_would_halt_once_and_costs_what_was_spent_after_its_onset(journal):
    async with server(journal, Scripted([SAME_CALL], price=PRICE), policy=OBSERVE) as served:
        await steps(User("openai").say("Read a.txt"), served, 30)
        run, timeline = await only_run(served)
        figures, turns = await served.api.get("report"), commits(served, run["id"])
    actions = [each["action"] for each in timeline["interventions"]]
    assert (actions.count("halt"), actions[-1], run["interventions"]) == (1, "halt", len(actions))
    assert (run["outcome"], run["kind"], run["tool"]) == ("would_stop", "repeated_call", "read")
    looping = turns[timeline["interventions"][-1]["since"] :]
    assert 28 <= len(looping) <= 30
    assert run["loop_tokens"] == figures["loop_tokens"] == tokens(looping)
    assert figures["loop_cost"] == pytest.approx(sum(turn["cost"] for turn in looping))
    assert (figures["would_stop"], figures["stopped"], figures["recovered"], run["saved_tokens"]) == (
        1,
        0,
        0,
        0,
    )


async def test_a_loop_that_ends_by_itself_recovers_and_the_work_after_it_is_no_cost(journal):
    work = [call("read", path=f"{name}.py") for name in ("parser", "lexer", "tokens")]
    async with server(journal, Scripted([*[SAME_CALL] * 8, *work, ANSWER]), policy=OBSERVE) as served:
        user = User("anthropic").say("Read on.")
        await steps(user, served, 8)
        before, _ = await only_run(served)
        for text in ("def parse(source): return tree(source)", "class Lexer has a cursor", "PLUS and MINUS"):
            user.give(await user.ask(served.api), text)
        after, _ = await only_run(served)
    assert (before["recovered"], after["recovered"]) == (False, True)
    assert after["loop_tokens"] == before["loop_tokens"] > 0


async def test_only_the_part_of_a_reply_after_the_onset_is_a_loops_cost(journal):
    opening = " ".join(f"Chapter {name} opens in another town." for name in ("one", "two")) + " "
    async with server(journal, Scripted([opening + LOOP * 60]), policy=OBSERVE) as served:
        await User("openai").say("Tell a story.").ask(served.api)
        run, _ = await only_run(served)
        [turn] = commits(served, run["id"])
    assert (run["outcome"], run["recovered"], run["tool"]) == ("would_stop", False, None)
    assert 0.9 * turn["usage"]["output_tokens"] < run["loop_tokens"] < turn["usage"]["output_tokens"]


async def test_a_conversation_that_is_halted_four_times_saves_nothing_by_guesswork(journal):
    async with server(journal, Scripted([SAME_CALL])) as served:
        user = User("openai", headers={"x-supervisor-run": "job"})
        for prompt in ("Read it.", "Look again.", "Is it there now?", "One more try."):
            with pytest.raises(openai.BadRequestError, match="halted this agent"):
                await user.say(prompt).work(served.api)
        run, timeline = await only_run(served)
    assert [each["action"] for each in timeline["interventions"]].count("halt") == 4
    assert (run["saved_tokens"], run["outcome"], run["recovered"]) == (0, "stopped", False)


async def test_a_reply_that_is_cut_again_and_again_is_saved_once(journal):
    async with server(journal, Scripted([Reply(forever=LOOP)])) as served:
        with pytest.raises(openai.BadRequestError):
            await User("openai", max_tokens=900).say("Tell a story.").ask(served.api)
        run, timeline = await only_run(served)
    first, *others = (each["saved"] for each in timeline["interventions"])
    assert set(map(bool, others)) == {False}
    assert 0 < run["saved_tokens"] == first["tokens"] < 900


async def test_a_halt_saves_up_to_a_limit_that_was_set_and_only_while_it_stands(journal):
    agent = fixer(stop=Turns(50))
    async with server(journal, stuck(), agents=[agent]) as served:
        run = await served.finished(agent)
        for text in ("Install yaml first.", "Try the other folder."):
            await served.api.post(f"runs/{run}/message", {"text": text})
            page = await served.api.until(run, "halted")
        timeline = await served.api.get(f"runs/{run}/timeline")
        *reopened, last = (each for each in timeline["interventions"] if each["action"] == "halt")
        assert [each["saved"] for each in reopened] == [None, None]
        assert page["saved_tokens"] == last["saved"]["tokens"] > 0

        await served.api.post(f"runs/{run}/interventions/{last['number'] - 1}/mark", {"verdict": "wrong"})
        page, timeline = await only_run(served)
        assert (page["saved_tokens"], page["wrong"], timeline["interventions"][-1]["saved"]) == (
            0,
            True,
            None,
        )


async def test_a_limit_beyond_the_default_turns_is_no_ground_for_a_guess(journal):
    async with server(journal, stuck()) as served:
        run = await served.finished(fixer(stop=Tokens(10**9)))
        assert (await served.api.get(f"runs/{run}"))["saved_tokens"] == 0


async def test_a_tally_survives_a_restart(journal):
    user = User("openai", headers={"x-supervisor-run": "job"}).say("Read a.txt")
    for _ in range(2):
        async with server(journal, Scripted([SAME_CALL]), policy=OBSERVE) as served:
            await steps(user, served, 12)
            run, timeline = await only_run(served)
            turns = commits(served, "job")
    assert [each["action"] for each in timeline["interventions"]].count("halt") == 1
    assert (run["task"], run["loop_tokens"]) == (
        "Read a.txt",
        tokens(turns[timeline["interventions"][-1]["since"] :]),
    )


async def mixed(served):
    await served.finished(fixer("p0"), "Répare le TEST")
    story = await served.finished(Agent("teller", provider="story"), "Tell of Anna.")
    for _ in range(3):
        await served.finished(Agent(HOSTILE, provider="fine"), "Say where the dog is.")
    await served.api.post(f"runs/{story}/interventions/1/mark", {"verdict": "wrong"})
    await served.finished(fixer("p0", policy=OBSERVE, stop=Turns(9)), "Watch the test")


@pytest.fixture
async def week(journal):
    async with server(journal, stuck()) as served:
        served.supervisor.register_provider("story", recovering())
        served.supervisor.register_provider("fine", Scripted([ANSWER]))
        await mixed(served)
        yield served


async def test_each_figure_is_the_number_of_runs_that_its_filter_lists(week):
    figures = await week.api.get("report")
    counted = [figures[name] for name in ("conversations", "stopped", "would_stop", "recovered", "wrong")]
    assert counted == [6, 2, 1, 1, 1]
    filters = {"conversations": {}, "recovered": {"recovered": 1}, "wrong": {"wrong": 1}}
    filters |= {outcome: {"outcome": outcome} for outcome in ("stopped", "would_stop", "steered")}
    parts = [
        ({}, figures),
        *(({"since": day["since"], "until": day["until"]}, day) for day in figures["days"]),
    ]
    for dimension, rows in figures["by"].items():
        of_interventions = {"outcome": "stopped,would_stop"} if dimension in ("tool", "kind") else {}
        parts += (({dimension: row["name"] or "-", **of_interventions}, row) for row in rows)
    for scope, row in parts:
        for name, chosen in filters.items():
            assert len((await week.api.get(f"runs?{urlencode(scope | chosen)}"))["runs"]) == row[name], (
                scope,
                name,
            )


async def test_the_search_finds_a_task_in_any_case_and_the_counts_follow_it(week):
    found = await week.api.get(f"runs?{urlencode({'search': 'rÉpare  le test', 'status': 'completed'})}")
    assert (found["runs"], sum(found["counts"].values())) == ([], 6)
    assert (found["statuses"]["halted"], sum(found["statuses"].values()), found["outcomes"]["stopped"]) == (
        1,
        1,
        1,
    )


async def test_an_observed_loop_needs_attention_until_it_is_marked(journal):
    async with server(journal, Scripted([SAME_CALL]), policy=OBSERVE) as served:
        await steps(User("openai").say("Read a.txt"), served, 8)
        listed = await served.api.get("runs?attention=1")
        assert (listed["attention"], len(listed["runs"])) == (1, 1)
        await served.api.post(f"runs/{listed['runs'][0]['id']}/interventions/1/mark", {"verdict": "wrong"})
        listed, figures = await served.api.get("runs?attention=1"), await served.api.get("report")
    assert (listed["attention"], listed["runs"], figures["wrong"], figures["loop_tokens"]) == (0, [], 1, 0)


async def test_days_are_the_readers_own_and_have_no_gaps(week, journal):
    midnight = time.time() // 86400 * 86400
    with closing(open_store(journal)) as store:
        store._query("UPDATE runs SET updated = ?", midnight - 86400 + 3600)
        store._query("UPDATE runs SET updated = ? WHERE agent = 'teller'", midnight - 3 * 86400 + 3600)
    for offset, wanted in {0: [0, 1, 0, 5], -120: [0, 1, 0, 5, 0]}.items():
        query = f"since={midnight - 4 * 86400:.0f}&until={midnight:.0f}&utc_offset={offset}"
        assert [day["conversations"] for day in (await week.api.get(f"report?{query}"))["days"]] == wanted
    assert (await week.api.get(f"report?since={midnight - 86400:.0f}"))["conversations"] == 5


@pytest.mark.parametrize(
    "query",
    [
        "report?since=nan",
        "report?since=9&until=3",
        "report?utc_offset=2000",
        "runs?outcome=stoped",
        "runs?wrong=y",
    ],
)
async def test_a_bad_parameter_is_named(tmp_path, query):
    async with server(tmp_path / "runs.db") as served:
        assert (await served.api.get(query, 400)).startswith(
            query.replace("&", "?").split("?")[-1].split("=")[0]
        )


async def test_the_command_gives_the_same_figures_and_nothing_that_a_terminal_obeys(week, journal, tmp_path):
    figures = await week.api.get("report")
    code, out, _ = await command(tmp_path, "report", str(journal), "--json")
    assert (code, json.loads(out) | {"days": 0}) == (0, figures | {"days": 0})
    _, out, _ = await command(tmp_path, "report", str(journal), "--since", "7d")
    assert (
        "2 stopped, and 1 that would have been.\nOf those, 1 recovered, and 1 had a stop marked wrong." in out
    )
    assert ("\x1b" in out, "run_tests" in out) == (False, True)
    _, out, _ = await command(tmp_path, "report", str(journal), "--until", "7d")
    assert out.startswith("0 conversations until ")
    code, _, said = await command(tmp_path, "report", str(journal), "--since", "1d", "--until", "7d")
    assert (code, said.split(";")[0]) == (2, "error: --until: it is before --since")


async def test_the_first_releases_journal_gives_one_report_before_and_after_it_is_migrated(tmp_path):
    journal = Path(shutil.copy(Path(__file__).parents[1] / "release/journals/1/sqlite.db", tmp_path))
    original = journal.read_bytes()
    _, before, _ = await command(tmp_path, "report", str(journal), "--json")
    assert journal.read_bytes() == original
    open_store(journal).close()
    _, after, _ = await command(tmp_path, "report", str(journal), "--json")
    assert json.loads(before) == json.loads(after)
    assert [json.loads(after)[name] for name in ("conversations", "stopped", "recovered")] == [6, 3, 2]


@pytest.mark.parametrize(
    ("texts", "task"),
    [
        (["<system-reminder>\nBe brief.\n</system-reminder>\n<env>linux</env> Fix it"], "Fix it"),
        (["<environment_context>cwd</environment_context>", "Fix it"], "Fix it"),
        (["<task>Fix it</task>"], "<task>Fix it</task>"),
        (["<b is less than a"], "<b is less than a"),
        ([" "], None),
    ],
)
def test_the_task_is_what_follows_a_harnesss_context(texts, task):
    assert task_in([Message("system", "Rules."), *(Message("user", text) for text in texts)]) == task
