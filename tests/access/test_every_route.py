"""Every route, with every kind of credential. The routes come from the server's own tables."""

import itertools
import re
from contextlib import asynccontextmanager

import aiohttp
import pytest
import yarl

from supervisor import Supervisor
from supervisor._config.gateway import read_gateway
from supervisor._config.providers import ProviderEntry
from supervisor._server.gateway import serving
from supervisor._telemetry.metrics import Metrics
from supervisor._wire.registry import APIS, KEY_HEADERS
from tests.access.kit import ALICE, BOB, OPERATOR, READER, VARIABLES, bearer, keys
from tests.gateway.kit import ANSWER, asking, fetch, gateway
from tests.servers import Raw, serve

pytestmark = pytest.mark.anyio

CREDENTIALS = {"none": None, "wrong": "wrong-token-0123456789", "user": ALICE, "reader": READER}
CREDENTIALS["operator"] = OPERATOR
IN = "let in"
EXPECTED = {
    "open": {"none": IN, "wrong": IN, "user": IN, "reader": IN, "operator": IN},
    "reads": {"none": 401, "wrong": 401, "user": 401, "reader": IN, "operator": IN},
    "changes": {"none": 401, "wrong": 401, "user": 401, "reader": 403, "operator": IN},
    "model": {"none": 401, "wrong": 401, "user": IN, "reader": 403, "operator": IN},
    "account": {"none": 401, "wrong": 401, "user": 403, "reader": 403, "operator": IN},
}
PASSED_ON = """
    GET /v1/models/small    GET /v1/models/org/small    GET /v1beta/models    GET /v1beta/models/small
    POST /v1/embeddings    POST /v1/moderations    POST /v1/rerank    POST /v1/tokenize    POST /v1/detokenize
    POST /v1beta/models/small:embedContent    POST /v1beta/models/small:batchEmbedContents
    POST /api/embed    POST /api/embeddings    GET /api/version    GET /api/ps    POST /v1//embeddings/
"""
OF_THE_ACCOUNT = """
    GET /v1/responses/resp_1    DELETE /v1/responses/resp_1    POST /v1/responses/resp_1/cancel
    GET /v1/responses/resp_1/input_items    GET /v1/chat/completions    GET /v1/chat/completions/chatcmpl-1
    GET /v1/files    POST /v1/files    GET /v1/files/file-1/content    GET /v1/batches    POST /v1/batches
    POST /v1/conversations    GET /v1/conversations/conv_1/items    POST /v1/messages/batches
    DELETE /v1/models/small    POST /v1/models/load    POST /v1/fine_tuning/jobs    GET /v1/embeddings
    GET /v1/organization/api_keys    POST /v1/embeddings/files    POST /v1/a-route-of-next-year
    GET /v1beta/files    POST /upload/v1beta/files    GET /v1beta/cachedContents    GET /v1beta/tunedModels
    GET /v1beta/models/veo/operations/1    GET /v1/models/veo/operations
    POST /v1beta/models/small:batchGenerateContent    POST /v1beta/openai/chat/completions
    POST /api/pull    POST /api/push    POST /api/create    POST /api/copy    DELETE /api/delete
    POST /api/blobs/sha256:0    POST /api/me    POST /api/chat/runs    GET /api/tags/runs
"""
ODD_PATHS = [
    *("/v1/../api/runs", "/v1/%2e%2e/api/runs", "/v1/%2E%2E%2Fapi%2Fruns", "/v1/models/../files"),
    *(
        "/v1/models/%2e%2e/files",
        "/v1/models/..%2ffiles",
        "/v1/models/%252e%252e/files",
        "/v1/models/..;/files",
    ),
    *("//api/runs", "/api//runs", "/api/runs/", "/%61pi/runs", "/API/runs", "/api/tags/../runs"),
    *(
        "/healthz/../api/runs",
        "/healthz/",
        "/./api/runs",
        "/metrics/",
        "/v1/../metrics",
        "/api/runs;/v1/models",
    ),
]


def own_routes(server):
    """A pattern for which no path can be made here fails the test, so that none is left untried."""
    yield "GET", "/healthz", "open"
    for method, pattern, _ in server._operations._routes:
        filled = re.sub(r"\(\[0-9[^)]*\)", "1", pattern.replace("([^/]+)", "none"))
        parts = [part.split("|") for part in re.split(r"[()]", filled)]
        for path in map("".join, itertools.product(*parts)):
            assert re.fullmatch(pattern, path), pattern
            yield method, path, "open" if path == "/" else {"GET": "reads", "POST": "changes"}[method]


def model_routes():
    for api in APIS.values():
        for name in (name for name in dir(api) if name == "route" or name.endswith("_route")):
            if isinstance(route := getattr(api, name), str):
                path = api.write_route(route, {"model": "small"})[0]
                yield (
                    "GET" if name == "listing_route" else "POST",
                    api.root + path.removeprefix(api.root),
                    "model",
                )
    for listed, kind in ((PASSED_ON, "model"), (OF_THE_ACCOUNT, "account")):
        yield from ((method, path, kind) for method, path in re.findall(r"(\S+) (\S+)", listed))


