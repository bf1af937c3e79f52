"""Requests that pass unsupervised are charged, and stop at the spend cap."""

import asyncio
import json

import aiohttp
import pytest

from supervisor._gateway.metering import Meter
from supervisor._journal.sqlite import SqliteStore
from supervisor.errors import JournalError
from supervisor.messages import Usage
from supervisor.providers import OpenAI
from tests.gateway.kit import ANSWER, ROUTES, asking, fetch, gateway
from tests.journal.conftest import path
from tests.servers import APIS, Raw, Reply, serve
from tests.telemetry.kit import refusing

__all__ = ["path"]
pytestmark = pytest.mark.anyio

PRICE = {"input": 1e6, "output": 1e9, "cached": 0}
"""An input token costs 1 and an output token 1,000, so that a cost shows both counts."""
EMBED = {"model": "embedder", "input": "dog"}
VECTORS = [{"embedding": [0.123456789] * 1000}] * 100


def unsupervised(api):
    if api == "anthropic":
        return asking(api, messages=[{"role": "assistant", "content": "Well,"}])
    return asking(api, **({"n": 2} if api == "openai" else {"conversation": "conv_1"}))


async def spent(running):
    return (await fetch(running, "/api/providers")).json["providers"][0]["spent"]


@pytest.mark.parametrize("api", APIS)
async def test_a_stream_is_charged_and_the_cap_then_stops_every_request(journal, api):
    async with (
        serve(Reply(ANSWER, usage=(11, 7))) as server,
        gateway(journal, server.provider(api, price=PRICE, spend_cap=7000)) as running,
    ):
        server.checking = False
        first = await fetch(running, api, unsupervised(api) | {"stream": True})
        assert (first.headers["x-supervisor-mode"], await spent(running)) == ("unsupervised", 7011)
        refused, supervised = [await fetch(running, api, body) for body in (unsupervised(api), asking(api))]
    assert (refused.status, refused.json, len(server.requests)) == (402, supervised.json, 1)
    assert b"spend_cap" in refused.raw


@pytest.mark.parametrize(
    ("api", "usage", "cost"),
    [
        (
            "openai",
            {"prompt_tokens": 9, "completion_tokens": 2, "prompt_tokens_details": {"cached_tokens": 4}},
            2005,
        ),
        (
            "responses",
            {"input_tokens": 9, "output_tokens": 2, "input_tokens_details": {"cached_tokens": 4}},
            2005,
        ),
        (
            "anthropic",
            {
                "input_tokens": 2,
                "cache_creation_input_tokens": 3,
                "cache_read_input_tokens": 4,
                "output_tokens": 2,
            },
            2005.75,
        ),
    ],
)
async def test_a_whole_response_is_charged_its_usage(journal, api, usage, cost):
    async with (
        serve(Raw(200, {"usage": usage})) as server,
        gateway(journal, server.provider(api, price=PRICE)) as running,
    ):
        server.checking = False
        assert (await fetch(running, api, unsupervised(api))).json == {"usage": usage}
        assert await spent(running) == cost


@pytest.mark.parametrize(
    ("route", "body", "answer", "cost"),
    [
        ("/v1/embeddings", EMBED, {"data": VECTORS, "usage": {"prompt_tokens": 8, "total_tokens": 8}}, 8),
        ("/v1/embeddings", EMBED, {"usage": {"total_tokens": 8}, "data": VECTORS}, 8),
        (
            "/v1/responses/compact",
            asking("responses"),
            {"usage": {"input_tokens": 5, "output_tokens": 3}},
            3005,
        ),
        (
            "/v1/completions",
            {"prompt": "1234", "n": 2},
            {"choices": [{"text": "four"}, {"text": "more"}]},
            2011,
        ),
    ],
    ids=["usage last", "usage first", "compact", "estimated"],
)
async def test_other_routes_are_charged_and_stopped(journal, route, body, answer, cost):
    async with (
        serve() as server,
        gateway(journal, server.provider("responses", price=PRICE, spend_cap=1)) as running,
    ):
        server.routes[route] = Raw(200, answer)
        first, second = [await fetch(running, route, body) for _ in range(2)]
        assert (first.json, second.json["error"]["code"], await spent(running)) == (answer, "spend_cap", cost)


async def test_the_cost_counts_in_another_gateway_and_after_a_restart(path):
    async with serve(ANSWER) as server:

        def capped():
            return gateway(path, server.provider("openai", price=PRICE, spend_cap=1))

        async with capped() as first, capped() as second:
            assert (await fetch(first, "openai", unsupervised("openai"))).status == 200
            assert (await fetch(second, "openai", unsupervised("openai"))).status == 402
        async with capped() as restarted:
            assert (await fetch(restarted, "openai", asking("openai"))).status == 402


