"""Clients that read late, or never."""

import asyncio
import json
import socket
from contextlib import asynccontextmanager, suppress

import pytest

from supervisor._server import responding
from supervisor._server.gateway import Gateway
from tests.gateway.kit import ANSWER, gateway
from tests.gateway.test_load import ROUTES, alive, prose, request_body, text_of, until
from tests.servers import Raw, Reply, serve

pytestmark = pytest.mark.anyio


@asynccontextmanager
async def unread(running, stream=True):
    """Send a request from a socket that takes in very little until it is read."""
    loop, body = asyncio.get_running_loop(), json.dumps(request_body("openai", "p0", "Go on.", stream))
    head = f"POST {ROUTES['openai']} HTTP/1.1\r\nhost: 127.0.0.1\r\ncontent-length: {len(body)}\r\n"
    with socket.socket() as client:
        client.setblocking(False)
        client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2**16)
        await loop.sock_connect(client, ("127.0.0.1", int(running.url.rpartition(":")[2])))
        await loop.sock_sendall(client, f"{head}connection: close\r\n\r\n{body}".encode())
        yield client


class Padded(Reply):
    """Each chunk has 64 KiB that no monitor reads, so that sockets fill at little cost."""

    def events(self, api, serial=0):
        padding = b'{"padding": "%b", "id"' % (b"x" * 2**16)
        return (event.replace(b'{"id"', padding) for event in super().events(api, serial))


async def test_a_client_that_falls_too_far_behind_is_dropped_with_its_upstream(journal, monkeypatch):
    monkeypatch.setattr(responding, "CHECK_SECONDS", 0.01)
    reply = Padded(prose(0, 4000))  # 450 MB
    async with (
        serve(reply) as server,
        gateway(journal, server.provider("openai")) as running,
        unread(running),
    ):
        await until(lambda: server.requests and server.requests[0].ended.is_set(), "the reply never ended")
    assert server.requests[0].disconnected_at
    assert server.requests[0].sent * 2**16 < 4 * responding.UNREAD_BYTES
    assert not running.of("turn_committed")


@pytest.mark.parametrize("stream", [True, False])
async def test_a_reply_that_is_never_read_is_not_kept(journal, monkeypatch, stream):
    monkeypatch.setattr(responding, "CHECK_SECONDS", 0.01)
    monkeypatch.setattr(responding, "STALLED_CHECKS", 10)
    padding = {
        "padding": "x" * 12 * 2**20,
        "choices": [{"message": {"content": ANSWER}, "finish_reason": "stop"}],
    }
    async with (
        serve(Padded(prose(0, 110)) if stream else Raw(200, padding)) as server,
        gateway(journal, server.provider("openai")) as running,
        unread(running, stream) as client,
    ):
        await until(lambda: server.requests and server.requests[0].ended.is_set(), "the reply never ended")
        (listener,) = alive(Gateway, lambda each: each._runtime is running.supervisor._runtime)
        await until(lambda: not listener.server.connections, "the connection was kept")
        assert len(await read_all(client)) < 12 * 2**20


async def test_a_client_that_reads_late_gets_everything(journal, monkeypatch):
    monkeypatch.setattr(responding, "CHECK_SECONDS", 0.01)
    monkeypatch.setattr(responding, "STALLED_CHECKS", 10**6)
    reply = Padded(prose(0, 110))
    async with (
        serve(reply) as server,
        gateway(journal, server.provider("openai")) as running,
        unread(running) as client,
    ):
        await until(lambda: running.of("turn_committed"), "the turn waited for its client")
        assert text_of(await read_all(client)) == reply.text


async def read_all(client):
    received = bytearray()
    with suppress(ConnectionError):
        while data := await asyncio.get_running_loop().sock_recv(client, 2**20):
            received += data
    return bytes(received)
