import os
import subprocess
import sys
import threading

import anyio
import pytest

from supervisor.errors import ProviderError
from supervisor.messages import Message, ToolCall, ToolSchema
from tests.providers.asking import ask, request
from tests.real.runtimes import RUNTIMES, local_on

pytestmark = [pytest.mark.anyio, pytest.mark.model]
QUESTION = "What is the capital of France?"


@pytest.fixture(scope="module", params=RUNTIMES)
def local(request):
    return local_on(request.param)


async def text(local, prompt, **options):
    return (await ask(local, prompt, **{"max_tokens": 12, **options})).message.text


async def test_it_answers_and_counts_tokens(local):
    done = await ask(local, QUESTION, max_tokens=40)
    assert (done.message.text, done.finish) == ("The capital of France is Paris.", "stop")
    short = await ask(local, QUESTION, max_tokens=3)
    assert (short.message.text, short.finish, short.usage.output_tokens) == ("The capital of", "length", 3)
    assert await text(local, QUESTION, stop="of Fr") == "The capital "


async def test_a_reply_ends_in_time_though_transformers_stops_a_step_late(monkeypatch):
    """It does so on Apple's GPUs, where it reads the stopping criteria without waiting for the device."""
    from transformers import StoppingCriteriaList

    on_time, verdicts = StoppingCriteriaList.__call__, []

    def late(criteria, *arguments, **settings):
        verdicts.append(on_time(criteria, *arguments, **settings))
        return verdicts[-2:][0]

    monkeypatch.setattr(StoppingCriteriaList, "__call__", late)
    done = await ask(local_on("PyTorch"), QUESTION, max_tokens=12)
    assert (done.message.text, done.finish) == ("The capital of France is Paris.", "stop")
    assert (done.usage.output_tokens, len(verdicts)) == (8, 9)


async def test_a_seed_fixes_the_sample(local):
    first, again, other = [await text(local, "Tell a story.", temperature=1.5, seed=s) for s in (1, 1, 2)]
    assert first == again != other


@pytest.mark.parametrize("narrow", [{"top_k": 1}, {"top_p": 0.001}])
async def test_a_narrow_sample_is_greedy(local, narrow):
    assert await text(local, QUESTION, temperature=2, **narrow) == "The capital of France is Paris."


async def test_openai_penalties_ignore_the_prompt_and_the_others_do_not(local):
    plain = await text(local, QUESTION)
    assert await text(local, QUESTION, frequency_penalty=2, presence_penalty=2) == plain
    assert "capital of France" not in await text(local, QUESTION, no_repeat_ngram_size=2)
    assert await text(local, QUESTION, repetition_penalty=5) != plain


@pytest.mark.parametrize("penalty", ["frequency_penalty", "presence_penalty"])
async def test_a_penalty_changes_a_reply_that_repeats_words(local, penalty):
    plain, penalised = [await text(local, "Describe the sea.", max_tokens=40, **{penalty: p}) for p in (0, 2)]
    assert len(set(penalised.split())) / len(penalised.split()) > len(set(plain.split())) / len(plain.split())


async def test_characters_that_span_tokens_arrive_whole(local):
    shots = ["Say: 你好世界", Message("assistant", "你好世界")] * 2
    assert (await ask(local, *shots, shots[0], max_tokens=20)).message.text == "你好世界"


async def test_it_calls_a_tool_though_its_template_has_none(local):
    tools = [ToolSchema("weather", "Gives the weather.", {"properties": {"city": {"type": "string"}}})]
    history = []
    for city in ("Oslo", "Lima"):
        call = ToolCall(city, "weather", f'{{"city": "{city}"}}')
        history += [f"Weather in {city}?", Message("assistant", (call,)), Message("tool", "Rain", city)]
        history.append(Message("assistant", "It rains."))
    done = await ask(local, *history, "Weather in Rome?", tools=tools, max_tokens=40)
    assert [(c.name, c.arguments) for c in done.message.tool_calls] == [("weather", '{"city":"Rome"}')]


async def test_leaving_a_stream_ends_its_thread_and_frees_the_model(local):
    with anyio.CancelScope() as scope:
        async with local.stream(
            request("Write a dialogue between two people arguing about a lost dog.")
        ) as chunks:
            await anext(chunks)
            workers = [thread for thread in threading.enumerate() if thread.name == "supervisor-local"]
            scope.cancel()
    with anyio.fail_after(60):
        assert "Paris" in await text(local, QUESTION)
    assert workers
    assert not any(worker.is_alive() for worker in workers)


@pytest.mark.parametrize(
    ("prompt", "options", "kind"),
    [("word " * 9000, {}, "context_overflow"), ("Hi", {"min_p": 0.1}, "bad_request")],
    ids=["too long", "unknown option"],
)
async def test_a_request_it_cannot_serve_is_classified(local, prompt, options, kind):
    with pytest.raises(ProviderError) as caught:
        await ask(local, prompt, **options)
    assert caught.value.kind == kind


@pytest.mark.parametrize("runtime", RUNTIMES)
async def test_a_folder_with_no_model_is_unavailable(runtime, tmp_path):
    with pytest.raises(ProviderError, match="cannot load") as caught:
        await local_on(runtime, tmp_path).prepare()
    assert caught.value.kind == "unavailable"


@pytest.mark.parametrize(
    "body",
    [
        "with anyio.move_on_after(1): await local.prepare()",
        "async with local.stream(Request((Message('user', 'Tell a story.'),))) as s: await anext(s)",
        "async with local.stream(Request((Message('user', 'word ' * 4000),))): await anyio.sleep(0.5)",
    ],
    ids=["loading", "generating", "reading the prompt"],
)
@pytest.mark.parametrize("hidden", [{}, {"torch": None}], ids=RUNTIMES)
def test_the_process_exits_cleanly_and_silently_in_mid_work(hidden, body):
    code = f"""
import sys
sys.modules.update({hidden})
import anyio
from supervisor.messages import Message
from supervisor.providers import Local, Request
async def main():
    local = Local()
    {body}
anyio.run(main)
"""
    env = os.environ | {"HF_HUB_DISABLE_PROGRESS_BARS": "1"}
    done = subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
