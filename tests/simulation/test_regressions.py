"""Faults that the simulation has found, each in its smallest form."""

import anyio
import pytest

from supervisor import Agent, ProviderError
from supervisor.stop import Mentions, Turns
from supervisor.testing import Scripted, call
from tests.runtime.kit import ANSWER, sent, supervising, virtual_time_loop

pytestmark = pytest.mark.anyio

BUSY = ProviderError("rate_limit", "slow down", retry_after=5)
AGENT = Agent("a", provider="p0")


@pytest.fixture
def anyio_backend():
    return "asyncio", {"loop_factory": virtual_time_loop}


async def test_a_pause_during_a_backoff_holds_the_retry_and_is_no_outage():
    model = Scripted([BUSY, ANSWER])
    async with supervising(model) as sup:
        run = await sup.launch(AGENT, "Work.")
        await anyio.sleep(1)
        run.pause()
        await anyio.sleep(3600)
        assert len(model.requests) == 1
        run.unpause()
        assert (await run.result()).output == ANSWER


async def test_a_steer_during_a_backoff_goes_with_the_retry():
    model = Scripted([BUSY, ANSWER])
    async with supervising(model) as sup:
        run = await sup.launch(AGENT, "Work.")
        await anyio.sleep(1)
        await run.steer("Mind the gap.")
        await run.result()
    assert "Mind the gap." in sent(model.requests[1])


async def test_a_parent_that_has_said_its_closing_words_still_bounds_its_child():
    async def look(page: int) -> str:
        return str(7**page)

    async def main(ctx):
        await ctx.answer()
        child = await ctx.launch(Agent("child", provider="p0", tools=[look]), "Read on.")
        return (await child.result()).reason

    model = Scripted(["DONE", *(call("look", page=page) for page in range(20, 40)), ANSWER])
    async with supervising(model) as sup:
        run = await sup.launch(Agent("a", provider="p0", main=main, stop=Mentions("DONE") | Turns(3)), "Go.")
        result = await run.result()
    assert (result.status, result.output, len(model.requests)) == ("completed", "max_turns", 3)
