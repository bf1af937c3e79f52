"""Spans from the real SDK, for a library user's own provider."""

import anyio
import pytest
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes
from opentelemetry.trace import SpanKind, StatusCode

from supervisor import Agent, UsageError
from supervisor._telemetry import spans as module
from supervisor.otel import instrument
from supervisor.testing import Reply, Scripted, call
from tests.runtime.kit import ANSWER, LOOPING, supervising
from tests.telemetry.kit import VIRTUAL

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return VIRTUAL


def traced(sup, on_end=None, **settings):
    ended, processor = [], SpanProcessor()
    processor.on_end = on_end or ended.append
    provider = TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(processor)
    instrument(sup, tracer_provider=provider, **settings)
    return ended


def names(things):
    return [each.name for each in things]


async def look() -> str:
    raise OSError("private error")


async def ask(chat):
    async with chat.turn([{"role": "user", "content": "Well?"}]) as turn:
        async for _ in turn:
            pass


async def test_a_run_is_one_trace_in_the_genai_conventions():
    async def main(ctx):
        await (await ctx.launch(Agent("child", provider="p0", tools=[look]), "Go")).result()

    async with supervising(Scripted([LOOPING, call("look"), ANSWER])) as sup:
        ended = traced(sup)
        await (await sup.launch(Agent("boss", main=main))).result()
    assert names(ended) == ["chat", "execute_tool look", "chat", "invoke_agent child", "invoke_agent boss"]
    chat, tool, _, child, boss = ended
    assert [span.parent for span in ended] == [*[child.context] * 3, boss.context, None]
    assert names(chat.events) == [
        f"supervisor.{e}" for e in ("loop_detected", "tokens_quarantined", "turn_aborted")
    ]
    assert chat.events[0].attributes["supervisor.saved.method"].startswith("had the reply run on")
    assert (chat.kind, tool.status.status_code) == (SpanKind.CLIENT, StatusCode.ERROR)
    assert chat.attributes["gen_ai.usage.output_tokens"] > 0
    assert all(child.start_time <= s.start_time <= s.end_time <= child.end_time for s in ended[:3])
    used = {key for span in ended for key in span.attributes if key.startswith("gen_ai.")}
    assert used <= {value for value in vars(gen_ai_attributes).values() if isinstance(value, str)}


@pytest.mark.parametrize("content", [False, True])
async def test_content_is_opted_into(content):
    script = [Reply("private reply", calls=[call("look")]), RuntimeError("private fault")]
    async with supervising(Scripted(script)) as sup:
        ended = traced(sup, content=content)
        await (await sup.launch(Agent("a", provider="p0", tools=[look]), "private task")).result()
    text = "".join(span.to_json() for span in ended)
    assert ["private" in text, "private reply" in text, "private fault" in text] == [content] * 3
    assert ended[-1].attributes["error.type"] == "providers_unavailable"


async def test_a_halted_turn_is_exported_with_its_interventions():
    async with supervising(Scripted([LOOPING])) as sup:
        ended = traced(sup)
        await (await sup.launch(Agent("a", provider="p0"), "Go")).result()
        assert [(s.name, s.attributes["error.type"]) for s in ended] == [
            ("chat", "loop"),
            ("invoke_agent a", "loop"),
        ]
        assert ended[0].events[-1].name == "supervisor.turn_aborted"


async def test_an_intervention_does_not_wait_for_a_slow_retry(monkeypatch):
    monkeypatch.setattr("supervisor._turn.handover.SILENT_SECONDS", 60)
    async with supervising(Scripted([LOOPING, Reply("Hm", fail_at=0)]), Scripted([ANSWER])) as sup:
        ended = traced(sup)
        run = await sup.launch(Agent("a", provider="p0"), "Go")
        await anyio.sleep(20)
        run.escalate()
        await anyio.sleep(20)
        assert [(s.name, s.events[0].name) for s in ended] == [
            ("chat", "supervisor.loop_detected"),
            ("intervention", "supervisor.escalated"),
        ]


async def test_a_conversations_span_ends_at_its_answer_after_a_silence_or_to_make_room(monkeypatch):
    monkeypatch.setattr(module, "MAX_OPEN", 1)
    async with supervising(Scripted([ANSWER, call("look")])) as sup:
        ended = traced(sup)
        async with sup.conversation("a", provider="p0") as a:
            await ask(a)
            assert names(ended) == ["chat", "invoke_agent a"]
        async with sup.conversation("b", provider="p0"), sup.conversation("c", provider="p0") as c:
            await ask(c)
            assert names(ended[2:]) == ["invoke_agent b", "chat"]
            await anyio.sleep(601)
            assert names(ended[4:]) == ["invoke_agent c"]
    assert len(ended) == 5


async def test_a_long_run_is_split_into_traces(monkeypatch):
    monkeypatch.setattr(module, "MAX_CHILDREN", 2)
    async with supervising(Scripted([call("look"), ANSWER])) as sup:
        ended = traced(sup)
        await (await sup.launch(Agent("a", provider="p0", tools=[look]), "Go")).result()
    assert names(ended) == ["chat", "execute_tool look", "invoke_agent a", "chat", "invoke_agent a"]
    assert len({span.context.trace_id for span in ended}) == 2


async def test_a_broken_processor_ends_no_run():
    async with supervising(Scripted([ANSWER])) as sup:
        traced(sup, lambda span: 1 / 0)
        assert (await (await sup.launch(Agent("a", provider="p0"), "Go")).result()).output == ANSWER
        with pytest.raises(UsageError, match="already instrumented"):
            traced(sup)
