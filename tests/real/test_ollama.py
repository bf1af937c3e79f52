"""A real Ollama with a model that really loops, behind `supervisor serve` and as a provider."""

import json
import shutil
import subprocess
import sys

import ollama
import openai
import pytest
from google import genai

from supervisor import Policy
from supervisor._guard.markers import own_words
from supervisor._wire.types import Request
from supervisor.errors import ProviderError
from supervisor.messages import Message
from supervisor.providers import Ollama
from tests.clients.command import actions, supervisor_serve
from tests.providers.asking import ask
from tests.real.conftest import ROOT
from tests.real.test_recovery import reply
from tests.runtime.kit import on_screen, play

pytestmark = pytest.mark.server

# The model answers this with a list that has one name in it, for ever.
TASK = "Name every dog in the park."
QUESTION = "What is the capital of France?"


def serving(folder, server, **policy):
    """A retry's seed is fixed, but another processor may round differently, so no retry ends the run."""
    table = "".join(f"{key} = {value}\n" for key, value in {"halt_after": 50, **policy}.items())
    config = folder / "gateway.toml"
    config.write_text(f'[gateway]\nupstream = "{server.url}"\nkeep_alive_seconds = 0.01\n[policy]\n{table}')
    return supervisor_serve(folder, config)


def cured_reply(gateway):
    """Return the reply that stands, once it is seen that a loop was cut before it."""
    [events] = gateway.runs.values()
    [committed] = (event for event in events if event["type"] == "turn_committed")
    assert actions(events)[0] == "abort"
    assert committed["text"].strip()
    return committed["text"].strip()


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "stream"])
def test_the_package_gets_a_cured_reply(ollama_server, tmp_path, stream):
    with serving(tmp_path, ollama_server) as gateway, ollama.Client(gateway.url, trust_env=False) as client:
        answer = client.chat("smollm", [{"role": "user", "content": TASK}], stream=stream)
        lines = list(answer) if stream else [answer]
    assert own_words("".join(line.message.content for line in lines)).strip() == cured_reply(gateway)
    assert [line.done for line in lines] == [False] * (len(lines) - 1) + [True]


def test_the_package_gets_what_it_would_from_ollama(ollama_server, tmp_path):
    def today() -> str:
        """Give today's date."""

    def session(url):
        with ollama.Client(url, trust_env=False) as client:
            history, short = [{"role": "user", "content": "Which day is it?"}], {"num_predict": 4}
            history.append(called := client.chat("smollm", history, tools=[today]).message)
            history.append({"role": "tool", "tool_name": "today", "content": "Friday"})
            written = client.generate("smollm", QUESTION, options=short)
            return [
                [call.function.name for call in called.tool_calls],
                bool(client.chat("smollm", history, tools=[today], options=short).message.content),
                (written.response, written.context, written.done_reason, written.eval_count),
                sorted(model.model for model in client.list().models),
                client.show("smollm").capabilities,
                [model.digest for model in client.ps().models],
                client.generate("smollm").done_reason,
            ]

    with serving(tmp_path, ollama_server) as gateway:
        through = session(gateway.url)
    assert (through[0], through) == (["today"], session(ollama_server.url))
    assert [actions(events) for events in gateway.runs.values()] == [[], []]


def test_the_command_gets_a_cured_reply(ollama_server, tmp_path):
    with serving(tmp_path, ollama_server) as gateway:
        ran = ollama_server.run("run", "smollm", "--nowordwrap", TASK, url=gateway.url)
    assert (ran.returncode, own_words(ran.stdout).strip()) == (0, cured_reply(gateway))


def test_the_command_shows_a_halt_in_words(ollama_server, tmp_path):
    with serving(tmp_path, ollama_server, halt_after=1) as gateway:
        ran = ollama_server.run("run", "smollm", TASK, url=gateway.url)
    assert (ran.returncode, "Error: loop-supervisor halted this agent (loop): " in ran.stderr) == (1, True)


