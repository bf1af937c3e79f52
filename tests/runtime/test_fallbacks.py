"""Provider faults, breakers and limits, on a virtual clock."""

import anyio
import pytest

from supervisor import Agent, ConfigError, Policy, Supervisor
from supervisor.errors import ProviderError
from supervisor.messages import Usage
from supervisor.testing import Reply, Scripted, call
from tests.runtime.kit import ANSWER, LOOPING, on_screen, play, supervising, watch

pytestmark = pytest.mark.anyio

DOWN = ProviderError("server", "overloaded", status=503)
AGENT = Agent("a", provider="p0")


async def ask(sup):
    return await watch(await sup.launch(AGENT, "Go."))


@pytest.mark.parametrize(
    "error", [DOWN, None, KeyError("a provider's own bug")], ids=["error", "stall", "bug"]
)
async def test_a_fault_at_any_chunk_falls_back_cleanly(error):
    for cut in range(8):
        reply = Reply("One two three four.", calls=[call("never")], error=error, fail_at=cut)
        played = await play(Scripted([reply]), Scripted([ANSWER]))
        assert played.result.output == on_screen(played.items) == ANSWER
        assert [(marker.reason, marker.provider) for marker in played.markers] == [("provider_failed", "p1")]
        assert (len(played.of("provider_failed")), played.of("tool_finished")) == (1, [])


async def test_a_slow_stream_is_not_a_stall():
    played = await play(Scripted([ANSWER], chunk_seconds=9, stall_seconds=10))
    assert (played.result.output, played.of("provider_failed")) == (ANSWER, [])


async def test_retry_after_is_obeyed_by_every_run():
    provider = Scripted([ProviderError("rate_limit", "slow down", retry_after=40), ANSWER])
    async with supervising(provider) as sup:
        start = anyio.current_time()
        first = await sup.launch(AGENT, "Go.")
        await anyio.sleep(1)
        second = await sup.launch(AGENT, "Go.")
        await anyio.sleep(38)
        assert len(provider.requests) == 1
        assert (await first.result()).output == (await second.result()).output == ANSWER
        assert 40 <= anyio.current_time() - start < 41


async def test_a_breaker_opens_lets_one_probe_through_and_closes():
    primary = Scripted([DOWN, DOWN, DOWN, ANSWER], chunk_seconds=0.1)
    async with supervising(primary, Scripted(["From the fallback."])) as sup:
        states = [[e.breaker for e in (await ask(sup)).of("provider_failed")] for _ in range(5)]
        assert states == [["closed"], ["closed"], ["open"], [], []]
        await anyio.sleep(3)
        runs = [await sup.launch(AGENT, "Go.") for _ in range(3)]
        assert [(await run.result()).output for run in runs] == [ANSWER, *["From the fallback."] * 2]
        runs = [await sup.launch(AGENT, "Go.") for _ in range(3)]
        assert [(await run.result()).output for run in runs] == [ANSWER] * 3


async def test_a_cancelled_probe_frees_the_breaker():
    primary = Scripted([DOWN, DOWN, DOWN, Reply(fail_at=0), ANSWER])
    async with supervising(primary, Scripted(["From the fallback."])) as sup:
        for _ in range(3):
            await ask(sup)
        await anyio.sleep(3)
        probe = await sup.launch(AGENT, "Go.")
        await anyio.sleep(1)
        probe.cancel()
        await probe.result()
        assert (await ask(sup)).result.output == ANSWER


async def test_a_run_waits_out_an_outage():
    start = anyio.current_time()
    provider = Scripted([lambda _: DOWN if anyio.current_time() < start + 50 else ANSWER])
    played = await play(provider, Scripted([DOWN]))
    assert played.result.output == ANSWER
    assert played.of("run_waiting")[0].waiting_for == "provider"
    assert len(provider.requests) < 12


async def test_a_run_fails_at_its_deadline_and_names_every_cause():
    start = anyio.current_time()
    refused = ProviderError("connection", "refused")
    played = await play(Scripted([DOWN]), Scripted([refused]), policy=Policy(outage_seconds=200))
    assert 170 <= anyio.current_time() - start <= 200
    assert (played.result.status, played.result.reason) == ("failed", "providers_unavailable")
    assert "p0: overloaded" in played.result.detail
    assert "p1: refused" in played.result.detail


