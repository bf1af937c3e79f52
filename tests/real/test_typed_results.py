"""A typed result from a real model, which is far too small to write one unless its server holds it to it."""

from dataclasses import dataclass
from typing import Annotated, Literal

import msgspec
import pytest

from supervisor.providers import Ollama, OpenAI
from tests.runtime.kit import play

pytestmark = [pytest.mark.anyio, pytest.mark.server]

TASK = "What is the capital of France?"
OPTIONS = {"temperature": 0, "max_tokens": 60, "seed": 1}


@dataclass
class Capital:
    city: Annotated[str, msgspec.Meta(max_length=20)]
    continent: Literal["Europe", "Asia"]


async def atlas() -> str:
    """Look up the capital."""
    return "Paris"


def rejections(played):
    assert (played.result.status, type(played.result.output)) == ("completed", Capital), played.result
    assert played.result.output.continent in ("Europe", "Asia")
    assert not played.of("provider_failed")
    return len(played.of("completion_rejected"))


async def test_llama_server_gives_the_type_at_the_first_try(llama_server):
    provider = OpenAI("smollm", base_url=llama_server, options=OPTIONS)
    assert rejections(await play(provider, task=TASK, output_type=Capital)) == 0


async def test_llama_server_gives_the_type_to_an_agent_with_a_tool(llama_server):
    provider = OpenAI("smollm", base_url=llama_server, options=OPTIONS)
    assert rejections(await play(provider, task=TASK, output_type=Capital, tools=[atlas])) <= 1


async def test_ollama_gives_the_type_at_the_first_try(ollama_server):
    provider = Ollama("smollm", base_url=ollama_server.url, options=OPTIONS)
    assert rejections(await play(provider, task=TASK, output_type=Capital)) == 0


async def test_ollama_gives_the_type_to_an_agent_with_a_tool(ollama_server):
    provider = Ollama("smollm", base_url=ollama_server.url, options=OPTIONS)
    played = await play(provider, task=TASK, output_type=Capital, tools=[atlas])
    assert rejections(played) <= 1


async def test_ollama_calls_a_tool_and_then_gives_the_type(ollama_server):
    """The test's template teaches the model a call only if there is no system prompt, as under `main`."""
    provider = Ollama("smollm", base_url=ollama_server.url, options=OPTIONS)
    played = await play(
        provider, task=TASK, output_type=Capital, tools=[atlas], main=lambda ctx: ctx.answer()
    )
    assert (rejections(played), played.of("tool_finished")[0].tool) == (1, "atlas")
