import anyio
import pytest

from supervisor import Agent, Supervisor
from supervisor.errors import ProviderError
from supervisor.messages import Image, Message, Text, ToolCall, ToolSchema
from supervisor.providers import Anthropic, OpenAI, Responses
from tests.providers.asking import ask, request

pytestmark = [pytest.mark.anyio, pytest.mark.server]
QUESTION = "What is the capital of France?"


@pytest.fixture(params=[OpenAI, Anthropic, Responses])
async def provider(request, llama_server):
    options = {"temperature": 0, "max_tokens": 600, "seed": 1}
    provider = request.param("smollm", base_url=llama_server, options=options)
    yield provider
    await provider.aclose()


async def test_it_answers_and_counts_tokens(provider):
    done = await ask(provider, QUESTION, temperature=0)
    assert "Paris" in done.message.text
    assert done.finish == "stop"
    short = await ask(provider, QUESTION, temperature=0, max_tokens=3)
    assert short.usage.output_tokens == 3
    if not isinstance(provider, Responses):  # There, llama.cpp calls every reply completed.
        assert short.finish == "length"
    assert short.usage.input_tokens == done.usage.input_tokens > short.usage.cached_tokens > 0


async def test_a_foreign_tool_history_is_accepted(provider):
    call = Message("assistant", (ToolCall("functions.look:0" * 4, "look", '{"broken'),), origin="elsewhere")
    result = Message("tool", (Text("Paris"), Text("A note.")), call.tool_calls[0].id)
    tools = [ToolSchema("look", "Looks it up.", {"type": "object", "properties": {}})]
    for offered in (tools, []):
        done = await ask(provider, QUESTION, call, result, tools=offered, temperature=0, max_tokens=4)
        assert done.usage.output_tokens > 0


@pytest.mark.parametrize(
    ("content", "kind"),
    [("word " * 3000, "context_overflow"), ((Image("data:image/png;base64,AAAA"),), "bad_request")],
    ids=["too long", "image"],
)
async def test_a_request_it_cannot_serve_is_classified(provider, content, kind):
    with pytest.raises(ProviderError) as caught:
        await ask(provider, Message("user", content))
    assert caught.value.kind == kind


async def test_it_answers_again_after_a_stream_is_left(provider):
    async with provider.stream(request("Tell a long story.", temperature=0)) as chunks:
        await anext(chunks)
    assert "Paris" in (await ask(provider, QUESTION, temperature=0)).message.text


async def test_a_supervised_run_completes(provider):
    with anyio.fail_after(120):
        async with Supervisor() as sup:
            sup.register_provider("llama", provider)
            result = await (await sup.launch(Agent("asker", provider="llama"), QUESTION)).result()
    assert (result.status, result.usage.estimated) == ("completed", False)
    assert "Paris" in result.output
