"""Supervised runs over real loopback HTTP. The server refuses any history that the real APIs would."""

import itertools
import socket

import anyio
import pytest

from supervisor._turn import routing
from supervisor.providers import Anthropic, OpenAI, Responses
from tests.runtime.kit import ANSWER, LOOP, on_screen, play
from tests.servers import APIS, FAULTS, Call, Raw, Reply, serve

pytestmark = pytest.mark.anyio
every_pair = pytest.mark.parametrize(("first", "second"), list(itertools.product(APIS, APIS)))

PAYING = Reply(
    "Paying.", reasoning="It is due.", calls=[Call("pay", {"cents": 5}), Call("pay", {"cents": 6})]
)
SPOILED = Reply("SPOILED text", reasoning="SPOILED thought", calls=[Call("pay", {"cents": 99})], size=8)


@pytest.fixture(autouse=True)
def short_backoff(monkeypatch):
    monkeypatch.setattr(routing, "_FIRST_BACKOFF", 0.01)


async def take_over(primary, second, on_payment=None):
    """Run until the primary has made two payments and broken, and check that the fallback ends the job."""
    paid = []

    async def pay(cents: int) -> str:
        paid.append(cents)
        if on_payment:
            on_payment()
        return f"receipt for {cents}"

    async with serve(Reply(calls=[Call("pay", {"cents": 7})], reasoning="One more."), ANSWER) as fallback:
        with anyio.fail_after(60):
            played = await play(
                primary, fallback.provider(second), tools=[pay], instructions="Pay the bills."
            )
    assert (played.result.output, played.run.provider) == (ANSWER, "p1")
    assert paid == [5, 6, 7]
    assert on_screen(played.items) == "Paying." + ANSWER
    for request in fallback.requests:
        assert b"receipt for 6" in request.raw
        assert b"SPOILED" not in request.raw
        assert b"so glad" not in request.raw
    return played


@every_pair
@pytest.mark.parametrize("channel", ["text", "reasoning", "arguments"])
async def test_an_endless_loop_is_cut_and_the_run_ends_on_the_fallback(first, second, channel):
    calls = [Call("pay", '{"memo": "')] if channel == "arguments" else []
    async with serve(PAYING, Reply(calls=calls, loop=LOOP, loop_in=channel, size=16)) as server:
        played = await take_over(server.provider(first), second)
        for request in server.requests[1:]:
            await request.ended.wait()
            assert request.disconnected_at is not None
            assert b"so glad" not in request.raw
    assert [action for action in played.actions if action != "steer"] == ["abort", "escalate"]


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("first", APIS)
async def test_a_fault_at_any_position_in_mid_tool_loop(first, fault):
    """The fallback's API changes from one position to the next."""
    expected = {"error": {"server"}, "stall": {"stall"}}.get(fault, {"truncated", "connection"})

    async def check(at):
        async with serve(PAYING, SPOILED.failing(fault, at)) as server:
            provider = server.provider(first)
            # The limit is tightened only after the healthy turn, which a busy machine could delay.
            tighten = (lambda: setattr(provider, "stall_seconds", 0.2)) if fault == "stall" else None
            played = await take_over(provider, APIS[at % len(APIS)], on_payment=tighten)
        assert {event.kind for event in played.of("provider_failed")} <= expected
        assert played.of("provider_failed")

    async with anyio.create_task_group() as tasks:
        for at in SPOILED.positions(first):
            tasks.start_soon(check, at)


@every_pair
@pytest.mark.parametrize(
    ("response", "kind", "requests"),
    [
        (Raw(429, {"error": {"message": "Slow down"}}, {"retry-after": "60"}), "rate_limit", 2),
        (Raw(429, {"error": {"type": "insufficient_quota", "message": "No credit"}}), "quota", 2),
        (Raw(503, "<html>Bad gateway</html>"), "server", 3),
        (Raw(200, {"error": {"message": "The engine died", "code": 500}}), "server", 3),
    ],
)
async def test_an_error_response_in_mid_tool_loop(first, second, response, kind, requests):
    async with serve(PAYING, response) as server:
        played = await take_over(server.provider(first), second)
    assert ({event.kind for event in played.of("provider_failed")}, len(server.requests)) == (
        {kind},
        requests,
    )


@every_pair
async def test_a_refused_connection(first, second):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unheard.getsockname()[1]}/v1"
        async with serve(ANSWER) as fallback:
            primary = {"openai": OpenAI, "anthropic": Anthropic, "responses": Responses}[first](
                "model", base_url=url
            )
            played = await play(primary, fallback.provider(second))
    assert (played.result.output, played.of("provider_failed")[0].kind) == (ANSWER, "connection")


@every_pair
async def test_signed_thinking_survives_notes_an_escalation_and_the_way_back(first, second):
    async def page(name: str) -> str:
        return f"All about {name}."

    def turning(*names):
        return [Reply(reasoning=f"Now {name}.", calls=[Call("page", {"name": name})]) for name in names]

    looping = Reply(loop=LOOP, size=16)
    script = [*turning("ants"), looping, *turning("bees"), looping, looping, *turning("fish"), ANSWER]
    async with serve(*script) as primary, serve(*turning("cats", "dogs", "eels")) as fallback:
        played = await play(primary.provider(first), fallback.provider(second), tools=[page])
    assert [event.provider for event in played.of("turn_committed")] == ["p0"] * 2 + ["p1"] * 3 + ["p0"] * 2
    assert primary.requests[-1].raw.count(b"signature-") == (0 if first == "openai" else 3)
