"""Who may use the gateway, where keys go, and input that is refused."""

import asyncio
import json
import logging
import random
import signal
import subprocess
import sys
import urllib.request

import pytest

from supervisor import ConfigError
from supervisor.testing import Scripted
from tests.gateway.kit import ANSWER, KEY, LOOP, ROUTES, User, asking, fetch, gateway
from tests.gateway.test_bodies import CASES
from tests.servers import APIS, Call, Raw, Reply, serve, serve_in_thread

pytestmark = pytest.mark.anyio

TOKEN = "a-token-of-twenty-chars"


async def raw_request(running, head):
    reader, writer = await asyncio.open_connection("127.0.0.1", int(running.url.rpartition(":")[2]))
    try:
        writer.write(head.encode())
        return await reader.readline()
    finally:
        writer.close()


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:1"}, 200),
        ({"Host": "[::1]:1"}, 200),
        ({"Host": "Box.Example:1"}, 200),
        ({"Host": "localhost:1", "Origin": "http://localhost:1"}, 200),
        ({"Host": "other.example"}, 403),
        ({"Host": "127.0.0.1.other.example"}, 403),
        ({"Origin": "http://localhost:1"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
    ],
)
async def test_host_and_origin_are_checked(journal, headers, status):
    async with gateway(journal, Scripted([ANSWER]), allowed_hosts=["box.example"]) as running:
        assert (await fetch(running, "openai", asking("openai"), headers)).status == status


async def test_any_address_but_loopback_needs_a_token(journal):
    with pytest.raises(ConfigError, match="needs a token"):
        async with gateway(journal, Scripted([ANSWER]), host="0.0.0.0"):
            pass


async def test_the_token_is_required_and_goes_no_further(journal, monkeypatch):
    monkeypatch.setenv("SUPERVISOR_TOKEN", TOKEN)
    async with serve(ANSWER) as server, gateway(journal, upstream=f"{server.url}/v1") as running:
        for path in ("openai", "/v1/embeddings"):
            assert (await fetch(running, path, asking("openai"), {"authorization": "Bearer é"})).status == 401
        assert ((await fetch(running, "/healthz")).status, server.requests) == (200, [])
        for api in APIS:
            await User(api, key=TOKEN).say("Well?").ask(running)
        await User("openai", headers={"X-Supervisor-Token": TOKEN}).say("Well?").ask(running)
    assert [request.headers.get("authorization") for request in server.requests] == [None] * 3 + [
        f"Bearer {KEY}"
    ]
    assert TOKEN not in str([request.headers for request in server.requests])


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("upstream", ["openai", "anthropic"])
async def test_a_clients_key_goes_only_to_the_provider_that_it_was_meant_for(journal, caplog, api, upstream):
    caplog.set_level(logging.DEBUG, "supervisor")
    async with (
        serve(Raw(503, {"error": {"message": f"No room for {KEY}."}})) as first,
        serve(ANSWER) as second,
    ):
        async with gateway(journal, first.provider(upstream), second.provider(api)) as running:
            await (
                User(api, headers={"x-account": "mine"})
                .say(f"My key is {KEY}.")
                .ask(running, extra_query={"k": KEY})
            )
            await User(api, model="p1").say("Well?").ask(running)
        async with gateway(journal, second.provider(upstream, api_key="sk-operator-0123456789")) as keyed:
            await User(api).say("Well?").ask(keyed)
    assert KEY in str(first.requests[0].headers)
    assert not any(word in str((r.headers, r.path)) for r in second.requests for word in (KEY, "mine"))
    assert KEY not in caplog.text + str(running.events)
    assert KEY.encode() not in journal.read_bytes()


async def test_an_error_does_not_show_a_client_the_operators_key(journal):
    key = "sk-operator-0123456789"
    async with serve(Raw(401, {"error": {"message": f"Bad key {key}"}})) as server:
        server.routes["/v1/files"] = Raw(401, f"Bad key {key}")
        async with gateway(journal, server.provider("openai", api_key=key)) as running:
            for answer in (
                await fetch(running, "openai", asking("openai")),
                await fetch(running, "/v1/files"),
            ):
                assert (answer.status, b"Bad key [hidden]" in answer.raw) == (401, True)


async def test_a_path_cannot_leave_the_api_or_slip_past_supervision(journal):
    async with serve(Reply(loop=LOOP)) as server, gateway(journal, server.provider("openai")) as running:
        for path in ("/v1/../admin", "/v1/%2e%2e/admin", "/v1/a%2F..%2F..%2Fadmin", "/admin", "/v1/a%3Fb"):
            assert (await fetch(running, path)).status == 404
        assert server.requests == []
        assert (await fetch(running, "/v1//chat/completions/", asking("openai"))).json["error"][
            "code"
        ] == "supervisor_halted"


