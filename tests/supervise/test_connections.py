"""Requests leave through the client's own HTTP client, with its proxy, certificates, hooks and timeouts."""

import gzip
import ssl
import threading
import time
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer
from ipaddress import ip_address
from types import SimpleNamespace

import anthropic
import anyio
import httpx2
import openai
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from supervisor.integrations import supervise
from tests.gateway.kit import ANSWER, LOOP
from tests.servers import Raw, Reply, serve_in_thread
from tests.supervise.kit import ASKED, STORY, Awaited, Program, actions, new_client, supervised, text_of

pytestmark = pytest.mark.anyio

either_kind = pytest.mark.parametrize("sync", [True, False], ids=["sync", "async"])
SHORT_READ = httpx2.Timeout(60, read=0.2)
"""Connecting and sending have time enough on a busy machine."""


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


@either_kind
async def test_every_attempt_goes_through_the_clients_proxy(sync):
    with serve_in_thread(STORY, ANSWER) as proxy:
        behind = SimpleNamespace(url="http://models.invalid")
        async with supervised(new_client(behind, sync=sync, http={"proxy": proxy.url})) as (client, _):
            assert (await Program("openai").say("Where?").ask(client)).text == ANSWER
    assert [request.path for request in proxy.requests] == ["http://models.invalid/v1/chat/completions"] * 2


@pytest.fixture
def private_server(tmp_path):
    """It has a certificate of its own making, and compresses its stream."""
    key, name, now = (
        ec.generate_private_key(ec.SECP256R1()),
        x509.Name.from_rfc4514_string("CN=test"),
        datetime.now(UTC),
    )
    day, hosts = timedelta(days=1), x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    certificate = builder.add_extension(hosts, critical=False).sign(key, hashes.SHA256())
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain)
    (path := tmp_path / "server.pem").write_bytes(certificate.public_bytes(pem) + secret)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            body = gzip.compress(b"".join(Reply(ANSWER).events("openai")))
            head = b"HTTP/1.0 200 OK\r\ncontent-encoding: gzip\r\ncontent-length: %d\r\n\r\n"
            self.wfile.write(head % len(body) + body)

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(path)
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield SimpleNamespace(url=f"https://127.0.0.1:{server.server_port}", certificate=path)
        server.shutdown()


@either_kind
async def test_the_clients_certificates_decide_whom_it_trusts(private_server, sync):
    trusting = ssl.create_default_context(cafile=private_server.certificate)
    async with supervised(new_client(private_server, sync=sync, http={"verify": trusting})) as (client, _):
        assert (await Program("openai", "stream").say("Where?").ask(client)).text == ANSWER
    wary = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    async with supervised(new_client(private_server, sync=sync, http={"verify": wary})) as (client, _):
        with pytest.raises(openai.APIConnectionError) as raised:
            await Program("openai").say("Where?").ask(client)
    assert "CERTIFICATE_VERIFY_FAILED" in str(raised.value.__cause__)


def test_the_clients_headers_and_hooks_apply_in_the_callers_thread():
    seen = []
    hooks = {"request": [lambda request: seen.append(threading.current_thread())]}
    with serve_in_thread(STORY, ANSWER) as server:
        http = {"event_hooks": hooks, "headers": {"X-Team": "dogs"}}
        with supervise(new_client(server, http=http, default_query={"tenant": "a"})) as client:
            client.chat.completions.create(**ASKED)
    assert seen == [threading.current_thread()] * 2
    assert {(each.path, each.headers["x-team"]) for each in server.requests} == {
        ("/v1/chat/completions?tenant=a", "dogs")
    }


def test_a_hook_may_read_the_response_or_raise():
    def check(response):
        response.read()
        if response.status_code == 418:
            raise KeyError("the hook's own")

    with (
        serve_in_thread(ANSWER, Raw(418)) as server,
        supervise(new_client(server, http={"event_hooks": {"response": [check]}})) as client,
    ):
        assert text_of(client.chat.completions.create(**ASKED, stream=True)) == ANSWER
        with pytest.raises(KeyError, match="the hook's own"):
            client.chat.completions.create(**ASKED)


def test_a_programs_mock_transport_that_never_streams_still_works():
    reply = {"choices": [{"index": 0, "message": {"content": ANSWER}, "finish_reason": "stop"}], "own": 1}
    http = {"transport": httpx2.MockTransport(lambda request: httpx2.Response(200, json=reply))}
    with supervise(new_client(SimpleNamespace(url="http://models.invalid"), http=http)) as client:
        assert client.chat.completions.create(**ASKED).to_dict() == reply


@either_kind
@pytest.mark.parametrize("api", ["openai", "anthropic"])
@pytest.mark.parametrize("style", ["whole", "stream"])
async def test_a_silent_server_meets_the_clients_timeout(api, style, sync):
    with serve_in_thread(Reply(ANSWER, delay=60)) as server:
        async with supervised(new_client(server, api, sync=sync, timeout=SHORT_READ)) as (client, _):
            with pytest.raises((openai.APITimeoutError, anthropic.APITimeoutError)):
                await Program(api, style).say("Where?").ask(client)
        until(lambda: server.requests)
    assert len(server.requests) == 1


