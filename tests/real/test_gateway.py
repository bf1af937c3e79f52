"""The official SDKs, through `supervisor serve`, to a model that really loops."""

import anthropic
import openai
import pytest

from tests.clients.command import supervisor_serve

pytestmark = pytest.mark.server

TASK = "Write a dialogue between two people arguing about a lost dog."
MARKER = "[A loop was cut short. upstream"
# Greedy decoding makes this model loop on the task. The retry samples, so its words and length vary.
GREEDY = {"temperature": 0}


def chat(url, history, limit, stream):
    asked = {"model": "smollm", "messages": history, "max_tokens": limit, "extra_body": GREEDY}
    with openai.OpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0) as client:
        if not stream:
            return client.chat.completions.create(**asked).choices[0].message.content
        # The SDK's helper raises on a reply that reaches its limit.
        chunks = list(client.chat.completions.create(**asked, stream=True))
        assert (len({chunk.id for chunk in chunks}), bool(chunks[-1].choices[0].finish_reason)) == (1, True)
        return "".join(chunk.choices[0].delta.content or "" for chunk in chunks)


def responses(url, history, limit, stream):
    items = [{"type": "message", **message} for message in history]  # llama.cpp needs the type.
    asked = {"model": "smollm", "input": items, "max_output_tokens": limit, "extra_body": GREEDY}
    with openai.OpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0) as client:
        if not stream:
            return client.responses.create(**asked).output_text
        with client.responses.stream(**asked) as events:
            shown = "".join(event.delta for event in events if event.type == "response.output_text.delta")
            assert events.get_final_response().output_text == shown
            return shown


def messages(url, history, limit, stream):
    asked = {"model": "smollm", "messages": history, "max_tokens": limit, "extra_body": GREEDY}
    with anthropic.Anthropic(base_url=url, api_key="none", max_retries=0) as client:
        if not stream:
            return "".join(block.text for block in client.messages.create(**asked).content)
        with client.messages.stream(**asked) as events:
            return events.get_final_text()


NATIVE = [(ask, stream, None) for ask in (chat, responses, messages) for stream in (False, True)]


@pytest.mark.parametrize(("ask", "stream", "kind"), [*NATIVE, (messages, True, "responses")])
def test_a_real_loop_is_cut_and_recovered(llama_server, tmp_path, ask, stream, kind):
    translating = ("--upstream-kind", kind) if kind else ()
    with supervisor_serve(tmp_path, "--upstream", f"{llama_server}/v1", *translating) as gateway:
        history = [{"role": "user", "content": TASK}]
        shown = ask(gateway.url, history, 400, stream)
        history.append({"role": "assistant", "content": shown})
        history.append({"role": "user", "content": "In one word, what is the capital of France?"})
        later = ask(gateway.url, history, 8, stream)

    [events] = gateway.runs.values()
    first, second = (event for event in events if event["type"] == "turn_committed")
    cuts = [event for event in events if event["type"] == "loop_detected" and event["seq"] < first["seq"]]
    assert (cuts[0]["monitor"], cuts[0]["action"]) == ("stream", "abort")
    assert first["text"].strip()
    assert second["text"] == later
    if stream:
        assert (MARKER in shown, shown.endswith(f"]\n\n{first['text']}")) == (True, True)
    else:
        assert shown == first["text"]
