import asyncio
import socket
import traceback

import anyio
import pytest

from supervisor.errors import ProviderError
from supervisor.messages import Message, ToolCall, ToolSchema, Usage
from supervisor.providers import Anthropic, OpenAI
from tests.providers.asking import ask, request
from tests.servers import APIS, Call, Raw, Reply, serve
from tests.wire.streams import delta, sse

pytestmark = pytest.mark.anyio
both = pytest.mark.parametrize("api", APIS)
TOOLS = [ToolSchema("read", "Reads.", {"type": "object"})]
CALLING = Reply("Looking.", "Hm, a file.", [Call("read", {"path": "a"})])
KEY = "sk-test-0123456789"


async def failure(provider, **settings):
    with pytest.raises(ProviderError) as caught:
        await ask(provider, **settings)
    return caught.value


@both
async def test_replies_share_one_connection(api):
    async with serve("One", "Two", Raw(500), "Three") as server:
        provider = server.provider(api)
        assert (await ask(provider)).usage == Usage(11, 7)
        assert (await ask(provider)).message.text == "Two"
        await failure(provider)
        assert (await ask(provider)).message.text == "Three"
        assert [r.connection for r in server.requests] == [0, 0, 0, 0]
        await provider.aclose()
        await ask(provider)
        assert server.requests[-1].connection == 1


@both
async def test_a_kept_connection_that_went_stale_is_no_fault(api):
    async with serve("One", Raw(0), "Two") as server:
        provider = server.provider(api)
        await ask(provider)
        assert (await ask(provider)).message.text == "Two"


@both
@pytest.mark.parametrize(("fault", "kind"), [("error", "server"), ("end", "truncated"), ("cut", "truncated")])
async def test_a_fault_at_any_chunk_is_reported(api, fault, kind):
    positions = CALLING.positions(api)
    async with serve(*(CALLING.failing(fault, at) for at in positions)) as server:
        provider = server.provider(api)
        assert [(await failure(provider)).kind for _ in positions] == [kind] * len(positions)


@both
@pytest.mark.parametrize("cancelled", [False, True])
@pytest.mark.parametrize("reply", [Reply(loop="again "), Reply("abcdefgh", fault="stall", at=3)])
async def test_leaving_early_closes_the_socket(api, cancelled, reply):
    async with serve(reply) as server:
        with anyio.CancelScope() as scope:
            async with server.provider(api).stream(request()) as chunks:
                await anext(chunks)
                if cancelled:
                    scope.cancel()
        with anyio.fail_after(60):
            await server.requests[0].ended.wait()
        assert server.requests[0].disconnected_at is not None


async def test_buffered_chunks_are_read_in_a_cancelled_scope():
    async with serve(Raw(200, sse(*(delta(content=c) for c in "abc")), {"content-length": "9999"})) as server:
        seen = []
        with anyio.CancelScope() as scope:
            async with server.provider("openai").stream(request()) as chunks:
                async for chunk in chunks:
                    seen.append(chunk.text)
                    scope.cancel()
        assert (seen, scope.cancelled_caught) == (["a", "b", "c"], True)


async def test_more_than_a_hundred_streams_may_be_open():
    async with serve(Reply("abcd", fault="stall", at=2)) as server:
        provider, everyone = server.provider("openai"), asyncio.Barrier(120)

        async def hold():
            async with provider.stream(request()):
                await everyone.wait()

        with anyio.fail_after(60):
            await asyncio.gather(*(hold() for _ in range(120)))
        assert len({r.connection for r in server.requests}) == 120


@both
async def test_a_tool_loop_moves_between_the_apis(api):
    async with serve(CALLING) as server:
        providers = [server.provider(name) for name in sorted(APIS, key=api.__ne__)]
        history = ["Read a"]
        for provider in providers * 2:
            message = (await ask(provider, *history, tools=TOOLS)).message
            history += [message, Message("tool", "text", message.tool_calls[0].id)]
        assert [r.raw.count(b"Hm, a file.") for r in server.requests] == [0, 0, 0, 1, 1, 1]


async def test_signed_thinking_is_dropped_once_what_came_before_it_changes():
    async with serve(CALLING) as server:
        provider = server.provider("anthropic")
        message = (await ask(provider, "Read a", tools=TOOLS)).message
        rest = message, Message("tool", "text", message.tool_calls[0].id)
        await ask(provider, "Read a", *rest, tools=TOOLS)
        await ask(provider, "A summary", *rest, tools=TOOLS)
        await ask(provider, "Read a", *rest)
        assert [b"signature-0" in r.raw for r in server.requests[1:]] == [True, False, False]


@both
async def test_an_error_carries_its_status_and_wait(api):
    async with serve(Raw(429, {"error": {"message": "Slow"}}, {"Retry-After": "2"})) as server:
        error = await failure(server.provider(api))
    assert (error.kind, error.status, error.retry_after, str(error)) == (
        "rate_limit",
        429,
        2,
        "HTTP 429: Slow",
    )