@either_kind
async def test_a_timeout_limits_the_whole_of_a_reply_that_is_not_streamed(sync):
    with serve_in_thread(Reply(ANSWER * 20, size=1, delay=0.05)) as server:
        async with supervised(new_client(server, sync=sync, timeout=SHORT_READ)) as (client, _):
            with pytest.raises(openai.APITimeoutError):
                await Program("openai").say("Where?").ask(client)


@either_kind
async def test_a_timeout_is_a_fault_for_a_fallback_to_mend(sync):
    with serve_in_thread(Reply(ANSWER, delay=60)) as first, serve_in_thread(ANSWER) as second:
        original = new_client(first, sync=sync, timeout=SHORT_READ)
        async with supervised(original, fallbacks=[second.provider("openai")]) as (client, events):
            assert (await Program("openai").say("Where?").ask(client)).text == ANSWER
    assert [event.kind for event in events if event.type == "provider_failed"] == ["stall"]


def test_a_stream_is_live_and_closing_it_stops_the_server():
    with (
        serve_in_thread(Reply(ANSWER).failing("stall", 4), "Goodbye.") as server,
        supervise(new_client(server)) as client,
    ):
        with client.chat.completions.create(**ASKED, stream=True) as stream:
            assert text_of(next(stream) for _ in range(4)) == ANSWER[:12]
        until(lambda: server.requests[0].disconnected_at)
        assert client.chat.completions.create(**ASKED).choices[0].message.content == "Goodbye."


@either_kind
async def test_a_backlog_is_read_at_one_go_and_none_of_it_waits_for_more(sync):
    with serve_in_thread(Reply(ANSWER, size=1, delay=0.005).failing("stall", 41)) as server:
        async with supervised(new_client(server, sync=sync)) as (client, _):
            stream = await client.chat.completions.create(**ASKED, stream=True)
            until(lambda: server.requests[0].sent == 41)
            response, reads = stream._real.response if sync else stream.response, []
            pieces = Awaited(response.iter_bytes()) if sync else response.aiter_bytes()
            async for piece in pieces:
                reads.append(piece)
                if b"".join(reads).count(b"data:") == 41:
                    break
            await (Awaited(response).close() if sync else response.aclose())
    assert len(reads) < 10


@pytest.mark.parametrize("size", [1, 4, 7])
def test_a_loop_is_cut_at_the_same_place_however_fast_it_arrives(size):
    looping = Reply(f"{ANSWER} Here is the whole story of it. {LOOP * 30}", size=size)

    def outcome(first):
        events = []
        with (
            serve_in_thread(first, ANSWER) as server,
            supervise(new_client(server), on_event=events.append) as client,
        ):
            text = text_of(client.chat.completions.create(**ASKED, stream=True))
        (found,) = (event for event in events if event.type == "loop_detected")
        return text, found.offset, found.saved

    assert outcome(Raw(200, b"".join(looping.events("openai")))) == outcome(replace(looping, delay=0.001))


def test_a_stream_begins_when_the_server_accepts_it():
    with (
        serve_in_thread(Reply(ANSWER).failing("stall", 0)) as server,
        supervise(new_client(server)) as client,
        client.chat.completions.create(**ASKED, stream=True) as stream,
    ):
        assert stream.response.headers["x-supervisor-run"]


@pytest.mark.parametrize("style", ["whole", "stream"])
async def test_cancelling_a_task_stops_the_server(style):
    with serve_in_thread(Reply(ANSWER).failing("stall", 4), "Goodbye.") as server:
        async with supervised(new_client(server, sync=False)) as (client, _):
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(Program("openai", style).say("Where?").ask, client)
                await anyio.to_thread.run_sync(
                    until, lambda: server.requests and server.requests[0].sent == 4
                )
                tasks.cancel_scope.cancel()
            await anyio.to_thread.run_sync(until, lambda: server.requests[0].disconnected_at)
            assert (await Program("openai").say("Where?").ask(client)).text == "Goodbye."


def test_questions_about_the_server_go_through_the_client_too():
    start = "The dog left the house at dawn. She went down the lane and past the old mill. "
    looping, events = (
        Reply(start + "Then she swam across the cold river to reach the far bank. ", loop=LOOP),
        [],
    )
    with serve_in_thread(looping, ANSWER) as server:
        server.program = "llama.cpp"
        with supervise(new_client(server), on_event=events.append) as client:
            assert client.chat.completions.create(**ASKED).choices[0].message.content.endswith(ANSWER)
    assert actions(events) == ["abort"]
    assert any(request.api is None for request in server.requests)
    assert all(request.headers["user-agent"].startswith("OpenAI/") for request in server.requests)
