"""Metrics agree with the runs, and stay bounded."""

import anyio
import pytest
from prometheus_client.openmetrics.parser import text_string_to_metric_families

from supervisor import Agent, Policy, ProviderError, events
from supervisor._telemetry.labels import MAX_SERIES
from supervisor._telemetry.metrics import Metrics
from supervisor.providers import Price
from supervisor.testing import Reply, Scripted, call
from tests.runtime.kit import ANSWER, LOOPING, read, supervising
from tests.telemetry.kit import VIRTUAL

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return VIRTUAL


def families(metrics):
    body, kind = metrics.scrape("application/openmetrics-text; version=1.0.0")
    assert kind.startswith("application/openmetrics-text")
    return list(text_string_to_metric_families(body.decode()))


def series(metrics, name, **labels):
    samples = (sample for family in families(metrics) for sample in family.samples)
    return [s for s in samples if s.name == f"supervisor_{name}" and labels.items() <= s.labels.items()]


def total(metrics, name, **labels):
    return sum(sample.value for sample in series(metrics, name, **labels))


async def look() -> str:
    return "Nothing."


async def test_the_totals_are_the_runs_own_even_when_its_last_turn_never_commits():
    async with supervising(Scripted([call("look"), LOOPING], price=Price(1, 2))) as sup:
        metrics = Metrics(sup)
        run = await sup.launch(Agent("a", provider="p0", tools=[look]), "Go")
        detected, result = await read(run.subscribe("loop_detected")), await run.result()
    assert total(metrics, "runs_finished_total", agent="a", status="halted", reason="loop") == 1
    assert total(metrics, "tokens_total", direction="input") == result.usage.input_tokens
    assert total(metrics, "tokens_total", direction="output") == result.usage.output_tokens
    assert total(metrics, "cost_total", provider="p0") == pytest.approx(result.cost)
    assert total(metrics, "interventions_total", monitor="stream", enforced="true") == len(detected)
    estimates = [event.saved.tokens for event in detected if event.saved]
    assert total(metrics, "estimated_saved_tokens_total") == sum(estimates) > 0
    assert total(metrics, "tool_calls_total", tool="look", outcome="ok") == 1
    assert total(metrics, "turns_total") == total(metrics, "loopy_value_count") == 1
    saved = [family.documentation for family in families(metrics) if "saved" in family.name]
    assert ["upper bound, estimated as if" in text for text in saved] == [True, True]


async def test_gauges_show_how_things_stand():
    async with supervising(Scripted([ProviderError("quota", "no credit")]), Scripted([ANSWER])) as sup:
        metrics = Metrics(sup)
        await sup.launch(Agent("a", provider="p0", interactive=True), "Go")
        await anyio.sleep(1)
        assert total(metrics, "provider_failures_total", provider="p0", kind="quota") == 1
        assert total(metrics, "provider_breaker", provider="p0", state="open") == 1
        assert total(metrics, "runs") == total(metrics, "runs", status="waiting") == 1
        await anyio.sleep(60)
        assert total(metrics, "provider_breaker", provider="p0", state="half_open") == 1


async def test_what_is_only_observed_saves_nothing():
    async with supervising(Scripted([Reply(LOOPING.forever * 100)]), policy=Policy(observe_only=True)) as sup:
        metrics = Metrics(sup)
        await (await sup.launch(Agent("a", provider="p0"), "Go")).result()
    assert total(metrics, "interventions_total", enforced="false") == 1
    assert total(metrics, "estimated_saved_tokens_total") == 0


async def test_any_names_give_a_bounded_number_of_series_and_lose_no_count():
    async with supervising() as sup:
        metrics = Metrics(sup, ["configured"])
        names = ['a"\\\n', "x" * 10_000, *map(str, range(3000)), "configured"]
        for at, name in enumerate(names):
            shared = {"run": f"run-{at}", "seq": 1, "time": 0}
            tool = {"call_id": "c", "is_error": False, "seconds": 0}
            sup._runtime.events.publish(events.RunStarted(**shared, agent=name, provider="p", preset="agent"))
            sup._runtime.events.publish(events.ToolFinished(**shared, **tool, agent="gateway", tool=name))
            found = {"intervention": name, "turn": 0, "evidence": "", "note": "", "kind": f"k{at % 97}"}
            sup._runtime.events.publish(
                events.Steered(**shared, **found, agent="gateway", monitor=f"m{at % 23}")
            )
    for name, most in [("runs_started", 53), ("tool_calls", 101), ("interventions", MAX_SERIES + 1)]:
        found = series(metrics, f"{name}_total")
        assert (len(found), sum(sample.value for sample in found)) == (most, len(names))
    assert total(metrics, "runs_started_total", agent="configured") == 1
    assert b"run-" not in metrics.scrape("")[0]
