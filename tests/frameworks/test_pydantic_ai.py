"""The capability, among Pydantic AI's other features."""

import asyncio

import pytest
from pydantic import BaseModel
from pydantic_ai import Agent, BinaryContent, DeferredToolRequests, ImageUrl, Tool, capture_run_messages
from pydantic_ai import messages as ai
from pydantic_ai.capabilities import ProcessHistory
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.providers.openai import OpenAIProvider

from supervisor import Halted, Policy
from supervisor.testing import Reply, call
from tests import servers
from tests.conformance.test_cases import HALTED, PLACES, STORY, news
from tests.frameworks.kit import LABELS, MARK, QUESTION, STUCK
from tests.frameworks.pydantic_ai_host import Capability, scripted_model
from tests.runtime.kit import ANSWER

pytestmark = pytest.mark.anyio


class Label(BaseModel):
    reason: str


@pytest.mark.parametrize("model_class", [OpenAIChatModel, OpenAIResponsesModel])
async def test_a_real_model_class_is_cured_over_a_socket(model_class):
    async def read(ctx, events):
        rejected.extend([event async for event in events if isinstance(event, ai.ModelResponseRejectedEvent)])

    stuck, rejected = servers.Reply(calls=[servers.Call("look", {"at": "porch"})]), []
    async with servers.serve(STORY, stuck, stuck, stuck, STORY, ANSWER) as server:
        model = model_class("m", provider=OpenAIProvider(f"{server.url}/v1", "none"))
        host = Capability([], lambda at: {"error": "There is no such place."}, temperature=0)
        async with host.new_agent(model=model) as agent:
            result = await agent.run(QUESTION, event_stream_handler=read)
    assert (result.output, len(host.ran), len(rejected)) == (ANSWER, 2, 2)
    assert [request.raw.count(MARK.encode()) for request in server.requests] == [0, 1, 1, 1, 2, 3]
    assert [request.body["temperature"] for request in server.requests] == [0, 0.7, 0, 0, 0, 0.7]
    assert result.all_messages()[0].parts[0].content == QUESTION


async def test_notes_keep_signed_thinking_valid():
    """The server refuses a thinking block whose history has changed, as Anthropic's does."""

    async def read(ctx, events):
        async for _ in events:
            pass

    steps = [servers.Reply(reasoning=f"The {at}?", calls=[servers.Call("look", {"at": at})]) for at in PLACES]
    async with servers.serve(STORY, steps[0], STORY, *steps[1:3], ANSWER) as server:
        model = AnthropicModel("m", provider=AnthropicProvider(base_url=server.url, api_key="none"))
        settings = {"anthropic_thinking": {"type": "enabled", "budget_tokens": 1024}}
        async with Capability([], news).new_agent(model=model) as agent:
            await agent.run(QUESTION, event_stream_handler=read, model_settings=settings)
    last = server.requests[-1].raw
    assert (last.count(MARK.encode()), last.count(b"signature-")) == (2, 3)


async def test_notes_come_back_from_a_stored_history_in_a_new_process():
    host = Capability([STORY, ANSWER, "You are welcome."])
    stored = (await host.agent.run(QUESTION)).all_messages_json()
    host.restart()
    await host.agent.run("Thank you.", message_history=ai.ModelMessagesTypeAdapter.validate_json(stored))
    assert host.script.notes == [[], ["user"], ["user"]]
    assert host.script.requests[1][0] == host.script.requests[2][0]


async def test_a_person_reopens_a_halted_conversation():
    host = Capability([*[STUCK] * 6, call("look", at="barn"), ANSWER])
    with capture_run_messages() as history, pytest.raises(Halted):
        await host.agent.run(QUESTION, conversation_id="c")
    assert (await host.agent.run("Try the barn.", message_history=history)).output == ANSWER
    assert {(event.run, event.agent) for event in host.events} == {("c", "finder")}


async def test_nobody_is_asked_to_approve_a_blocked_call():
    async def approve(result):
        approved = result.output.build_results(approve_all=True)
        return await agent.run(message_history=result.all_messages(), deferred_tool_results=approved)

    host = Capability([STUCK])
    tools = [Tool(host.tool, requires_approval=True)]
    agent = host.new_agent(tools=tools, output_type=[str, DeferredToolRequests])
    second = await approve(await agent.run(QUESTION))
    with pytest.raises(Halted):
        await approve(second)
    assert (len(host.ran), host.verdicts) == (2, HALTED)