def test_the_command_runs_on_a_server_that_is_not_ollama(ollama_server, llama_server, tmp_path):
    config = tmp_path / "gateway.toml"
    provider = f'kind = "openai"\nbase_url = "{llama_server}/v1"\nmodel = "m"\n'
    config.write_text(f"[providers.small]\n{provider}options = {{ temperature = 0, max_tokens = 12 }}\n")
    with supervisor_serve(tmp_path, config) as gateway:
        commands = [("run", "small", QUESTION), ("list",), ("show", "small"), ("ps",), ("stop", "small")]
        ran = [ollama_server.run(*command, url=gateway.url) for command in commands]
    assert [each.returncode for each in ran] == [0] * len(commands)
    assert ("Paris" in ran[0].stdout, "small" in ran[1].stdout) == (True, True)


def test_an_openai_client_is_translated(ollama_server, tmp_path):
    with (
        supervisor_serve(tmp_path, "--upstream", ollama_server.url, "--upstream-kind", "ollama") as gateway,
        openai.OpenAI(base_url=f"{gateway.url}/v1", api_key="none", max_retries=0) as client,
    ):
        asked = {"model": "smollm", "max_tokens": 12, "reasoning_effort": "low"}
        said = client.chat.completions.create(messages=[{"role": "user", "content": QUESTION}], **asked)
        assert "smollm:latest" in [model.id for model in client.models.list()]
    assert "Paris" in said.choices[0].message.content


def test_a_gemini_client_has_its_function_called(ollama_server, tmp_path):
    calls = []

    def today() -> str:
        """Give today's date."""
        calls.append("today")
        return "Friday"

    with (
        supervisor_serve(tmp_path, "--upstream", ollama_server.url, "--upstream-kind", "ollama") as gateway,
        genai.Client(api_key="none", http_options={"base_url": gateway.url}) as client,
    ):
        chat = client.chats.create(model="smollm", config={"tools": [today], "max_output_tokens": 40})
        assert chat.send_message("Which day is it?").text
    assert calls == ["today"]


def test_the_ready_config_runs(ollama_server, tmp_path):
    shutil.copy(ROOT / "configs" / "calendar_tools.py", tmp_path)
    ready = (ROOT / "configs" / "ollama.toml").read_text()
    (config := tmp_path / "ollama.toml").write_text(
        ready.replace("http://127.0.0.1:11434", ollama_server.url)
    )
    command = [sys.executable, "-m", "supervisor", "run", config, "--json"]
    ran = subprocess.run(command, capture_output=True, text=True, timeout=300, check=True)
    events = [json.loads(line) for line in ran.stdout.splitlines()]
    assert [event["tool"] for event in events if event["type"] == "tool_finished"][:1] == ["today"]
    assert events[-1]["status"] == "completed"
    with ollama.Client(ollama_server.url, trust_env=False) as client:
        assert [model.context_length for model in client.ps().models] == [8192]


@pytest.fixture
async def provider(ollama_server):
    yield (made := Ollama("smollm", base_url=ollama_server.url, context_window=1024))
    await made.aclose()


@pytest.mark.anyio
async def test_a_history_that_does_not_fit_is_refused(provider):
    with pytest.raises(ProviderError) as caught:
        await ask(provider, " ".join(map(str, range(500))), Message("assistant", "I see."), QUESTION)
    assert caught.value.kind == "context_overflow"


@pytest.mark.anyio
async def test_the_model_goes_on_from_a_prefill(provider):
    request = Request((Message("user", QUESTION),), (), {"max_tokens": 16})
    prefill = await provider._prefill(request, "", "The capital of France is")
    said = await reply(provider, Request(request.messages, (), request.options, _prefill=prefill))
    assert said.startswith(" Paris")


@pytest.mark.anyio
async def test_an_agents_loop_keeps_its_beginning(provider):
    played = await play(provider, task=TASK, policy=Policy(halt_after=50))
    assert played.of("turn_aborted")[0].kept_chars > 0
    assert (played.result.status, played.result.output) == ("completed", on_screen(played.items))