async def test_the_websocket_form_is_refused_by_name(journal):
    async with gateway(journal, Scripted([ANSWER])) as running:
        answer = await fetch(
            running, "/v1/responses", None, {"Upgrade": "websocket", "Connection": "Upgrade"}
        )
    assert (answer.status, b"WebSocket" in answer.raw) == (426, True)


async def test_a_large_body_is_served_and_one_past_the_limit_is_refused_unread(journal):
    picture = [{"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 33 * 2**20}}]
    async with serve(ANSWER) as server, gateway(journal, server.provider("openai")) as running:
        assert (await fetch(running, "openai", asking("openai", picture))).status == 200
        head = f"POST {ROUTES['openai']} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {2**26 + 1}\r\n\r\n"
        assert b" 413 " in await raw_request(running, head)


async def test_too_many_connections_are_refused(journal):
    async with gateway(journal, Scripted([ANSWER]), max_connections=3) as running:
        port = int(running.url.rpartition(":")[2])
        idle = [await asyncio.open_connection("127.0.0.1", port) for _ in range(3)]
        answer = await fetch(running, "openai", asking("openai"))
        assert (answer.status, answer.json["error"]["code"]) == (503, "too_many_connections")
        for _, writer in idle:
            writer.close()
            await writer.wait_closed()
        assert (await fetch(running, "openai", asking("openai"))).status == 200


@pytest.mark.parametrize("api", APIS)
async def test_a_body_that_is_no_request_gets_400(journal, api):
    nested = json.dumps(asking(api)).encode()[:-1] + b',"x":' + b"[" * 100_000 + b"]" * 100_000 + b"}"
    history = "input" if api == "responses" else "messages"
    bodies = [
        b"{",
        b"[]",
        b"\xff",
        nested,
        {},
        asking(api, model=5),
        asking(api, **{history: [{"role": "x"}]}),
    ]
    async with gateway(journal, Scripted([ANSWER])) as running:
        for body in bodies:
            answer = await fetch(running, api, body)
            assert (answer.status, bool(answer.json["error"]["message"])) == (400, True)


@pytest.mark.parametrize("api", APIS)
async def test_no_spoiled_request_makes_the_gateway_fail(journal, api):
    rng = random.Random(5)

    def spoil(value):
        if rng.random() < 0.03:
            return rng.choice([None, 5, "", "\ud800", [], {}, [None], {"type": 1}, True])
        if isinstance(value, dict):
            return {key: spoil(inner) for key, inner in value.items() if rng.random() > 0.01}
        return [spoil(inner) for inner in value] if isinstance(value, list) else value

    read = Reply("Let me see.", "Hm.", [Call("read", {"path": "a"})])
    async with serve(read) as server, gateway(journal, server.provider(api)) as running:
        user = User(api).say("Well?")
        await user.give(await user.ask(running)).ask(running)
        whole = server.requests[1].body | {"model": "p0"}
    stream = Raw(200, b"".join(Reply(LOOP * 20).events(api)))
    other = APIS[APIS.index(api) - 1]
    async with serve(lambda request: stream if request.api == api else ANSWER) as server:
        server.checking = False
        async with gateway(journal, server.provider(api), server.provider(other)) as running:
            statuses = {(await fetch(running, api, spoil(whole))).status for _ in range(CASES)}
    assert statuses == {200, 400}


def test_the_command_serves_with_no_config_and_stops_on_a_signal(tmp_path):
    with serve_in_thread(Reply(loop=LOOP), ANSWER) as server:
        command = [sys.executable, "-m", "supervisor", "serve", "--upstream", server.url, "--port", "0"]
        with subprocess.Popen(command, cwd=tmp_path, stdout=-1, stderr=-1, text=True) as process:
            try:
                url = process.stderr.readline().split()[3]
                request = urllib.request.Request(
                    url + ROUTES["openai"], json.dumps(asking("openai")).encode()
                )
                with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
                    assert json.load(response)["choices"][0]["message"]["content"] == ANSWER
                taken = subprocess.run(
                    [*command[:-1], url.rpartition(":")[2]], cwd=tmp_path, capture_output=True
                )
                assert (taken.returncode, b"choose another with --port" in taken.stderr) == (2, True)
            finally:
                process.send_signal(signal.SIGTERM)
            out, err = process.communicate()
    assert (process.returncode, err, "loop detected" in out) == (0, "", True)
    assert [file.name for file in tmp_path.iterdir()] == ["runs.db"]


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ({"default": "p9"}, "gateway.default: 'p9' is not a provider"),
        ({"upstream": "ftp://x"}, "upstream: not an HTTP address"),
        ({"fallbacks": ["p0"]}, "gateway.upstream: missing"),
        ({"token_env": "NOT_SET_ANYWHERE"}, "gateway.token_env"),
        ({"prot": 1}, "did you mean 'port'"),
    ],
)
async def test_a_bad_setting_is_named(journal, table, words):
    with pytest.raises(ConfigError, match=words):
        async with gateway(journal, Scripted([ANSWER]), **table):
            pass
