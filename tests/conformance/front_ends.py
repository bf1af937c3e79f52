"""Each front end, behind one interface: a history goes in, and the reply that the client gets comes out."""

import json
from contextlib import AsyncExitStack
from functools import partial

import aiohttp
import anyio
import openai

from supervisor import Agent, Guard, Halted, Marker, Message, Supervisor, tool
from supervisor._guard.markers import REPEAT
from supervisor._scan.recording import Recording
from supervisor._scan.replay import replay
from supervisor._wire.dicts import dump_reply, load_messages
from supervisor.integrations import supervise
from supervisor.providers import Request
from supervisor.testing import _as_reply
from tests import servers
from tests.gateway.kit import gateway

# A Guard learns of results only with the next reply, so it gives these hints one reply later.
LATE_HINTS = ("stalling", "bulky_result")


class FrontEnd:
    """`verdicts` has the kind and action of each intervention. `ask` returns None for a halt."""

    def __init__(self, world, folder):
        self.world, self.model, self.journal = world, world.new_model(), folder / f"{self.name}.db"
        self.events, self.markers = [], []
        self._stack = AsyncExitStack()

    @property
    def name(self):
        return type(self).__name__

    @property
    def verdicts(self):
        detected = [event for event in self.events if event.type == "loop_detected"]
        return [(e.kind, e.action if e.enforced else None) for e in detected if e.kind not in LATE_HINTS]

    async def start(self):
        pass

    async def stop(self):
        await self._stack.aclose()

    async def restart(self):
        await self.stop()
        await self.start()

    async def _supervisor(self):
        sup = Supervisor(journal=self.journal, policy=self.world.policy, stop=self.world.stop)
        sup.register_provider("p0", self.model)
        events = await self._stack.enter_async_context(sup.subscribe())

        async def collect():
            self.events += [event async for event in events]

        self._stack.push_async_callback(collect)
        return await self._stack.enter_async_context(sup)


class Direct(FrontEnd):
    """Uses a Guard, and keeps notes and refused replies only until it has a reply for its client."""

    def __init__(self, world, folder):
        super().__init__(world, folder)
        self.guard, self.given = Guard(world.policy), []

    @property
    def verdicts(self):
        return [(v.finding.kind, v.action) for v in self.given if v.finding.kind not in LATE_HINTS]

    async def restart(self):
        self.guard = Guard.load(self.guard.dump())

    def check(self, messages):
        return self.guard.check(messages, now=self.world.now)

    async def ask(self, history):
        history = list(history)
        while True:
            async with self.model.stream(Request(())) as chunks:
                *_, done = [each async for each in chunks]
            reply = dump_reply(done.message)
            verdict = self.check([*history, reply])
            assert self.check([*history, reply]) == verdict
            if verdict.finding:
                self.given.append(verdict)
            if verdict.action == "halt":
                return None
            if verdict.action == "abort":
                history.append({"role": "user", "content": verdict.note})
            elif verdict.action == "block" and verdict.finding.kind == "duplicate_calls":
                return reply | {"refused": dict.fromkeys(verdict.finding.call_ids, verdict.note)}
            elif verdict.action == "block":
                history += [reply, *(result(call, verdict.note) for call in reply["tool_calls"])]
            else:
                return reply


class Reloaded(Direct):
    def check(self, messages):
        self.guard = Guard.load(self.guard.dump())
        return super().check(messages)


class OwnLoop(FrontEnd):
    async def start(self):
        sup = await self._supervisor()
        self.chat = await self._stack.enter_async_context(sup.conversation("c", provider="p0"))

    async def ask(self, history):
        try:
            async with self.chat.turn(history) as turn:
                self.markers += [item.reason async for item in turn if isinstance(item, Marker)]
        except Halted:
            return None
        return turn.message


class Gateway(FrontEnd):
    headers, stream = {}, False

    async def start(self):
        serving = gateway(self.journal, self.model, policy=self.world.policy, stop=self.world.stop)
        self._stack.callback(lambda: self.events.extend(self.running.events))
        self.running = await self._stack.enter_async_context(serving)
        self.http = await self._stack.enter_async_context(aiohttp.ClientSession())

    async def ask(self, history):
        body = {"model": "p0", "messages": history, "stream": self.stream}
        url = f"{self.running.url}/v1/chat/completions"
        async with self.http.post(url, json=body, headers=self.headers) as response:
            raw = await response.text()
        if "supervisor_halted" in raw:
            return None
        assert response.status == 200, raw
        if not self.stream:
            self.markers += response.headers.getall("x-supervisor-marker", ())
            return json.loads(raw)["choices"][0]["message"]
        chunks = [json.loads(line[6:]) for line in raw.splitlines() if line.startswith("data: {")]
        return self._join(chunks)

    def _join(self, chunks):
        deltas = [choice["delta"] for chunk in chunks for choice in chunk["choices"]]
        reply = {"role": "assistant", "content": "".join(delta.get("content", "") for delta in deltas)}
        self.markers += ["repeat"] * reply["content"].count(REPEAT.text)
        calls = {}
        for call in (call for delta in deltas for call in delta.get("tool_calls", ())):
            if (begun := calls.setdefault(call["index"], call)) is not call:
                begun["function"]["arguments"] += call["function"]["arguments"]
        return reply | {"tool_calls": [*calls.values()]} if calls else reply