@asynccontextmanager
async def team(journal):
    """Gives a function that sends a request, the server, and its upstream, which refuses all with a 418."""
    async with serve(Raw(418, {})) as upstream, aiohttp.ClientSession() as http:
        upstream.checking, upstream.otherwise = False, lambda _: Raw(418, {})
        providers: dict[str, ProviderEntry] = {}
        config = read_gateway({"port": 0, "upstream": upstream.url, "keys": keys()}, providers)
        supervisor, started = Supervisor(journal=journal, shutdown_seconds=0.1), []
        for name, entry in providers.items():
            supervisor.register_provider(name, entry.provider)
        scrape = Metrics(supervisor).scrape
        async with supervisor, serving(supervisor, config, (), scrape, None, started.append) as url:

            async def send(method, path, headers):
                body = {"model": "small"} if method == "POST" else None
                address = yarl.URL(url + path, encoded=True)
                async with http.request(method, address, json=body, headers=headers) as response:
                    said = await response.text() if response.status >= 400 else ""
                    return response.status, said

            yield send, started[0], upstream


@pytest.mark.parametrize("header", ["x-supervisor-token", *KEY_HEADERS])
async def test_every_route_with_every_credential(journal, header):
    async with team(journal) as (send, server, upstream):
        routes = [*own_routes(server), *dict.fromkeys(model_routes())]
        assert {kind for _, _, kind in routes} == EXPECTED.keys()
        for (method, path, kind), (who, token) in itertools.product(routes, CREDENTIALS.items()):
            before = len(upstream.requests)
            value = f"Bearer {token}" if header == "authorization" else token
            status, said = await send(method, path, {header: value} if token else {})
            case = f"{method} {path} by {who}: {status} {said}"
            assert (status if status in (401, 403) else IN) == EXPECTED[kind][who], case
            if status in (401, 403):
                assert len(upstream.requests) == before, case
            else:
                assert status < 500, case
                assert not re.search("wrong_method|no such route", said), case
    assert upstream.requests
    assert not any(token in str(upstream.requests) for token in VARIABLES.values())


async def test_no_other_method_or_odd_path_gets_further(journal):
    async with team(journal) as (send, server, upstream):
        for path in ODD_PATHS:
            for headers in ({}, bearer(ALICE)):
                assert (await send("GET", path, headers))[0] in (401, 403), path
        for (_, path, kind), method in itertools.product(
            own_routes(server), ("PUT", "DELETE", "PATCH", "POST")
        ):
            if kind != "open":
                assert (await send(method, path, bearer(ALICE)))[0] == 401, path
                assert (await send(method, path, bearer(READER)))[0] in (403, 405), path
        assert (await send("GET", f"/api/runs?key={READER}", {}))[0] == 401
        assert (await send("HEAD", "/metrics", bearer(READER)))[0] == 200
    assert upstream.requests == []


async def test_the_dashboard_learns_its_role_and_which_token_to_ask_for(journal, monkeypatch):
    monkeypatch.setenv("TEAM_TOKEN", OPERATOR)
    async with gateway(
        journal, upstream="http://127.0.0.1:9", token_env="TEAM_TOKEN", keys=keys()
    ) as running:
        for token, role in ((OPERATOR, "operator"), (READER, "reader")):
            assert (await fetch(running, "/api/access", None, bearer(token))).json == {"role": role}
        error = (await fetch(running, "/api/access", None, bearer(BOB))).json["error"]
        assert error["token_env"] == ["TEAM_TOKEN", "SUPERVISOR_READ_TOKEN"]
        assert "good for models only" in error["message"]
        assert "token_env" not in (await fetch(running, "/v1/models")).json["error"]


@pytest.mark.parametrize(
    ("unset", "table", "statuses"),
    [
        (
            ("SUPERVISOR_TOKEN", "SUPERVISOR_READ_TOKEN"),
            {"keys": keys()},
            {None: (401, 401), ALICE: (401, 200)},
        ),
        (("SUPERVISOR_TOKEN",), {}, {None: (401, 401), READER: (200, 403)}),
        (("SUPERVISOR_TOKEN", "SUPERVISOR_READ_TOKEN"), {}, {None: (200, 200), ALICE: (200, 200)}),
    ],
)
async def test_any_credential_closes_the_whole_server(journal, monkeypatch, unset, table, statuses):
    for name in unset:
        monkeypatch.delenv(name)
    async with serve(ANSWER) as server, gateway(journal, server.provider("openai"), **table) as running:
        for token, expected in statuses.items():
            headers = bearer(token) if token else {}
            runs = await fetch(running, "/api/runs", None, headers)
            assert (
                runs.status,
                (await fetch(running, "openai", asking("openai"), headers)).status,
            ) == expected
            if table:
                assert "start it with SUPERVISOR_TOKEN" in runs.json["error"]["message"]
