"""Finding a path's API, and adding an API to a copy of the package with one folder and one line."""

import asyncio
import json
import os
import re
import shutil
import sys
from contextlib import asynccontextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest
from aiohttp import test_utils, web

import supervisor
from supervisor._wire.registry import find_route
from tests.gateway.kit import ANSWER, KEY, LOOP, asking, fetch
from tests.servers import serve

pytestmark = pytest.mark.anyio

TOKEN = "gateway-token-0123456789"
QUESTION = {"turns": [{"who": "user", "say": "Where is the dog?"}]}
VERSIONED = {"anthropic-version": "2023-06-01"}


@pytest.mark.parametrize(
    ("path", "headers", "expected"),
    [
        ("/v1/chat/completions", VERSIONED, ("openai", "/chat/completions")),
        ("/v1//responses/", {}, ("responses", "/responses")),
        ("/v1/messages/count_tokens", {}, ("anthropic", "/messages/count_tokens")),
        ("/v1/models", {}, ("openai", "/models")),
        ("/v1/models", VERSIONED, ("anthropic", "/models")),
        ("/api/runs", VERSIONED, ("anthropic", None)),
        *((path, {}, ("openai", None)) for path in ("/", "/v1", "/v1x/models", "/v1/a/../b", "/v1/a b")),
    ],
)
def test_the_path_and_then_the_headers_decide_the_api(path, headers, expected):
    api, route = find_route(path, headers)
    assert (api.name, route) == expected


@pytest.fixture(scope="module")
def extended(tmp_path_factory):
    """A folder that holds the package, with the toy API added."""
    folder = tmp_path_factory.mktemp("extended")
    wire = shutil.copytree(Path(supervisor.__file__).parent, folder / "supervisor") / "_wire"
    (wire / "toy").mkdir()
    shutil.copy(Path(__file__).with_name("toy.py"), wire / "toy" / "api.py")
    registry = wire / "registry.py"
    registry.write_text(registry.read_text().replace('    "anthropic",\n', '    "anthropic",\n    "toy",\n'))
    return folder


@asynccontextmanager
async def command(folder, *arguments, **variables):
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "supervisor", *arguments),
        cwd=folder,
        env={**os.environ, "PYTHONPATH": str(folder), **variables},
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.PIPE,
    )
    try:
        yield process
    finally:
        if process.returncode is None:
            process.terminate()
        await process.communicate()


@asynccontextmanager
async def gateway(folder, *arguments, **variables):
    async with command(folder, "serve", "--port", "0", *arguments, **variables) as process:
        note = (await process.stderr.readline()).decode()
        assert "listening on" in note
        yield SimpleNamespace(url=re.search(r"http://[\d.:]+", note)[0])


@asynccontextmanager
async def toy_server(*replies):
    """Answers with each of `replies` in turn, and keeps each request's model, key and body."""
    requests = []

    async def talk(request):
        requests.append((request.match_info["model"], request.headers.get("x-toy-key"), await request.json()))
        words = re.findall(r"\S+ ?", replies[len(requests) - 1])
        lines = [*({"say": word} for word in words), {"over": True}]
        return web.Response(text="".join(f"{json.dumps(line)}\n" for line in lines))

    app = web.Application()
    app.router.add_post("/api/talk/{model}", talk)
    async with test_utils.TestServer(app) as server:
        yield str(server.make_url("")), requests


def text_of(answer):
    *lines, last = map(json.loads, answer.raw.split(b"\n")[:-1])
    assert (answer.headers["content-type"], last) == ("application/x-ndjson", {"over": True})
    return "".join(line["say"] for line in lines)


async def test_a_new_api_is_a_provider_kind(extended, tmp_path):
    async with toy_server(ANSWER) as (url, requests):
        config = tmp_path / "agents.toml"
        config.write_text(
            f'[providers.p]\nkind = "toy"\nmodel = "tiny"\nbase_url = "{url}"\napi_key_env = "TOY_KEY"\n'
            '[agents.finder]\nprovider = "p"\ntask = "Where is the dog?"\n'
        )
        async with command(extended, "run", str(config), "--json", TOY_KEY=KEY) as process:
            printed, _ = await process.communicate()
    finished = json.loads(printed.splitlines()[-1])
    assert (process.returncode, finished["output"]) == (0, ANSWER)
    assert requests == [("tiny", KEY, QUESTION)]


async def test_the_gateway_supervises_a_new_api(extended):
    async with (
        toy_server(LOOP * 200, ANSWER) as (url, requests),
        gateway(extended, "--upstream", url) as running,
    ):
        answer = await fetch(running, "/api/talk/tiny", QUESTION, {"x-toy-key": KEY})
        runs = (await fetch(running, "/api/runs")).json["runs"]
    assert text_of(answer).endswith(ANSWER)
    assert text_of(answer).count(LOOP) < 20
    assert requests[0] == ("tiny", KEY, QUESTION)
    assert "(Note " in requests[1][2]["turns"][-1]["say"]
    assert [run["id"] for run in runs] == [answer.headers["x-supervisor-run"]]


async def test_the_gateway_translates_to_a_new_api(extended):
    async with (
        toy_server(ANSWER) as (url, requests),
        gateway(extended, "--upstream", url, "--upstream-kind", "toy") as running,
    ):
        answer = await fetch(
            running, "openai", asking("openai", model="tiny"), {"authorization": f"Bearer {KEY}"}
        )
    assert answer.json["choices"][0]["message"]["content"] == ANSWER
    assert requests == [("tiny", KEY, QUESTION)]


async def test_the_gateway_translates_from_a_new_api_and_takes_its_token_there(extended):
    async with (
        serve(ANSWER) as server,
        gateway(
            extended, "--upstream", server.url, "--upstream-kind", "openai", SUPERVISOR_TOKEN=TOKEN
        ) as running,
    ):
        refused = await fetch(running, "/api/talk/tiny", QUESTION, {"x-toy-key": KEY})
        answer = await fetch(running, "/api/talk/tiny", QUESTION, {"x-toy-key": TOKEN})
    [request] = server.requests
    assert (refused.status, text_of(answer), request.body["model"]) == (401, ANSWER, "tiny")
    assert TOKEN not in str(request.headers)
