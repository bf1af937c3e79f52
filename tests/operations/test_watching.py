"""The reply in progress, the count of a run's calls, and other processes' providers."""

import asyncio
from contextlib import asynccontextmanager

import anyio
import pytest

from supervisor import Agent, Policy, ProviderError
from supervisor.messages import Message
from supervisor.providers import Delta, Done, Provider
from supervisor.testing import Scripted
from tests import servers
from tests.gateway.kit import KEY, User, fetch, gateway
from tests.operations.kit import ANSWER, fixer, server, stuck, supervisor_of

pytestmark = pytest.mark.anyio
WRITER = Agent("writer", provider="p0")
NAMED = {"X-Supervisor-Run": "job"}


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.fleet)])
def either_journal(request, journal):
    return journal if request.param == "sqlite" else request.getfixturevalue("database")


class Dictated(Provider):
    """Writes each piece when the test gives it."""

    def __init__(self):
        super().__init__()
        self._chunks = asyncio.Queue()

    async def write(self, text, channel="text"):
        self._chunks.put_nowait(Delta(text, channel))
        await self._chunks.join()

    def end(self, text):
        self._chunks.put_nowait(Done(Message("assistant", text), "stop"))

    @asynccontextmanager
    async def stream(self, request):
        yield self

    def __aiter__(self):
        return self

    async def __anext__(self):
        chunk = await self._chunks.get()
        self._chunks.task_done()
        return chunk


@pytest.mark.parametrize("whose", ["the server's", "the client's"])
async def test_no_part_of_a_secret_is_shown_wherever_a_chunk_or_the_excerpt_ends(journal, whose):
    model, secret = Dictated(), KEY if whose == "the client's" else "tok-XYZW-9876543210-QRST"
    async with gateway(journal, model) as running, anyio.create_task_group() as tasks:
        running.supervisor._runtime.secrets.add([] if secret == KEY else [secret])
        tasks.start_soon(User("openai", headers=NAMED).say("Hello").ask, running)
        filler = [
            *ANSWER,
            " ".join(map(str, range(0, 7000, 53)))[:530],
            *"I looked all over the house and garden.",
        ]
        for piece in ["It is ", *secret, " ", *filler]:
            await model.write(piece)
            while (answer := await fetch(running, "/api/runs/job/reply")).status == 404:
                await anyio.sleep(0.01)
            shown = answer.json["reply"]["text"] + answer.json["reply"]["held"]
            assert not any(secret[at : at + 4] in shown for at in range(10))
            assert secret[-4:] not in shown
        assert len(shown) == 600
        assert "[hidden]" not in shown
        model.end(ANSWER)


async def test_text_that_is_held_back_is_told_apart(journal):
    model = Dictated()
    async with server(journal, model, policy=Policy(buffered=True)) as served:
        run = await served.supervisor.launch(WRITER, "Write")
        await model.write(ANSWER)
        reply = (await served.api.get(f"runs/{run.id}/reply"))["reply"]
        assert (reply["text"], reply["held"], reply["channel"]) == ("", ANSWER, "text")
        model.end(ANSWER)
        await run.result()
        assert (await served.api.get(f"runs/{run.id}/reply"))["reply"] is None


@pytest.mark.parametrize(("retries", "renames"), [(True, False), (False, True), (True, True)])
async def test_a_retry_or_a_clients_own_ids_make_no_second_call(journal, retries, renames):
    read = servers.Reply(calls=[servers.Call("read", {"path": "dog.txt"})])
    async with (
        servers.serve(read) as upstream,
        gateway(journal, upstream.provider("openai"), policy=Policy(observe_only=True)) as running,
    ):
        user = User("openai", headers=NAMED).say("Where is the dog?")
        for number in range(4):
            if retries:
                await user.ask(running, keep=False)
            user.give(await user.ask(running))
            if renames:
                user.history[-2]["tool_calls"][0]["id"] = user.history[-1]["tool_call_id"] = f"own{number}"
        await user.ask(running)
        [count] = (await fetch(running, "/api/runs/job/calls")).json["calls"].values()
    assert (len(count["positions"]), count["ran"], count["blocked"]) == (5, 4, 0)


async def test_another_processs_calls_and_providers_are_read_from_either_store(either_journal):
    dead = Scripted([ProviderError("auth", "bad key")])
    async with server(either_journal) as served, supervisor_of(either_journal, dead, stuck()) as other:
        run = await other.launch(fixer(), "Fix the failing test")
        await run.result()
        providers = (await served.api.get("providers"))["providers"]
        [count] = (await served.api.get(f"runs/{run.id}/calls"))["calls"].values()
    assert [(each["name"], each["state"]) for each in providers] == [("p0", "down"), ("p1", "ready")]
    assert (len(count["positions"]), count["ran"], count["blocked"]) == (6, 2, 4)