@pytest.mark.parametrize(
    ("api", "method", "route"),
    [
        ("openai", "GET", "/v1/models"),
        ("anthropic", "POST", "/v1/messages/count_tokens"),
        ("responses", "POST", "/v1/responses/input_tokens"),
        ("responses", "GET", "/v1/responses/resp_1"),
        ("responses", "POST", "/v1/responses/resp_1/cancel"),
        ("openai", "DELETE", "/v1/files/file_1"),
    ],
)
async def test_a_free_request_passes_the_cap_and_costs_nothing(journal, api, method, route):
    async with serve() as server, gateway(journal, server.provider(api, price=PRICE, spend_cap=0)) as running:
        server.routes[route] = Raw(200, {"data": [], "usage": {"input_tokens": 5}})
        answer = await fetch(running, route, asking(api) if method == "POST" else None, method=method)
        assert (answer.status, len(server.requests), await spent(running)) == (200, 1, 0)


async def test_a_request_that_is_refused_or_never_arrives_costs_nothing(journal):
    with refusing() as address:
        async with serve() as server:
            providers = {
                404: server.provider("openai", price=PRICE),
                502: OpenAI("m", base_url=address, price=PRICE),
            }
            for status, provider in providers.items():
                async with gateway(journal, provider) as running:
                    answer = await fetch(running, "/v1/embeddings", EMBED)
                    assert (answer.status, await spent(running)) == (status, 0)


async def test_a_background_response_is_charged_once_when_it_is_fetched_finished(journal):
    queued = {"object": "response", "id": "resp_1", "status": "queued", "usage": None}
    done = queued | {"status": "completed", "usage": {"input_tokens": 50, "output_tokens": 4}}
    async with (
        serve(Raw(200, queued)) as server,
        gateway(journal, server.provider("responses", price=PRICE)) as running,
    ):
        await fetch(running, "responses", asking("responses", background=True))
        costs = []
        for answer in (queued, done, done):
            server.routes["/v1/responses/resp_1"] = Raw(200, answer)
            await fetch(running, "/v1/responses/resp_1")
            costs.append(await spent(running))
    assert costs == [-(-len(server.requests[0].raw) // 4), 4050, 4050]


@pytest.mark.parametrize("api", APIS)
async def test_a_client_that_leaves_is_charged_for_what_was_written(journal, api):
    reply = Reply("word" * 50 + "last" + "more" * 50, fault="stall", at=70)
    async with serve(reply) as server:
        async with gateway(journal, server.provider(api, price=PRICE)) as running:
            server.checking = False
            async with (
                aiohttp.ClientSession() as session,
                session.post(
                    running.url + ROUTES[api], json=unsupervised(api) | {"stream": True}
                ) as response,
            ):
                await response.content.readuntil(b"last")
            await asyncio.wait_for(server.requests[0].ended.wait(), 60)
        async with gateway(journal, server.provider(api, price=PRICE)) as restarted:
            written, sent = divmod(await spent(restarted), 1000)
    assert (51 <= written <= 70, sent > 0) == (True, True)


async def test_a_cost_that_cannot_be_stored_is_logged_and_still_counts_here(journal, monkeypatch, caplog):
    def full(*_):
        raise JournalError("the disk is full")

    monkeypatch.setattr(SqliteStore, "add_spend", full)
    async with (
        serve(ANSWER) as server,
        gateway(journal, server.provider("openai", price=PRICE, spend_cap=1)) as running,
    ):
        answers = [await fetch(running, "openai", unsupervised("openai")) for _ in range(2)]
    assert [answer.status for answer in answers] == [200, 402]
    assert "could not be stored: the disk is full" in caplog.text


async def test_the_cap_holds_while_traffic_passes_unrecorded(journal, monkeypatch):
    def broken(*_):
        raise JournalError("the disk has failed")

    async with (
        serve(ANSWER) as server,
        gateway(
            journal, server.provider("openai", price=PRICE, spend_cap=1), pass_unrecorded=True
        ) as running,
    ):
        for method in ("write", "probe", "spend", "add_spend"):
            monkeypatch.setattr(SqliteStore, method, broken)
        while (await fetch(running, "/healthz")).json["status"] != "unrecorded":
            await asyncio.sleep(0.05)
        answers = [await fetch(running, "openai", unsupervised("openai")) for _ in range(2)]
    assert [answer.status for answer in answers] == [200, 402]


def metered(body, request=b"", size=1):
    meter = Meter(request)
    for at in range(0, len(body), size):
        meter.feed(body[at : at + size])
    return meter.end()


@pytest.mark.parametrize("api", APIS)
def test_a_stream_may_be_cut_anywhere_and_without_usage_its_text_counts_once(api):
    reply = Reply("word" * 10, "idea" * 5, usage=(11, 7))
    stream = b"".join(reply.events(api))
    assert {metered(stream, size=size) for size in (1, 3, 50, len(stream))} == {Usage(11, 7)}
    assert metered(stream.replace(b'"usage"', b'"other"'), b"{}") == Usage(1, 15, estimated=True)


@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"[1]",
        b"\xff\xfe",
        b'{"usage": {',
        b'{"usage": {"prompt_tokens": "9", "total_tokens": -1}}',
        b"data: 7\n\n",
        b"[" * 5000,
    ],
)
def test_a_response_that_makes_no_sense_is_estimated_and_an_image_is_not_taken_for_text(body):
    request = json.dumps({"url": "data:image/png;base64," + "QUJD" * 100_000}).encode()
    assert metered(body, request, 100) == Usage(1208, 0, estimated=True)
