"""Many streams at once, and a long history. STREAMS sets how many streams."""

import asyncio
import gc
import json
import os
import random
import re
import string
from dataclasses import dataclass, field

import aiohttp
import anyio
import pytest

from supervisor._gateway.exchange import Exchange
from supervisor._gateway.run import GatewayRun
from supervisor.detect import ProgressDetector, SignatureDetector, TurnDetector
from supervisor.detect._types import Committed, Results
from tests.gateway.kit import ANSWER, KEY, Said, User, gateway
from tests.servers import APIS, Call, Reply, serve

pytestmark = pytest.mark.anyio
resource = pytest.importorskip("resource")

STREAMS = int(os.environ.get("STREAMS", "180"))
PATIENCE = 120
"""Seconds after which a wait is taken to be a hang."""
ROUTES = {"openai": "/v1/chat/completions", "anthropic": "/v1/messages", "responses": "/v1/responses"}
ENDS = {
    "openai": b"data: [DONE]",
    "anthropic": b"event: message_stop",
    "responses": b"event: response.completed",
}
LEAVING = ("leaves before the first byte", "leaves in mid-stream", "leaves in mid-retry")


def prose(seed, words):
    rng = random.Random(seed)
    return " ".join("".join(rng.choices(string.ascii_lowercase, k=rng.randint(3, 9))) for _ in range(words))


def request_body(api, model, prompt, stream=True):
    history = {"input" if api == "responses" else "messages": [{"role": "user", "content": prompt}]}
    return {"model": model, "stream": stream, **history, **({"max_tokens": 9} if api == "anthropic" else {})}


def text_of(stream):
    events = [json.loads(data) for data in re.findall(rb"(?m)^data: (\{.*)\n", stream)]
    deltas = [(event.get("choices") or [event])[0].get("delta") or "" for event in events]
    return "".join(d if isinstance(d, str) else d.get("content") or d.get("text") or "" for d in deltas)


async def until(condition, what):
    with anyio.move_on_after(PATIENCE):
        while not condition():
            await asyncio.sleep(0.02)
    assert condition(), what


def open_files():
    return len(os.listdir("/dev/fd"))


def alive(kind, belongs):
    gc.collect()
    return [each for each in gc.get_objects() if type(each) is kind and belongs(each)]