@both
@pytest.mark.parametrize("step", [Raw(0), Raw(200, b"x", {"content-length": "many"})])
async def test_a_server_that_does_not_speak_http_is_a_connection_fault(api, step):
    async with serve(step) as server:
        assert (await failure(server.provider(api))).kind == "connection"
        assert len(server.requests) == 1


@pytest.mark.parametrize("kind", [OpenAI, Anthropic])
async def test_a_refused_connection_is_named(kind):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        provider = kind("m", base_url=f"http://127.0.0.1:{unused.getsockname()[1]}")
        error = await failure(provider)
    await provider.aclose()
    assert error.kind == "connection"
    assert "no answer from 127.0.0.1" in str(error)


@both
@pytest.mark.parametrize("options", [{"n": 2}, {"stream": False}, {"seed": object()}])
async def test_an_option_that_cannot_be_sent_is_a_bad_request(api, options):
    async with serve("Hi") as server:
        assert (await failure(server.provider(api), **options)).kind == "bad_request"


@both
async def test_a_large_request_with_a_lone_surrogate_is_sent(api):
    async with serve("Hi") as server:
        await ask(server.provider(api), "x" * 2**21 + "\ud800")
        assert "x\ufffd".encode() in server.requests[0].raw


@both
@pytest.mark.parametrize("status", [401, 200])
async def test_an_echoed_key_is_hidden_and_the_text_is_tamed(api, status):
    said = f"Bad key {KEY} or token-abcdef\n\x1b[2J" + "x" * 550 + KEY * 99
    async with serve(Raw(status, {"error": {"message": said}})) as server:
        provider = server.provider(api, api_key=KEY, headers={"X-Team": "Bearer token-abcdef"})
        error = await failure(provider)
    assert server.requests[0].headers["authorization"] == f"Bearer {KEY}"
    assert "Bad key [hidden] or [hidden] ?[2J" in str(error)
    assert "sk-" not in "".join(traceback.format_exception(error)) + repr(provider)
    assert len(str(error)) <= 600


@both
async def test_a_redirect_is_not_followed(api):
    async with (
        serve("Hi") as other,
        serve(Raw(307, headers={"location": f"{other.url}/v1/messages"})) as server,
    ):
        error = await failure(server.provider(api, api_key=KEY))
        assert (error.kind, other.requests) == ("unavailable", [])
        assert other.url in str(error)


@both
async def test_no_ambient_secret_or_proxy_applies_to_a_local_server(api, monkeypatch, tmp_path):
    (tmp_path / "netrc").write_text("machine 127.0.0.1 login me password secret")
    async with serve("Hi") as server, serve("Proxied") as proxy:
        names = {"OPENAI_API_KEY": KEY, "ANTHROPIC_API_KEY": KEY, "NETRC": str(tmp_path / "netrc")}
        for name, value in {**names, "http_proxy": proxy.url, "no_proxy": ""}.items():
            monkeypatch.setenv(name, value)
        assert (await ask(server.provider(api))).message.text == "Hi"
        assert not {"authorization", "x-api-key"} & set(server.requests[0].headers)


async def test_another_host_is_reached_through_the_proxy(monkeypatch):
    async with serve("Proxied") as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "")
        provider = OpenAI("m", base_url="http://models.invalid/v1")
        assert (await ask(provider)).message.text == "Proxied"
        await provider.aclose()
        assert proxy.requests[0].path == "http://models.invalid/v1/chat/completions"


@pytest.mark.parametrize(
    ("kind", "given", "path"),
    [
        *((Anthropic, given, "/v1/messages") for given in ("", "/", "/v1", "/v1/", "/v1/messages")),
        (Anthropic, "/api", "/api/v1/messages"),
        *((OpenAI, given, "/v1/chat/completions") for given in ("", "/v1/", "/v1/chat/completions")),
        (OpenAI, "/api/v1?api-version=1", "/api/v1/chat/completions?api-version=1"),
    ],
)
async def test_base_url_may_be_written_in_any_usual_way(kind, given, path):
    async with serve("Hi") as server:
        provider = kind("m", base_url=server.url + given)
        await ask(provider)
        await provider.aclose()
        assert server.requests[0].path == path


@pytest.mark.parametrize(
    ("said", "dialect"),
    [
        ("Missing `reasoning_content` field in the assistant message", "deepseek"),
        ("Function call is missing a thought_signature", "gemini"),
    ],
)
async def test_a_dialect_behind_a_gateway_is_learnt_from_its_refusal(said, dialect):
    history = "Hi", Message("assistant", (ToolCall("a", "read", "{}"),))
    refusal = Raw(400, {"error": {"message": said}})
    async with serve(refusal, refusal, refusal, refusal, "One", "Two") as server:
        assert (await failure(server.provider("openai", dialect="generic"))).kind == "bad_request"
        provider = server.provider("openai")
        assert ((await failure(provider)).kind, provider.dialect) == ("bad_request", "generic")
        assert [(await ask(provider, *history)).message.text for _ in range(2)] == ["One", "Two"]
    field = b"reasoning_content" if dialect == "deepseek" else b"thought_signature"
    assert [field in r.raw for r in server.requests[3:]] == [False, True, True]
