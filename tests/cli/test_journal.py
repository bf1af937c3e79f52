"""`runs`, `show` and `prune`."""

import shutil
import sqlite3
from contextlib import closing

import anyio
import pytest

from supervisor import Agent, Supervisor
from supervisor._journal.codec import encode
from supervisor.events import LoopDetected, Loopy, TurnCommitted
from supervisor.messages import Usage
from supervisor.providers import OpenAI, Price
from tests.cli.harness import advised, call, events
from tests.servers import Raw, Reply, serve

LOOP = "I will look at the test again. "
HOSTILE = "Mend \x1b[2Jit\nTo continue it"


def status(job: str):
    return "no such job"


async def record(journal):
    """Makes a halted run, a completed one with a child, and an interrupted one. Returns their ids."""
    script = [
        Raw(500, {"error": {"message": "overloaded"}}),
        "Done.",
        Reply(loop=LOOP),
        call("status", job="7"),
    ]

    async def boss(ctx):
        return (await (await ctx.launch(Agent("helper", main=helper))).result()).output

    async def helper(ctx):
        return "helped"

    async with serve(*script) as server, Supervisor(journal=journal) as sup:
        sup.register_provider("small", OpenAI("m", base_url=f"{server.url}/v1", price=Price(1000, 1000)))
        stuck = Agent("stuck", provider="small", tools=[status], checklist=[lambda _: "The job is not done."])
        runs = [await sup.launch(stuck, HOSTILE), await sup.launch(Agent("boss", main=boss), {"n": 1})]
        assert [(await run.result()).status for run in runs] == ["halted", "completed"]
        runs.append(await sup.launch(Agent("idle\x07", main=lambda _: anyio.sleep_forever())))
    return [run.id for run in runs]


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    journal = tmp_path_factory.mktemp("recorded") / "runs.db"
    return journal, anyio.run(record, journal)


@pytest.fixture
def ids(recorded, tmp_path):
    shutil.copy(recorded[0], tmp_path)
    return recorded[1]


def sql(tmp_path, statement, rows=((),)):
    with closing(sqlite3.connect(tmp_path / "runs.db")) as db, db:
        db.executemany(statement, rows)


def test_runs_are_listed_newest_first(command, ids):
    code, out, err = command("runs")
    headings, idle, helper, boss, stuck = (line.split() for line in out.splitlines())
    assert (code, err) == (0, "")
    assert " ".join(headings) == "id agent status turns provider loopy_value tokens cost age"
    assert (idle[:3], boss[:3]) == ([ids[2], r"idle\x07", "interrupted"], [ids[1], "boss", "completed"])
    assert helper[1:3] == ["helper", "(child)"]
    [halted] = events(command("runs", "--journal", "runs.db", "--json", "--status", "halted")[1])
    assert stuck[:5] == [halted["id"], "stuck", "halted", str(halted["turns"]), "small"]
    assert halted["cost"] == pytest.approx(halted["tokens"] / 1000)
    assert float(stuck[7]) == pytest.approx(halted["cost"], abs=0.01)


def test_a_config_leads_to_its_journal_without_its_code_or_keys(command, ids, project):
    (project / "agents.toml").write_text(
        'journal = "../runs.db"\n[providers.p]\napi_key_env = "NOT_SET"\n[agents.a]\nmain = "absent:main"'
    )
    code, out, err = command("runs", "my project/agents.toml", "--json", "--limit", "1")
    assert (code, [run["id"] for run in events(out)]) == (0, ids[2:])
    assert "--limit 0" in err


def test_show_explains_a_halted_run(command, ids):
    code, out, _ = command("show", ids[0][:6])
    top, *rest = out.split("\n\n")
    sections = dict(section.split("\n", 1) for section in rest)
    assert (code, top.splitlines()[0]) == (0, f"Run {ids[0]} of stuck: halted (loop)")
    assert ", cost " in top
    assert sections["Task"] == "  | Mend \\x1b[2Jit\n  | To continue it"
    assert 'repeated: status {"job": "7"}\n    blocked: ' in sections["Interventions"]
    assert "small (server)" in sections["Faults"]
    assert "The job is not done." in sections["Rejected claims to be done"]
    assert 'called: status {"job": "7"}' in sections["Last turns"]
    assert LOOP in sections["Last quarantined text"]
    assert advised(out)[:5] == ["resume", "CONFIG", "--run", ids[0], "--message"]


def test_show_gives_a_completed_run_its_answer_and_children(command, ids):
    out = command("show", ids[1], "runs.db")[1]
    assert 'Task\n  | {"n":1}\n\nAnswer\n  | helped\n' in out
    assert out.endswith(" helper: completed, 0 turns\n")


def test_show_is_short_for_a_long_run_and_json_is_whole(command, ids, tmp_path):
    def history():
        for turn in range(10_000):
            shared = {"run": ids[2], "agent": "idle", "time": 0.0, "turn": turn}
            yield TurnCommitted(
                **shared, seq=10 + 2 * turn, provider="p", text="word " * 100, tools=("t",) * 9,
                finish="stop", usage=Usage(), loopy_value=0.0, loopy=Loopy(),
            )  # fmt: skip
            yield LoopDetected(
                **shared, seq=11 + 2 * turn, intervention=str(turn), monitor="turn", kind="k", evidence="e",
                action="steer", enforced=True, strikes=1,
            )  # fmt: skip

    rows = ((event.run, event.seq, event.type, encode(event)) for event in history())
    sql(tmp_path, "INSERT INTO events (run, seq, type, body) VALUES (?, ?, ?, ?)", rows)
    out = command("show", ids[2])[1]
    assert "10,000 in all: 10,000 steer" in out
    assert "turn 9999 by p" in out
    assert len(out) < 4000
    [whole] = events(command("show", ids[2], "--json")[1])
    assert (whole["status"], len(whole["events"])) == ("interrupted", 20_002)


def test_prune_takes_only_what_ended_long_ago(command, ids, tmp_path):
    sql(tmp_path, "UPDATE runs SET updated = updated - 31 * 86400 WHERE id != ?", [(ids[0],)])
    sql(tmp_path, "UPDATE runs SET updated = updated - 29 * 86400 WHERE id = ?", [(ids[0],)])
    [planned] = events(command("prune", "--older-than", "30d", "--dry-run", "--json")[1])
    assert (planned["pruned"][0], len(planned["pruned"])) == (ids[1], 2)
    assert command("prune", "--older-than", "30d") == (0, "Deleted 2 runs.\n", "")
    assert [run["id"] for run in events(command("runs", "--json")[1])] == [ids[2], ids[0]]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["show", "same"], "2 runs begin with 'same'"),
        (["show", "other"], "no run 'other'"),
        (["runs", "--status", "haltd"], "did you mean 'halted'?"),
        (["runs", "absent.db"], "no journal here"),
        (["prune", "--older-than", "30"], "as in 30d"),
    ],
)
def test_a_mistake_gets_one_line(command, ids, tmp_path, arguments, words):
    sql(tmp_path, "UPDATE runs SET id = 'same' || id WHERE id = ?", [(run,) for run in ids[:2]])
    code, out, err = command(*arguments)
    assert (code, out, err.count("\n")) == (2, "", 1)
    assert words in err