@dataclass
class Stream:
    number: int
    requests: list = field(default_factory=list)
    run: str | None = None
    received: bytes = b""

    def __post_init__(self):
        self.api, self.answer = APIS[self.number % 3], prose(self.number, 10) + "."
        self.fate = {3: "loops", 7: LEAVING[self.number // 30 % 3]}.get(self.number % 10, "clean")
        self.loop = f"I am so glad of {prose(-1 - self.number, 3)}. "
        self.loops = self.fate in ("loops", "leaves in mid-retry")

    def reply(self, request):
        self.requests.append(request)
        if self.loops and len(self.requests) == 1:
            return Reply(loop=self.loop, size=16)
        return Reply(self.answer).failing("stall", 10) if self.fate in LEAVING else Reply(self.answer)

    async def ask(self, session):
        body = request_body(self.api, f"p{self.number % 3}", f"Tell story {self.number}.")
        named = {"x-supervisor-run": f"story-{self.number}"} if self.number // 90 % 2 else {}
        async with session.post(ROUTES[self.api], json=body, headers=named) as response:
            assert response.status == 200, await response.text()
            self.run = response.headers["x-supervisor-run"]
            async for data in response.content.iter_any():
                self.received += data
                if self.fate in LEAVING and self.has_begun_to_answer():
                    return response.close()

    def has_begun_to_answer(self):
        _, marker, text = text_of(self.received).rpartition("]\n\n")
        return len(text) >= 12 and bool(marker) == self.loops

    def check(self):
        text = text_of(self.received)
        if self.loops:
            looped, _, text = text.partition(
                f"\n\n[A loop was cut short. p{self.number % 3} is trying again.]\n\n"
            )
            assert looped
            assert (self.loop * len(looped)).startswith(looped)
        if self.fate in LEAVING:
            assert self.answer.startswith(text)
            assert bool(text) == (self.fate != LEAVING[0])
        else:
            assert (text, self.received.count(ENDS[self.api])) == (self.answer, 1)
        assert [request.api for request in self.requests] == [self.api] * (1 + self.loops)
        cut = [request.disconnected_at is not None for request in self.requests]
        assert cut == [True] * self.loops + [self.fate in LEAVING]


@pytest.fixture
def many_files():
    """Each stream has four sockets in this process."""
    (soft, hard), wanted = resource.getrlimit(resource.RLIMIT_NOFILE), 5 * STREAMS + 256
    if 0 <= hard < wanted:
        pytest.skip(f"this needs {wanted} open files; raise the limit, or lower STREAMS")
    resource.setrlimit(resource.RLIMIT_NOFILE, (wanted if 0 <= soft < wanted else soft, hard))
    yield
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


@pytest.mark.usefixtures("many_files")
async def test_concurrent_streams_stay_apart_and_leave_nothing_behind(journal):
    streams, go = [Stream(number) for number in range(STREAMS)], asyncio.Event()

    def stream_of(request):
        return streams[int(re.search(rb"Tell story (\d+)", request.raw)[1])]

    async def answer_together(request, writer):
        if (stream := stream_of(request)).fate == LEAVING[0]:
            stream.requests.append(request)
            await asyncio.Future()
        await go.wait()
        return await answer(request, writer)

    async with serve(lambda request: stream_of(request).reply(request)) as server:
        answer, server._answer = server._answer, answer_together
        providers = [server.provider(api, max_concurrency=STREAMS, stall_seconds=600) for api in APIS]
        async with gateway(journal, *providers, keep_alive_seconds=1) as running:
            tasks, files, host = asyncio.all_tasks(), open_files(), running.supervisor._runtime
            connector, timeout = aiohttp.TCPConnector(limit=0), aiohttp.ClientTimeout(total=2 * PATIENCE)
            async with (
                aiohttp.ClientSession(running.url, connector=connector, timeout=timeout) as session,
                asyncio.TaskGroup() as clients,
            ):
                session.headers["authorization"] = f"Bearer {KEY}"
                asking = [clients.create_task(stream.ask(session)) for stream in streams]
                await until(lambda: len(server.requests) == STREAMS, "the streams were not all open at once")
                go.set()
                for stream, task in zip(streams, asking, strict=True):
                    if stream.fate == LEAVING[0]:
                        task.cancel()

            await until(lambda: all(r.ended.is_set() for r in server.requests), "an upstream was left open")
            for stream in streams:
                stream.check()
            for provider in providers:
                # Idle connections are kept on purpose, so they are closed before the count.
                (pool,) = (session.connector for session in provider._transport._sessions.values())
                await until(lambda pool=pool: not pool._acquired, "a connection was never given back")
                await provider.aclose()
            await until(lambda: asyncio.all_tasks() <= tasks, "a task leaked")
            await until(lambda: open_files() <= files, "a socket or a file leaked")
            assert not alive(GatewayRun, lambda t: t.recorder.journal is host.journal and t.busy)
            assert not alive(Exchange, lambda exchange: exchange._runtime is host)

    committed = sorted((event.run, event.text) for event in running.of("turn_committed"))
    assert committed == sorted((s.run, s.answer) for s in streams if s.fate not in LEAVING)
    assert sorted(event.run for event in running.of("turn_aborted")) == sorted(
        s.run for s in streams if s.loops
    )
    assert len({event.run for event in running.of("run_started")}) == STREAMS


def made_up_call(api, said):
    ((id_, name, arguments),) = said.calls
    if api == "anthropic":
        return {
            "role": "assistant",
            "content": [{"type": "tool_use", "id": id_, "name": name, "input": arguments}],
        }
    function = {"name": name, "arguments": json.dumps(arguments)}
    if api == "responses":
        return {"type": "function_call", "call_id": id_, **function}
    return {"role": "assistant", "tool_calls": [{"id": id_, "type": "function", "function": function}]}


@pytest.mark.parametrize("headers", [{}, {"x-supervisor-run": "long"}], ids=["unnamed", "named"])
@pytest.mark.parametrize("api", APIS)
async def test_the_monitors_see_only_what_is_new_in_a_long_history(journal, monkeypatch, api, headers):
    seen = {kind: [] for kind in (SignatureDetector, TurnDetector, ProgressDetector)}
    for kind in seen:

        def observe(self, observation, real=kind.observe):
            seen[type(self)].append(observation)
            return real(self, observation)

        monkeypatch.setattr(kind, "observe", observe)
    user = User(api, "stream", headers=headers).say("Find the dog.")
    for turn in range(1000):
        said = Said("", [(f"old_{turn}", "read", {"path": prose(turn, 1)})])
        user.history.append(made_up_call(api, said))
        user.give(said, prose(turn, 12))
    reading = Reply(calls=[Call("read", {"path": "dog.txt"})])
    async with serve(reading, ANSWER) as server, gateway(journal, server.provider(api)) as running:
        said = await user.ask(running)
        for observations in seen.values():
            observations.clear()
        await user.give(said, "Under the porch.").ask(running)
    for observations in seen.values():
        assert [type(each) for each in observations] == [Results, Committed]
        assert [result.text for result in observations[0].results] == ["Under the porch."]
        assert observations[1].message.text == ANSWER
