"""A request that comes while its name is busy has a run of its own, but is still that client's."""

import asyncio

import openai
import pytest

from tests.gateway.kit import ANSWER, User, gateway
from tests.gateway.test_load import until
from tests.servers import Call, Reply, serve

pytestmark = pytest.mark.anyio

NAMED = {"X-Supervisor-Run": "job-7"}


async def test_a_halt_that_came_while_the_name_was_busy_holds_once_it_is_free(journal):
    def reply(request):
        if b"Write a title." in request.raw:
            return Reply(ANSWER, fault="stall", at=1)
        return Reply(calls=[Call("read", {"path": "dog.txt"})])

    async with serve(reply) as server, gateway(journal, server.provider("openai")) as running:
        user = User("openai", headers=NAMED).say("Where is the dog?")
        for _ in range(2):
            user.give(await user.ask(running))
        side = asyncio.create_task(User("openai", headers=NAMED).say("Write a title.").ask(running))
        await until(lambda: len(server.requests) == 3, "the side request never came")
        with pytest.raises(openai.BadRequestError, match="halted this agent"):
            await user.ask(running)
        side.cancel()
        await asyncio.wait([side])
        await server.requests[2].ended.wait()

        asked = len(server.requests)
        with pytest.raises(openai.BadRequestError, match="halted this agent"):
            await user.ask(running)
    assert len(server.requests) == asked