async def test_the_same_structured_answer_may_be_right_each_time():
    host = Capability([call("final_result", reason=ANSWER)], policy=Policy(preset="chat"))
    agent, history = host.new_agent(output_type=Label), []
    for prompt in LABELS:
        result = await agent.run(prompt, message_history=history)
        history = result.all_messages()
    assert result.output == Label(reason=ANSWER)
    assert set(host.verdicts) <= {("stalling", "steer")}


async def test_a_loop_is_halted_though_the_history_is_trimmed():
    host = Capability([STUCK])
    with pytest.raises(Halted):
        await host.new_agent(capabilities=[ProcessHistory(lambda h: [h[0], *h[1:][-2:]])]).run(QUESTION)
    assert host.verdicts == HALTED


@pytest.mark.parametrize("at_once", [False, True])
async def test_sub_agents_are_kept_apart_though_they_share_a_conversation_id(at_once):
    host = Capability([lambda seen: news(seen[0].text) if len(seen) > 1 else STUCK])
    runs = [host.agent.run(f"Search the {at}.", conversation_id="parent") for at in PLACES]
    _ = await asyncio.gather(*runs) if at_once else [await run for run in runs]
    assert (len(host.ran), host.events) == (8, [])


async def test_run_stream_blocks_calls_and_cannot_ask_again():
    host = Capability([*[STUCK] * 3, ANSWER])
    async with host.agent.run_stream(QUESTION) as result:
        assert (await result.get_output(), len(host.ran)) == (ANSWER, 2)

    host = Capability([STORY])
    with pytest.raises(Halted, match="cannot be asked for again"):
        async with host.agent.run_stream(QUESTION) as result:
            await result.get_output()


async def test_a_stream_that_its_reader_leaves_is_not_judged():
    host = Capability([STORY])
    async with host.agent.run_stream(QUESTION) as result:
        await result.cancel()
    assert host.events == []


@pytest.mark.parametrize("changes", [False, True])
async def test_results_that_are_files_are_compared_and_keep_their_files_beside_a_note(changes):
    def look(at):
        return ["A photo.", BinaryContent(bytes([len(host.ran) * changes]) * 999, media_type="image/jpeg")]

    host = Capability([STUCK, STORY, *[STUCK] * 3, ANSWER], look)
    files = []

    async def watch(messages, info):
        files.append(len(messages[2].parts[0].files) if len(messages) > 2 else 0)
        return await answer(messages, info)

    model = scripted_model(host.script)
    answer, model.function = model.function, watch
    await host.new_agent(model=model).run([QUESTION, ImageUrl("https://example.com/a.png"), ai.CachePoint()])
    assert (len(host.ran), files, host.script.notes[2]) == (4 if changes else 2, [0, *[1] * 5], ["tool"])


async def test_a_reply_with_a_picture_or_a_providers_own_tool_is_no_duplicate():
    def reply(seen, temperature):
        searched = (
            ai.NativeToolCallPart("web_search", {"q": "dog"}, "s"),
            ai.NativeToolReturnPart("web_search", [], "s"),
        )
        picture = ai.FilePart(BinaryContent(b"x", media_type="image/png"))
        return ai.ModelResponse([*searched, picture, ai.TextPart(ANSWER)])

    host, history = Capability(reply, policy=Policy(preset="chat")), []
    for at in PLACES[:3]:
        history = (await host.agent.run(f"Draw the {at}.", message_history=history)).all_messages()
    assert host.events == []


async def test_it_may_be_given_to_one_run():
    host = Capability([Reply(calls=[STUCK] * 6), ANSWER])
    await Agent(scripted_model(host.script), tools=[host.tool]).run(QUESTION, capabilities=[host.adapter])
    assert len(host.ran) == 1


async def test_jobs_that_share_only_a_conversation_id_are_kept_apart():
    host = Capability([lambda seen: ANSWER if seen[-1].role == "tool" else STUCK])
    for number in range(8):
        assert (await host.agent.run(f"Do job {100 + number}.", conversation_id="shared")).output == ANSWER
    assert (len(host.ran), host.events) == (8, [])
