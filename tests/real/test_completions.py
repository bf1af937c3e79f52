"""The rest of a text, from real servers whose model really loops."""

import ollama
import openai
import pytest

from supervisor.providers import Completions
from tests.clients.command import actions, supervisor_serve
from tests.runtime.kit import play

# The openai package marks this whole API as deprecated.
pytestmark = [pytest.mark.server, pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")]

# The model goes on with one line of speech, for ever.
PROMPT = "The dog was lost.\nShe said"


def check(gateway, texts):
    """Each request was cut once, and its text ends with the first copy of the line that looped."""
    assert [actions(events) for events in gateway.runs.values()] == [["abort"]] * len(texts)
    for text in texts:
        last = text.strip().splitlines()[-1]
        assert (text.count(last), "[" in text) == (1, False)


def test_llama_servers_completion_ends_before_its_loop(uncached_llama_server, tmp_path):
    asked = {"model": "smollm", "prompt": PROMPT, "temperature": 0, "max_tokens": 400}
    with (
        supervisor_serve(tmp_path, "--upstream", uncached_llama_server) as gateway,
        openai.OpenAI(base_url=f"{gateway.url}/v1", api_key="none", max_retries=0) as client,
    ):
        [whole] = client.completions.create(**asked).choices
        streamed = "".join(chunk.choices[0].text for chunk in client.completions.create(**asked, stream=True))
    check(gateway, [whole.text, streamed])
    assert (whole.finish_reason, whole.text.strip()) == ("length", streamed.strip())


@pytest.mark.anyio
async def test_an_agents_completion_ends_before_its_loop(uncached_llama_server):
    provider = Completions("smollm", base_url=uncached_llama_server, options={"temperature": 0})
    played = await play(provider, task=PROMPT)
    await provider.aclose()
    assert (played.result.status, played.actions) == ("completed", ["abort"])
    assert played.result.output.count(played.result.output.strip().splitlines()[-1]) == 1


@pytest.mark.parametrize("fields", [{"prompt": PROMPT, "logprobs": 2}, {"prompt": [504, 2767, 436]}], ids=str)
def test_a_short_completion_is_what_llama_server_gives(uncached_llama_server, tmp_path, fields):
    def complete(url):
        with openai.OpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0) as client:
            answer = client.completions.create(model="smollm", temperature=0, max_tokens=6, **fields)
        return answer.model_dump(include={"choices", "usage", "object", "model"})

    with supervisor_serve(tmp_path, "--upstream", uncached_llama_server) as gateway:
        assert complete(gateway.url) == complete(uncached_llama_server)
    assert len(gateway.runs) == 1


def test_ollamas_raw_completion_ends_before_its_loop(ollama_server, tmp_path):
    with (
        supervisor_serve(tmp_path, "--upstream", ollama_server.url) as gateway,
        ollama.Client(gateway.url, trust_env=False) as client,
    ):
        whole = client.generate("smollm", PROMPT, raw=True).response
        streamed = "".join(line.response for line in client.generate("smollm", PROMPT, raw=True, stream=True))
    check(gateway, [whole, streamed])


def test_a_completion_from_ollama_has_the_providers_window(ollama_server, tmp_path):
    provider = f'kind = "ollama"\nbase_url = "{ollama_server.url}"\nmodel = "smollm"\ncontext_window = 512\n'
    (config := tmp_path / "gateway.toml").write_text(f"[providers.small]\n{provider}")
    with (
        supervisor_serve(tmp_path, config) as gateway,
        openai.OpenAI(base_url=f"{gateway.url}/v1", api_key="none", max_retries=0) as client,
    ):
        [choice] = client.completions.create(model="small", prompt="1, 2, 3, 4,", max_tokens=2).choices
        with pytest.raises(openai.BadRequestError, match="context length"):
            client.completions.create(model="small", prompt=" ".join(map(str, range(300))), max_tokens=2)
    assert choice.text == " 5"
