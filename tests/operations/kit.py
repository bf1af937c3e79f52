"""A server in this process, with agents that loop, and a client for its API."""

import asyncio
import json
import sys
from contextlib import asynccontextmanager
from dataclasses import dataclass
from urllib.parse import quote

import aiohttp
import anyio
import yarl

from supervisor import Agent, Supervisor
from supervisor._config.agents import AgentEntry
from supervisor._config.gateway import read_gateway
from supervisor._config.providers import ProviderEntry
from supervisor._server.gateway import serving
from supervisor.testing import Reply, Scripted, call

LOOP = "I am so glad that we found her at last. "
ANSWER = "The dog was asleep under the porch all along."
FAILURE = "ModuleNotFoundError: No module named 'yaml'"
HOSTILE = (
    "</script><script>window.hacked = 1</script><img src=x onerror='window.hacked = 1'><!-- <b>bold</b> "
    "\x1b[2J\x1b]0;title\x07 \u202egnp.exe"
)
SPELLED_OUT = "<b>bold</b> \\x1b[2J\\x1b]0;title\\x07 \\u202egnp.exe"


def run_tests(path: str = "tests") -> str:
    """Run the tests."""
    raise RuntimeError(FAILURE)


def stuck(**settings):
    return Scripted([Reply("Let me run the tests.", [call("run_tests", path="tests")])], **settings)


def recovering(**settings):
    return Scripted([Reply("Anna looked at the empty garden. ", forever=LOOP), ANSWER], **settings)


def fixer(provider="p0", **settings):
    return Agent("fixer", provider=provider, tools=[run_tests], **settings)


class Stepper:
    """A tool whose every call waits to be let through."""

    def __init__(self):
        self.began, self._through = asyncio.Queue(), asyncio.Semaphore(0)

    async def step(self) -> str:
        """Take a step."""
        self.began.put_nowait(None)
        await self._through.acquire()
        return "stepped"

    def let_through(self):
        self._through.release()


class Api:
    def __init__(self, url, http):
        self.url, self.http = url, http

    def request(self, method, path, **options):
        return self.http.request(method, yarl.URL(f"{self.url}/api/{path}", encoded=True), **options)

    async def get(self, path, status=200, **options):
        return await self._answer(self.request("GET", path, **options), status)

    async def post(self, path, body=None, status=200, **options):
        return await self._answer(self.request("POST", path, json=body, **options), status)

    async def until(self, run, status):
        with anyio.fail_after(60):
            while (found := await self.get(f"runs/{quote(run, safe='')}"))["status"] != status:
                await anyio.sleep(0.02)
        return found

    async def _answer(self, request, status):
        async with request as response:
            body = await response.json()
        assert response.status == status, body
        return body["error"]["message"] if status >= 400 else body


@dataclass
class Served:
    api: Api
    supervisor: Supervisor

    async def finished(self, agent, task="Fix the failing test"):
        run = await self.supervisor.launch(agent, task)
        await run.result()
        return run.id


def supervisor_of(journal, *providers, **settings):
    """Providers are named p0, p1 and so on, and each falls back to the next."""
    supervisor = Supervisor(journal=journal, shutdown_seconds=0.1, **settings)
    for at, provider in enumerate(providers):
        supervisor.register_provider(f"p{at}", provider, fallbacks=[f"p{at + 1}"][: len(providers) - at - 1])
    return supervisor


@asynccontextmanager
async def server(journal, *providers, agents=(), port=0, **settings):
    providers = providers or (Scripted([ANSWER]),)
    config = read_gateway({"port": port}, {"p0": ProviderEntry(providers[0], ())})
    entries = [AgentEntry(agent, "Fix the failing test") for agent in agents]
    async with (
        supervisor_of(journal, *providers, **settings) as supervisor,
        serving(supervisor, config, entries) as url,
        aiohttp.ClientSession() as http,
    ):
        yield Served(Api(url, http), supervisor)


async def frames(response):
    """Each server-sent frame's id, and its event if it has one."""
    fields = {}
    async for line in response.content:
        if line.strip():
            name, _, value = line.decode().partition(": ")
            fields[name] = value
        else:
            yield int(fields["id"]), json.loads(fields.get("data", "null"))
            fields = {}


@asynccontextmanager
async def process(folder, *arguments, seconds=60):
    pipes = {"stdin": asyncio.subprocess.DEVNULL, "stdout": -1, "stderr": -1}
    started = await asyncio.create_subprocess_exec(
        sys.executable, "-m", "supervisor", *arguments, cwd=folder, **pipes
    )
    try:
        with anyio.fail_after(seconds):
            yield started
    finally:
        if started.returncode is None:
            started.kill()
        await started.communicate()


async def command(folder, *arguments):
    async with process(folder, *arguments) as started:
        out, err = await started.communicate()
    return started.returncode, out.decode(), err.decode()
