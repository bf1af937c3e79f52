"""A typed output crosses from a worker to whoever waits for it."""

import pytest

from supervisor import Agent
from supervisor.testing import Scripted
from tests.fleet.test_fleet import site
from tests.journal.test_typed_resume import Shouted

__all__ = ["site"]
pytestmark = [pytest.mark.anyio, pytest.mark.fleet]


async def test_the_result_has_the_agents_type(site):
    reply = '{"title": "Dogs", "day": "2030-01-02", "pin": "1234"}'
    agent = Agent("writer", provider="p0", output_type=Shouted)
    async with site.worker([agent], Scripted([reply])):
        run = await site.fleet.submit(agent, "Count.")
        for handle in (run, await site.fleet.get_run(run.id, agent)):
            assert (await handle.result()).output == Shouted.model_validate_json(reply)