class NamedGateway(Gateway):
    headers, stream = {"x-supervisor-run": "c"}, True


class SupervisedClient(Gateway):
    """A synchronous `openai` client under `supervise`, whose server plays the model's script."""

    sdk_class, http_class = openai.OpenAI, openai.DefaultHttpxClient

    async def start(self):
        self.server = await self._stack.enter_async_context(servers.serve(self._next_reply))
        self.server.checking, self._name = False, getattr(self.model, "model", "p0")
        http = self.http_class(verify=False, trust_env=False)
        client = self.sdk_class(base_url=f"{self.server.url}/v1", api_key="key", http_client=http)
        settings = {"policy": self.world.policy, "journal": self.journal, "stop": self.world.stop}
        client = client.with_options(default_headers=self.headers)
        self.client = supervise(client, on_event=self.events.append, **settings)
        self._stack.push_async_callback(self._close)

    def _next_reply(self, request):
        script, requests = self.world.script, self.model.requests
        reply = _as_reply(script[min(len(requests), len(script) - 1)])
        requests.append(Request(tuple(load_messages(request.body["messages"]))))
        calls = [
            servers.Call(call.name, call.arguments, call.id or f"call_{len(requests)}_{at}")
            for at, call in enumerate(reply.calls)
        ]
        return servers.Reply(reply.text, reply.reasoning, calls, loop=reply.forever, size=64)

    async def _close(self):
        self.client.close()

    async def ask(self, history):
        create = partial(
            self.client.chat.completions.with_raw_response.create, model=self._name, messages=history
        )
        try:
            response = await anyio.to_thread.run_sync(create)
        except Halted:
            return None
        self.markers += response.headers.get_list("x-supervisor-marker")
        return response.parse().choices[0].message.to_dict()


class NamedAsyncClient(SupervisedClient):
    sdk_class, http_class = openai.AsyncOpenAI, openai.DefaultAsyncHttpxClient
    headers = NamedGateway.headers

    async def _close(self):
        await self.client.close()

    async def ask(self, history):
        try:
            stream = await self.client.chat.completions.create(
                model=self._name, messages=history, stream=True
            )
            return self._join([chunk.to_dict() async for chunk in stream])
        except Halted:
            return None


class Launched(FrontEnd):
    """The supervisor owns this history, so only conversations without edits or forks can be played.

    Each call waits until the client has given its result.
    """

    run = None

    async def start(self):
        self._results, self._answered = {}, anyio.Event()

        @tool(idempotent=True)
        async def look(at: str, limit: int = 0) -> str:
            await self._answered.wait()
            return self._results[at]

        self.agent = Agent("a", provider="p0", tools=[look], interactive=True)
        self.sup = await self._supervisor()
        self._stack.callback(lambda: self.run.cancel())

    async def restart(self):
        """Its own restarts are tested in tests/journal. Their downtime does not count, as a client's does."""

    async def ask(self, history):
        if self.run is None:
            self.run = await self.sup.launch(self.agent, history[-1]["content"])
            self.items = await self._stack.enter_async_context(self.run.stream())
        else:
            await self._pass_on(history)
        async for item in self.items:
            self.markers += [item.reason] if isinstance(item, Marker) else []
            if isinstance(item, Message) and (reply := await self._if_delivered(item)):
                return reply
        return None

    async def _pass_on(self, history):
        at = max(at for at, message in enumerate(history) if message["role"] == "assistant")
        places = {
            c["id"]: json.loads(c["function"]["arguments"])["at"] for c in history[at].get("tool_calls", ())
        }
        for message in history[at + 1 :]:
            if message["role"] == "tool":
                self._results.setdefault(places[message["tool_call_id"]], message["content"])
            else:
                await self.run.send(message["content"])
        self._answered.set()
        self._answered = anyio.Event()

    async def _if_delivered(self, reply):
        """Wait until its calls have begun. Return None if all were blocked."""
        session = self.run._session
        while reply.tool_calls and session.transcript.messages[-1] is reply and self.run.status == "running":
            known = session.intents.known
            if all(call.id in known for call in reply.tool_calls):
                await session.recorder.commit()
                await anyio.wait_all_tasks_blocked()
                self._results = {}
                refused = {id_: each.result.text for id_, each in known.items() if each.result}
                return dump_reply(reply) | {"refused": refused}
            await anyio.sleep(0.001)
        return None if reply.tool_calls else dump_reply(reply)


def scan(world, history, times):
    """Return the kind and action of the first verdict that a scan of a client's log gives."""
    recording = Recording("r", "log", tuple(load_messages(history)), tuple(times))
    found = replay(recording, world.policy).findings
    return next(((each.kind, each.action) for each in found if each.kind not in LATE_HINTS), None)


def result(call, text):
    return {"role": "tool", "tool_call_id": call["id"], "content": text}


OWNERS = (Direct, Reloaded, OwnLoop, Gateway, NamedGateway, SupervisedClient, NamedAsyncClient)
"""The front ends whose client owns the history."""
EVERY = (*OWNERS, Launched)
