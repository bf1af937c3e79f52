"""Replies with no text and no function call, which are clean all the same."""

import pytest

from tests.gateway.kit import ANSWER, User, asking, fetch, gateway
from tests.servers import APIS, Raw, Reply, serve
from tests.servers.replies import data_line, named_event

pytestmark = pytest.mark.anyio


def chat(finish, *deltas):
    choices = [*({"delta": delta} for delta in deltas), {"delta": {}, "finish_reason": finish}]
    chunks = (data_line({"id": "c", "choices": [{"index": 0, **choice}]}) for choice in choices)
    return Raw(200, b"".join(chunks) + b"data: [DONE]\n\n")


def message(stop, *blocks):
    events = [named_event("message_start", message={"id": "m", "role": "assistant", "content": []})]
    for index, block in enumerate(blocks):
        events.append(named_event("content_block_start", index=index, content_block=block))
        events.append(named_event("content_block_stop", index=index))
    events += named_event("message_delta", delta={"stop_reason": stop}), named_event("message_stop")
    return Raw(200, b"".join(events))


def response(item):
    whole = {"id": "resp_1", "status": "completed", "output": [item]}
    events = (
        named_event("response.created", sequence_number=0, response=whole | {"output": []}),
        named_event("response.output_item.done", sequence_number=1, output_index=0, item=item),
        named_event("response.completed", sequence_number=2, response=whole),
    )
    return Raw(200, b"".join(events))


def custom(call_id):
    opening = {"index": 0, "id": call_id, "type": "custom", "custom": {"name": "sh", "input": "l"}}
    rest = {"index": 0, "custom": {"input": "s"}}
    return chat("tool_calls", {"tool_calls": [opening]}, {"tool_calls": [rest]})


SEARCH = {"type": "server_tool_use", "id": "s1", "name": "web_search", "input": {"query": "dog"}}
PREFILL = [{"role": "user", "content": "Yes or no?"}, {"role": "assistant", "content": "Yes"}]
CASES = {
    "custom call": ("openai", custom("c1"), {}),
    "chat image": ("openai", chat("stop", {"images": [{"image_url": {"url": "data:,"}}]}), {}),
    "stop": ("openai", chat("stop", {"content": ""}), {"stop": ["\n"]}),
    "prefill": ("openai", chat("stop", {"content": ""}), {"messages": PREFILL}),
    "stop sequence": ("anthropic", message("stop_sequence"), {"stop_sequences": ["Observation:"]}),
    "paused": ("anthropic", message("pause_turn", SEARCH), {}),
    "searched": ("anthropic", message("end_turn", SEARCH), {}),
    "window full": ("anthropic", message("model_context_window_exceeded"), {}),
    "image": ("responses", response({"id": "ig_1", "type": "image_generation_call", "result": "AA"}), {}),
    "approval": ("responses", response({"id": "mcpr_1", "type": "mcp_approval_request"}), {}),
}


@pytest.mark.parametrize("case", CASES)
async def test_it_reaches_the_client_as_it_was_sent(journal, case):
    api, reply, fields = CASES[case]
    async with serve(reply) as server, gateway(journal, server.provider(api)) as running:
        server.checking = False
        streamed = await fetch(running, api, asking(api, stream=True, **fields))
        whole = await fetch(running, api, asking(api, **fields))
    assert (streamed.raw, whole.status) == (reply.body, 200)
    assert (len(server.requests), running.actions) == (2, [])


@pytest.mark.parametrize("api", APIS)
async def test_a_reply_that_only_thinks_is_asked_for_again(journal, api):
    async with serve(Reply("", "Hm."), ANSWER) as server, gateway(journal, server.provider(api)) as running:
        assert (await User(api).say("Where is the dog?").ask(running)).text == ANSWER


async def test_a_custom_call_keeps_its_form_and_is_watched(journal):
    body = asking("openai")
    async with (
        serve(custom("c1"), custom("c2"), custom("c3"), ANSWER) as server,
        gateway(journal, server.provider("openai")) as running,
    ):
        server.checking = False
        for call_id in ("c1", "c2"):
            reply = (await fetch(running, "openai", body)).json["choices"][0]["message"]
            call = {"id": call_id, "type": "custom", "custom": {"name": "sh", "input": "ls"}}
            assert reply["tool_calls"] == [call]
            body["messages"] += reply, {"role": "tool", "tool_call_id": call_id, "content": "Not found."}
        assert ANSWER.encode() in (await fetch(running, "openai", body)).raw
    assert (running.actions, len(running.of("run_started"))) == (["block"], 1)
