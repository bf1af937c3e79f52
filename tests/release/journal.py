"""Writes a sample journal of today's format, in both stores, for later releases to open.

Run it once for each new format version: python -c "from tests.release.journal import main; main()"
"""

import dataclasses
import json
import shutil
import subprocess
import tempfile
import time
from contextlib import closing
from pathlib import Path

import anyio
import openai
import pytest

from supervisor import Agent
from supervisor._journal.location import open_store
from supervisor._journal.sqlite_file import MIGRATIONS
from supervisor.providers import Price
from supervisor.testing import Scripted, call
from tests.fleet import postgres
from tests.gateway.kit import User
from tests.journal.kit import crash_image, until
from tests.operations.kit import ANSWER, Stepper, fixer, recovering, server, stuck

FOLDER = Path(__file__).with_name("journals")
RULES = {"role": "system", "content": " ".join(f"Rule {number} is to be followed." for number in range(60))}
"""It is long enough to be a shared text."""


@dataclasses.dataclass
class Page:
    number: int


def printer(printed):
    def publish(text: str) -> str:
        """Publish a text."""
        printed.append(text)
        return "published"

    async def proofread(ctx):
        return await ctx.receive(str)

    async def main(ctx):
        if not ctx.saved:
            await ctx.call("publish", text="first")
            await ctx.checkpoint(Page(1))
        await ctx.call("publish", text="second")
        child = await ctx.launch(Agent("proofreader", main=proofread), "Check it.")
        await ctx.report_progress("at the press")
        last = await ctx.receive(Page)
        await ctx.send(child, await ctx.receive(str))
        return ctx.saved, last, (await child.result()).output

    return Agent("printer", main=main, tools=[publish])


async def read_all(api):
    """What the API says of every run."""
    found = {}
    for listed in (await api.get("runs"))["runs"]:
        path = f"runs/{listed['id'].replace('/', '%2F')}"
        run = await api.get(path)
        del run["controls"], run["limited"], run["status"]  # These depend on who has the run.
        evidence = [await api.get(f"{path}/interventions/{n + 1}") for n in range(run["interventions"])]
        found[run["id"]] = {"run": run, "timeline": await api.get(f"{path}/timeline"), "evidence": evidence}
    return found


async def read_marks(api):
    async with api.request("GET", "marks") as response:
        return [json.loads(line) for line in (await response.text()).splitlines()]


def instructed(name=None, history=(RULES,)):
    user = User("openai", headers={"x-supervisor-run": name} if name else None)
    user.history = list(history)
    return user


async def write_pruned_mark(journal):
    async with server(journal, recovering()) as served:
        run = await served.finished(Agent("forgotten", provider="p0"), "Tell of the garden.")
        await served.api.post(f"runs/{run}/interventions/1/mark", {"verdict": "wrong"})
    with closing(open_store(journal)) as store:
        assert store.prune(time.time() + 60) == [run]


async def write_trees(journal):
    """Add a fork, and a halted run with a side request and a mark. Return their clients' histories."""
    async with server(journal, Scripted(["In the hall.", "It slept.", "It was grey."])) as served:
        await (base := instructed()).say("Where was the cat?").ask(served.api)
        fork = instructed(history=base.history)
        await base.say("What did it do?").ask(served.api)
        await fork.say("What was it like?").ask(served.api)

    def model(request):
        return "A Title" if "title" in request.messages[-1].text else call("read", path="b.txt")

    async with server(journal, Scripted([model])) as served:
        with pytest.raises(openai.BadRequestError, match="halted this agent"):
            await (halted := instructed("stuck")).say("Find the key.").work(served.api)
        await instructed("stuck", ()).say("Write a title.").ask(served.api)
        last = (await served.api.get("runs/stuck"))["interventions"]
        await served.api.post(f"runs/stuck/interventions/{last}/mark", {"verdict": "right"})
    return {"fork": fork.history, "halted": halted.history}


async def write(journal):
    """Returns the journal as a killed process would leave it, and what is in it."""
    await write_pruned_mark(journal)
    stepper = Stepper()
    providers = Scripted([call("step")]), recovering(), recovering(price=Price(3, 15)), stuck()
    async with server(journal, *providers[:3]) as served:
        served.supervisor.register_provider("stuck", providers[3])
        recovered = await served.finished(Agent("storyteller", provider="p2"), "Tell of Anna, 安娜.")
        await served.api.post(f"runs/{recovered}/interventions/1/mark", {"verdict": "right"})
        await served.finished(fixer("stuck"))
        await served.supervisor.launch(Agent("walker", provider="p0", tools=[stepper.step]), "Walk.")
        await stepper.began.get()
        await until(printing := await served.supervisor.launch(printer([])), "progress_reported")
        await printing.send("No misprints.")
        await anyio.sleep(1)
        image = await anyio.to_thread.run_sync(crash_image, journal)
    trees = await write_trees(image)
    async with server(image, Scripted([call("read", path="a.txt")] * 3 + [ANSWER])) as served:
        user = User("responses").say("Where was the dog?")
        await user.work(served.api)
        runs, marks = await read_all(served.api), await read_marks(served.api)
        return image, {"history": user.history, **trees, "runs": runs, "marks": marks}


def main():
    target = FOLDER / str(len(MIGRATIONS))
    target.mkdir()

    def describe(store, contents):
        (target / f"{store}.json").write_text(json.dumps(contents, separators=(",", ":")) + "\n")

    with tempfile.TemporaryDirectory() as folder:
        image, contents = anyio.run(write, Path(folder, "runs.db"))
        shutil.copy(image, target / "sqlite.db")
        describe("sqlite", contents)
    with postgres.running() as database:
        image, contents = anyio.run(write, database.url)
        dump = [database.programs / "pg_dump", "--inserts", "--no-owner", image]
        lines = subprocess.check_output(dump, text=True).splitlines(keepends=True)
        kept = (line for line in lines if line.strip() and not line.startswith(("--", "\\")))
        (target / "postgres.sql").write_text("".join(kept))
        describe("postgres", contents)
