"""A gateway in this process, and the official SDKs as its clients."""

import asyncio
import io
import itertools
import json
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from urllib.parse import quote

import aiohttp
import anthropic
import openai
import yarl

from supervisor import Supervisor
from supervisor._config.gateway import read_gateway
from supervisor._config.providers import ProviderEntry
from supervisor._server.gateway import serving

LOOP = "I am so glad that we found her at last. "
ANSWER = "The dog was asleep under the porch all along."
KEY = "sk-client-0123456789abcdef"
SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}}
STYLES = ("whole", "stream", "helper")
"""Not streamed; streamed and read event by event; streamed through the SDK's own accumulator."""


@dataclass
class Running:
    url: str
    supervisor: Supervisor
    events: list = field(default_factory=list)

    def of(self, kind):
        return [event for event in self.events if event.type == kind]

    @property
    def actions(self):
        return [event.action for event in self.of("loop_detected")]


@asynccontextmanager
async def gateway(journal, *providers, policy=None, stop=None, **table):
    """Providers are named p0, p1 and so on, and each falls back to the next. `table` is `[gateway]`."""
    names = [f"p{at}" for at in range(len(providers))]
    entries = {
        names[at]: ProviderEntry(each, tuple(names[at + 1 : at + 2])) for at, each in enumerate(providers)
    }
    config = read_gateway({"port": 0, **table}, entries)
    supervisor = Supervisor(journal=journal, policy=policy, stop=stop, shutdown_seconds=1)
    for name, entry in entries.items():
        supervisor.register_provider(name, entry.provider, fallbacks=entry.fallbacks)
    running = Running("", supervisor)

    async def collect(events):
        async for event in events:
            running.events.append(event)

    async with supervisor.subscribe(buffer=10**6) as events:
        collecting = asyncio.create_task(collect(events))
        try:
            async with supervisor, serving(supervisor, config) as running.url:
                yield running
        finally:
            await collecting


@dataclass
class Said:
    text: str
    calls: list
    """Each one's id, name and arguments."""
    usage: tuple | None = None


class User:
    """An agent that keeps its history as its SDK's documentation says to."""

    def __init__(self, api, style="whole", *, key=KEY, model="p0", headers=None, retries=0, **options):
        self.api, self.style, self.history = api, style, []
        self._settings = {"api_key": key, "max_retries": retries, "default_headers": headers}
        self._options = {"model": model, **options}

    def say(self, text):
        self.history.append({"role": "user", "content": text})
        return self

    def give(self, said, result="No such file."):
        if self.api == "anthropic":
            blocks = [
                {"type": "tool_result", "tool_use_id": made[0], "content": result} for made in said.calls
            ]
            self.history.append({"role": "user", "content": blocks})
        elif self.api == "openai":
            self.history += (
                {"role": "tool", "tool_call_id": made[0], "content": result} for made in said.calls
            )
        else:
            self.history += (
                {"type": "function_call_output", "call_id": made[0], "output": result} for made in said.calls
            )
        return self

    async def ask(self, running, *, keep=True, **options):
        if self.api == "anthropic":
            client = anthropic.AsyncAnthropic(
                base_url=running.url, http_client=_http(anthropic), **self._settings
            )
        else:
            client = openai.AsyncOpenAI(
                base_url=f"{running.url}/v1", http_client=_http(openai), **self._settings
            )
        async with client:
            said, items = await getattr(self, f"_{self.api}")(client, self._options | options)
        if keep:
            self.history += items
        return said

    async def work(self, running, limit=30):
        """Answer every call with the same failure, until the model stops calling."""
        for _ in range(limit):
            if not (said := await self.ask(running)).calls:
                return said
            self.give(said)
        raise AssertionError("the loop was never stopped")

    def _with_history(self, key, fields):
        """A long history goes as `extra_body`, which spares the SDK a slow walk through it."""
        if len(self.history) <= 8 or fields.keys() & {key, "extra_body"}:
            return {key: self.history, **fields}
        return {key: [], "extra_body": {key: self.history}, **fields}

    async def _openai(self, client, options):
        tools = [{"type": "function", "function": {"name": "read", "parameters": SCHEMA}}]
        asked, api = self._with_history("messages", {"tools": tools, **options}), client.chat.completions
        if self.style == "whole":
            completion = await api.create(**asked)
        else:
            asked["stream_options"] = {"include_usage": True}
            state = openai.lib.streaming.chat.ChatCompletionStreamState()
            if self.style == "stream":
                chunks = [chunk async for chunk in await api.create(**asked, stream=True)]
                assert len({chunk.id for chunk in chunks}) == 1
                for chunk in chunks:
                    state.handle_chunk(chunk)
                completion = state.get_final_completion()
            else:
                async with api.stream(**asked) as stream:
                    completion = await stream.get_final_completion()
        assert completion.choices[0].finish_reason in ("stop", "tool_calls")
        message = completion.choices[0].message
        calls = [(c.id, c.function.name, json.loads(c.function.arguments)) for c in message.tool_calls or ()]
        usage = completion.usage.prompt_tokens, completion.usage.completion_tokens
        return Said(message.content or "", calls, usage), [message.model_dump(exclude_none=True)]

    async def _anthropic(self, client, options):
        tools = [{"name": "read", "input_schema": SCHEMA}]
        asked = self._with_history("messages", {"tools": tools, "max_tokens": 1000, **options})
        if self.style == "whole":
            message = await client.messages.create(**asked)
        else:
            async with client.messages.stream(**asked) as stream:
                if self.style == "stream":
                    _check_blocks([event async for event in stream])
                message = await stream.get_final_message()
        assert message.stop_reason in ("end_turn", "tool_use")
        calls = [(block.id, block.name, block.input) for block in message.content if block.type == "tool_use"]
        text = "".join(block.text for block in message.content if block.type == "text")
        content = [block.model_dump(exclude_none=True) for block in message.content]
        usage = message.usage.input_tokens, message.usage.output_tokens
        return Said(text, calls, usage), [{"role": "assistant", "content": content}]

    async def _responses(self, client, options):
        tools = [{"type": "function", "name": "read", "parameters": SCHEMA}]
        asked = self._with_history("input", {"tools": tools, **options})
        if self.style == "whole":
            response = await client.responses.create(**asked)
        elif self.style == "stream":
            events = [event async for event in await client.responses.create(**asked, stream=True)]
            response = _check_items(events)
        else:
            async with client.responses.stream(**asked) as stream:
                response = await stream.get_final_response()
        assert response.status == "completed"
        self.response_id = response.id
        calls = [
            (i.call_id, i.name, json.loads(i.arguments)) for i in response.output if i.type == "function_call"
        ]
        usage = response.usage.input_tokens, response.usage.output_tokens
        items = [item.model_dump(exclude_none=True, warnings=False) for item in response.output]
        return Said(response.output_text, calls, usage), items


