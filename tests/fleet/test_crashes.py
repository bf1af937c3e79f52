"""Real workers that die, and are started again as a service manager would."""

import asyncio
import secrets
import shutil
import tomllib
from contextlib import asynccontextmanager
from itertools import count

import anyio
import pytest
from temporalio.client import Client

from supervisor import Supervisor
from supervisor.temporal import Fleet
from tests import servers
from tests.fleet import postgres, shop
from tests.fleet.test_workers import eventually, started, write_config
from tests.journal.kit import reading, until
from tests.runtime.kit import read

pytestmark = [pytest.mark.anyio, pytest.mark.fleet]

AGENTS = """
[tools.pay]
approval = true

[agents.breaker]
provider = "model"
tools = ["shop:crash"]
task = "crash"

[agents.parent]
main = "shop:poison_later"

[agents.patient]
main = "shop:patient"

[agents.clerk]
provider = "model"
tools = ["shop:pay"]

[agents.lead]
provider = "model"
agents = ["clerk"]
task = "clerk"
"""


def respond(request):
    """The task names a tool, which is called until that has worked."""
    task, *_ = messages = [message["content"] or "" for message in request.body["messages"]]
    if len(messages) > 1 and any(word in messages[-1] for word in ("Mended.", "Paid.")):
        return servers.Reply(messages[-1])
    arguments = {"crash": {"part": secrets.token_hex(8)}, "clerk": {"task": "pay"}, "pay": {"item": "rent"}}
    return servers.Reply(calls=[servers.Call(task, arguments[task])])


class Shop:
    def __init__(self, folder, journal, fleet):
        self.folder, self.journal, self.fleet = folder, journal, fleet
        self.deaths, self.worker, self._numbers = 0, None, count()

    async def keep_a_worker(self):
        while True:
            with started(self.folder, "worker", f"worker{next(self._numbers)}") as worker:
                self.worker = worker
                await eventually(lambda: worker.poll() is not None)
                self.deaths += 1

    async def settled(self, run):
        """Wait until the run has nothing to do but wait for approval."""
        with reading(self.journal) as store:
            await eventually(lambda: store.run(run.id).status == "waiting")


@asynccontextmanager
async def open_shop(folder, server, address):
    folder.mkdir(exist_ok=True)
    shutil.copy(shop.__file__, folder)
    journal, config = postgres.new_database(server.url), folder / "fleet.toml"
    async with servers.serve(respond) as model, Supervisor(journal=journal) as supervisor:
        write_config(folder, journal, address, model.url, AGENTS)
        config.write_text(config.read_text().replace("takeover_seconds = 6", "takeover_seconds = 3"))
        queue = tomllib.loads(config.read_text())["temporal"]["task_queue"]
        fleet = Fleet(supervisor, await Client.connect(address), task_queue=queue, takeover_seconds=3)
        async with anyio.create_task_group() as tasks:
            yield Shop(folder, journal, fleet), tasks
            tasks.cancel_scope.cancel()


async def poison_among_others(folder, server, address, agent, workers):
    async with open_shop(folder, server, address) as (site, tasks):
        for _ in range(workers):
            tasks.start_soon(site.keep_a_worker)
        asking = await site.fleet.submit("lead", "clerk")
        others = [await site.fleet.submit("patient") for _ in range(2)]
        await site.settled(asking)
        poison = await site.fleet.submit(agent, "crash")
        result = await poison.result()
        assert (result.status, result.reason) == ("failed", "worker_crashed")
        assert "seems to kill its worker" in result.detail
        with reading(site.journal) as store:
            assert {child.status for child in store.runs(parent=poison.id)} <= {"cancelled"}

        (folder / "open").touch()
        [request] = await asking.approvals()
        await asking.approve(request.call_id)
        await poison.unpause()
        assert [(await run.result()).status for run in (poison, asking, *others)] == ["completed"] * 4
        assert (folder / "effects.log").read_text() == "rent\n"
        assert len(await read(asking.subscribe("approval_requested"))) == 1


async def test_only_the_run_that_kills_workers_fails_and_it_can_be_continued(
    tmp_path, postgres_server, temporal_address
):
    """Two fleets at once, since most of the time goes on Temporal's waits between attempts."""
    await asyncio.gather(
        poison_among_others(tmp_path / "one", postgres_server, temporal_address, "breaker", workers=1),
        poison_among_others(tmp_path / "two", postgres_server, temporal_address, "parent", workers=2),
    )


async def test_an_approval_given_while_the_worker_is_dead_is_used_once(
    tmp_path, postgres_server, temporal_address
):
    async with open_shop(tmp_path, postgres_server, temporal_address) as (site, tasks):
        tasks.start_soon(site.keep_a_worker)
        request = await until(run := await site.fleet.submit("lead", "clerk"), "approval_requested")
        site.worker.kill()
        await run.approve(request.call_id)
        assert ((await run.result()).output, site.deaths) == ("Paid.", 1)
        assert (tmp_path / "effects.log").read_text() == "rent\n"