async def test_slow_failures_do_not_starve_a_healthy_fallback():
    stalling = [Scripted([Reply(fail_at=0)], stall_seconds=100) for _ in range(3)]
    played = await play(*stalling, Scripted([ANSWER]))
    assert played.result.output == ANSWER
    assert [len(provider.requests) for provider in stalling] == [1, 1, 1]


@pytest.mark.parametrize("kind", ["quota", "auth", "unavailable", "bad_request", "context_overflow"])
async def test_there_is_no_wait_where_waiting_cannot_help(kind):
    start, provider = anyio.current_time(), Scripted([ProviderError(kind, "no"), ANSWER])
    async with supervising(provider) as sup:
        assert (await ask(sup)).result.status == "failed"
        assert (await ask(sup)).result.output == ANSWER
    assert anyio.current_time() == start


async def test_an_exhausted_quota_benches_a_provider_and_a_bad_request_does_not():
    for kind, requests in (("quota", 1), ("bad_request", 5)):
        primary = Scripted([ProviderError(kind, "no")])
        async with supervising(primary, Scripted([ANSWER])) as sup:
            assert [(await ask(sup)).result.output for _ in range(5)] == [ANSWER] * 5
        assert len(primary.requests) == requests


async def test_a_dead_fallback_sends_an_escalated_run_back_to_the_primary():
    played = await play(Scripted([LOOPING, LOOPING, ANSWER]), Scripted([DOWN]))
    assert (played.result.output, played.markers[-1].provider) == (ANSWER, "p0")


async def test_concurrency_is_limited_and_queueing_is_not_a_stall():
    provider = Scripted(["Done"], chunk_seconds=10, max_concurrency=2, stall_seconds=15)
    async with supervising(provider) as sup:
        start = anyio.current_time()
        runs = [await sup.launch(AGENT, "Go.") for _ in range(6)]
        assert [(await run.result()).output for run in runs] == ["Done"] * 6
        assert (anyio.current_time() - start, len(provider.requests)) == (pytest.approx(30), 6)


async def test_no_tool_runs_twice_across_a_takeover():
    paid = []

    async def pay(cents: int) -> str:
        paid.append(cents)
        return "paid"

    fallback = Scripted([ANSWER])
    primary = Scripted([call("pay", cents=5), Reply(calls=[call("pay", cents=6)], error=DOWN, fail_at=9)])
    await play(primary, fallback, tools=[pay])
    assert paid == [5]
    assert [message.role for message in fallback.requests[0].messages] == ["user", "assistant", "tool"]


async def test_usage_counts_dropped_attempts():
    exact = Reply(ANSWER, usage=Usage(100, 20))
    assert (await play(Scripted([exact]))).result.usage == Usage(100, 20)
    usage = (await play(Scripted([LOOPING, exact]))).result.usage
    assert usage.estimated
    assert usage.output_tokens > 50


@pytest.mark.parametrize(
    ("fallbacks", "error"),
    [
        ({"a": ["bigg"], "big": []}, "fallback 'bigg' of 'a' is not registered; use 'big'"),
        ({"a": ["b"], "b": ["a"]}, r"circle \(a -> b -> a\)"),
        ({"a": "b"}, "must be a list"),
        ({}, "call register_provider first"),
    ],
)
async def test_a_bad_chain_is_refused_by_name(fallbacks, error):
    async def launch():
        async with Supervisor() as sup:
            for name, others in fallbacks.items():
                sup.register_provider(name, Scripted([ANSWER]), fallbacks=others)
            await sup.launch(Agent("x", provider="a"), "Go.")

    with pytest.raises(ConfigError, match=error):
        await launch()


async def test_a_long_probe_does_not_keep_others_waiting():
    provider = Scripted([DOWN, DOWN, DOWN, ANSWER], chunk_seconds=20)
    async with supervising(provider) as sup:
        runs = [await sup.launch(AGENT, "Go.") for _ in range(3)]
        assert [(await run.result()).output for run in runs] == [ANSWER] * 3


async def test_one_agents_own_model_does_not_bench_the_provider():
    primary = Scripted([ProviderError("unavailable", "no such model"), ANSWER])
    async with supervising(primary, Scripted(["From the fallback."])) as sup:
        await (await sup.launch(Agent("odd", provider="p0", options={"model": "typo"}), "Go.")).result()
        assert (await ask(sup)).result.output == ANSWER
