"""Supervised clients of the real SDKs, at a server in another thread."""

import inspect
from contextlib import asynccontextmanager

import anthropic
import openai

from supervisor.integrations import supervise
from tests.gateway.kit import KEY, LOOP, User
from tests.servers import Call, Reply

READ = Reply("Let me look.", "The file will say.", [Call("read", {"path": "dog.txt"})])
STORY = Reply("Here is the story. ", loop=LOOP)
ASKED = {"model": "m", "messages": [{"role": "user", "content": "Where is the dog?"}]}


def new_client(server, api="openai", *, sync=True, http=None, **settings):
    sdk, name = (anthropic, "Anthropic") if api == "anthropic" else (openai, "OpenAI")
    # Loading the system's certificates would take most of each test's time.
    http = {"verify": False, "trust_env": False, **(http or {})}
    http_client = (sdk.DefaultHttpxClient if sync else sdk.DefaultAsyncHttpxClient)(**http)
    url = server.url if sdk is anthropic else f"{server.url}/v1"
    settings = {"base_url": url, "api_key": KEY, "max_retries": 0, "http_client": http_client, **settings}
    return getattr(sdk, name if sync else f"Async{name}")(**settings)


def text_of(stream):
    return "".join(choice.delta.content or "" for chunk in stream for choice in chunk.choices)


class Awaited:
    """Gives a synchronous client, or anything that it returns, the asynchronous one's interface."""

    def __init__(self, real):
        self._real = real

    def __getattr__(self, name):
        return Awaited(getattr(self._real, name))

    def __call__(self, **arguments):
        return Awaited(self._real(**arguments))

    def __await__(self):
        yield from ()
        return self if isinstance(self._real, (openai.Stream, anthropic.Stream)) else self._real

    async def __aenter__(self):
        return Awaited(self._real.__enter__())

    async def __aexit__(self, *raised):
        self._real.__exit__(*raised)

    async def __aiter__(self):
        for item in self._real:
            yield item


class Program(User):
    """Its `client` can be awaited, whichever kind it is. A synchronous one blocks the running loop."""

    async def ask(self, client, **options):
        said, items = await getattr(self, f"_{self.api}")(client, self._options | options)
        self.history += items
        return said


@asynccontextmanager
async def supervised(client, **settings):
    """Give the supervised client, which can be awaited, and its events."""
    events = []
    ours = supervise(client, on_event=events.append, **settings)
    awaitable = ours if inspect.iscoroutinefunction(ours.close) else Awaited(ours)
    try:
        yield awaitable, events
    finally:
        await awaitable.close()


def actions(events):
    return [event.action for event in events if event.type == "loop_detected"]