def _http(sdk):
    """Loading the system's certificates would take most of each test's time."""
    return sdk.DefaultAsyncHttpxClient(verify=False, trust_env=False)


def _check_blocks(events):
    kinds = [event.type for event in events]
    assert [kinds.count(f"message_{kind}") for kind in ("start", "delta", "stop")] == [1, 1, 1]
    edges = [event.index for event in events if event.type in ("content_block_start", "content_block_stop")]
    assert edges == [at // 2 for at in range(len(edges))]


def _check_items(events):
    response = events[-1].response
    assert [event.sequence_number for event in events] == list(range(len(events)))
    assert [event.response.id for event in events if event.type == "response.created"] == [response.id]
    edges = [event.output_index for event in events if event.type.startswith("response.output_item.")]
    assert edges == [at // 2 for at in range(2 * len(response.output))]
    assert "".join(e.delta for e in events if e.type == "response.output_text.delta") == response.output_text
    return response


def history_of(received):
    return received.body.get("messages") or received.body["input"]


def renumber(history):
    """Give the last call an id of the client's own."""
    history[-2]["tool_calls"][0]["id"] = history[-1]["tool_call_id"] = f"own_{len(history)}"


def assert_extends(requests):
    """Each request starts with the one before it, whose last message alone may have gained a note."""
    for before, after in itertools.pairwise(requests):
        fixed = history_of(before)[:-1]
        assert history_of(after)[: len(fixed)] == fixed


ROUTES = {"openai": "/v1/chat/completions", "anthropic": "/v1/messages", "responses": "/v1/responses"}


def asking(api, said="Where is the dog?", **fields):
    """The least that a request needs."""
    history = {"input" if api == "responses" else "messages": [{"role": "user", "content": said}]}
    return {"model": "p0", **history, **({"max_tokens": 99} if api == "anthropic" else {}), **fields}


@dataclass
class Answer:
    status: int
    headers: dict
    raw: bytes

    @property
    def json(self):
        return json.loads(self.raw)


async def fetch(running, path, body=None, headers=None, method=None):
    """A plain HTTP request. `path` may be an API's name, and `body` bytes or a value for JSON."""
    data = body if isinstance(body, bytes | None) else json.dumps(body).encode()
    url = yarl.URL(running.url + ROUTES.get(path, path), encoded=True)
    method = method or ("GET" if body is None else "POST")
    async with (
        aiohttp.ClientSession() as session,
        session.request(method, url, data=data and io.BytesIO(data), headers=headers) as response,
    ):
        return Answer(
            response.status, {k.lower(): v for k, v in response.headers.items()}, await response.read()
        )


async def page(running, run):
    """A run with all its messages."""
    return (await fetch(running, f"/api/runs/{quote(run, safe='')}?start=0&limit=500")).json
