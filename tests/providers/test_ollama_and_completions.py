"""What the providers of kind `ollama` and `completions` send, and how their runs recover."""

import pytest

from supervisor.errors import ProviderError
from supervisor.messages import Image, Message, Text, ToolSchema
from tests.providers.asking import ask
from tests.runtime.kit import ANSWER, LOOP, on_screen, play
from tests.servers import Raw, Reply, serve

pytestmark = pytest.mark.anyio
READ = ToolSchema("read", "Read a file.", {"type": "object"})


async def test_ollamas_options_are_put_in_their_places_by_either_name():
    schema = {"type": "json_schema", "json_schema": {"name": "n", "schema": {"type": "object"}}}
    flat = {"max_tokens": 9, "stop": "END", "keep_alive": "1h", "reasoning_effort": "none", "min_p": 0.1}
    async with serve(ANSWER) as server:
        provider = server.provider("ollama", context_window=4096)
        await ask(provider, **flat, response_format=schema, options={"num_gpu": 1}, shift=None)
        await ask(provider, tools=[READ], num_ctx=512, tool_choice="none")
    first, second = (request.body for request in server.requests)
    assert first == {
        "model": "test-model",
        "messages": [{"role": "user", "content": "Hi"}],
        "stream": True,
        "truncate": False,
        "keep_alive": "1h",
        "think": False,
        "format": {"type": "object"},
        "options": {"num_gpu": 1, "num_predict": 9, "stop": ["END"], "min_p": 0.1, "num_ctx": 4096},
    }
    assert (second["options"], second["shift"], "tools" in second) == ({"num_ctx": 512}, False, False)


async def test_ollama_gets_images_inline_only():
    async with serve(ANSWER) as server:
        provider = server.provider("ollama")
        await ask(provider, Message("user", (Text("Look."), Image("data:image/png;base64,AAAA"))))
        with pytest.raises(ProviderError, match="Ollama fetches no images"):
            await ask(provider, Message("user", (Image("https://example.invalid/a.png"),)))
    assert [request.body["messages"] for request in server.requests] == [
        [{"role": "user", "content": "Look.", "images": ["AAAA"]}]
    ]


async def test_an_agents_retry_at_ollama_keeps_its_other_options():
    async with serve(Reply(loop=LOOP), Raw(404), ANSWER) as server:
        provider = server.provider("ollama", options={"options": {"min_p": 0.1}}, context_window=2048)
        played = await play(provider, options={"temperature": 0, "max_tokens": 500})
    kept = {"min_p": 0.1, "num_predict": 500, "num_ctx": 2048}
    assert (played.result.output, played.actions) == (ANSWER, ["abort"])
    assert server.requests[-1].body["options"] == kept | provider.retry_options


async def test_a_completions_prompt_is_the_lone_message_or_a_transcript():
    async with serve(ANSWER) as server:
        provider = server.provider("completions")
        await ask(provider, "def f():\n    ", max_tokens=5, suffix="\n")
        await ask(provider, Message("system", "Be brief."), "Hi", Message("assistant", " Hello."), "Bye")
        with pytest.raises(ProviderError, match="a completion takes no tools or images"):
            await ask(provider, tools=[READ])
    lone, talk = (request.body for request in server.requests)
    assert (lone["prompt"], lone["suffix"], lone["max_tokens"], "stop" in lone) == (
        "def f():\n    ",
        "\n",
        5,
        False,
    )
    assert talk["prompt"] == "Be brief.\n\nUser: Hi\n\nAssistant: Hello.\n\nUser: Bye\n\nAssistant:"
    assert (talk["stop"], talk["max_tokens"]) == (["\nUser:"], 1024)


async def test_an_agents_completion_ends_before_its_loop():
    async with serve(Reply("She was under the porch. ", loop=LOOP)) as server:
        played = await play(server.provider("completions"))
    assert (played.result.status, played.result.output.strip()) == (
        "completed",
        f"She was under the porch. {LOOP}".strip(),
    )
    assert (on_screen(played.items), played.markers) == (played.result.output, [])
    assert (len(server.requests), played.actions) == (1, ["abort"])
