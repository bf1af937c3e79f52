"""The guardrails, among the Agents SDK's other features."""

import sys

import pytest
from agents import (
    Agent,
    AgentHooks,
    OpenAIChatCompletionsModel,
    OpenAIProvider,
    OpenAIResponsesModel,
    RunConfig,
    Runner,
    RunState,
    ShellTool,
    SQLiteSession,
    ToolOutputImage,
    function_tool,
    handoff,
)
from agents.mcp import MCPServerStdio
from openai import AsyncOpenAI
from openai.types.responses import ResponseFunctionShellToolCall
from pydantic import BaseModel

from supervisor import ConfigError, Halted, Policy
from supervisor.testing import Reply, call
from tests import servers
from tests.conformance.test_cases import HALTED, PLACES, STORY, news
from tests.frameworks.kit import EAGER, LABELS, MARK, QUESTION, STALLING, STUCK, Script, asked
from tests.frameworks.openai_agents_host import Guardrails, Scripted
from tests.runtime.kit import ANSWER

pytestmark = pytest.mark.anyio


class Label(BaseModel):
    reason: str


@pytest.mark.parametrize("model_class", [OpenAIChatCompletionsModel, OpenAIResponsesModel])
async def test_a_real_model_class_is_cured_over_a_socket(model_class):
    stuck = servers.Reply(calls=[servers.Call("look", {"at": "porch"})])
    async with (
        servers.serve(STORY, stuck, stuck, stuck, STORY, ANSWER) as server,
        AsyncOpenAI(base_url=f"{server.url}/v1", api_key="none") as client,
    ):
        host = Guardrails([], temperature=0)
        result = Runner.run_streamed(host.new_agent(model=model_class("m", client)), QUESTION)
        events = [event.data.type async for event in result.stream_events() if hasattr(event, "data")]
    assert (result.final_output, len(host.ran), result.context_wrapper.usage.requests) == (ANSWER, 2, 6)
    assert (events.count("response.created"), events.count("response.completed")) == (6, 4)
    assert [request.raw.count(MARK.encode()) for request in server.requests] == [0, 1, 1, 1, 2, 3]
    assert [request.body["temperature"] for request in server.requests] == [0, 0.7, 0, 0, 0, 0.7]
    assert result.to_input_list()[0]["content"] == QUESTION


async def test_a_session_keeps_its_notes_and_a_person_reopens_it():
    host, session = Guardrails([STORY, ANSWER, *[STUCK] * 6, "As you wish."]), SQLiteSession("s")
    await Runner.run(host.agent, QUESTION, session=session)
    with pytest.raises(Halted) as halt:
        await Runner.run(host.agent, "Look again.", session=session)
    assert (await Runner.run(host.agent, "Stop.", session=session)).final_output == "As you wish."
    stored = await session.get_items()
    session.close()
    assert len(halt.value.run_data.new_items) == 10
    assert (stored[0]["content"], STORY in str(stored)) == (QUESTION, False)
    assert host.script.requests[1][0] == host.script.requests[-1][0]
    assert len({event.run for event in host.events}) == 1


async def test_a_model_that_the_run_chooses_is_blocked_and_steered_but_not_asked_again():
    async def run(script, policy=None):
        host = Guardrails(script, policy=policy)
        config = RunConfig(model=Scripted(host.script))
        await Runner.run(host.new_agent(model=None), QUESTION, run_config=config)
        return host

    assert len((await run([*[STUCK] * 3, ANSWER])).ran) == 2
    assert (await run([Reply(STORY, [STUCK]), ANSWER])).ran == []
    steered = await run(STALLING, EAGER)
    assert steered.script.notes[-1][:1] == ["tool"]
    with pytest.raises(Halted, match="cannot be asked for again"):
        await run([STORY])


@pytest.mark.parametrize("given", ["to the agent", "to the run", "as an object"])
async def test_any_model_is_asked_again_with_an_attached_run_config(given):
    async with (
        servers.serve(STORY, ANSWER) as server,
        AsyncOpenAI(base_url=f"{server.url}/v1", api_key="none") as client,
    ):
        host, provider = Guardrails([]), OpenAIProvider(openai_client=client)
        model = {"to the run": "m", "as an object": provider.get_model("m")}.get(given)
        config = host.adapter.attach(host.adapter.attach(RunConfig(model=model, model_provider=provider)))
        agent = host.new_agent(model=None if model else "m")
        result = Runner.run_streamed(agent, QUESTION, run_config=config)
        async for _ in result.stream_events():
            pass
    assert (result.final_output, host.verdicts) == (ANSWER, [("verbatim", "abort")])
    assert [request.body["model"] for request in server.requests] == ["m", "m"]


async def test_a_model_that_passes_requests_on_to_an_attached_one_is_judged_once():
    class Passing(Scripted):
        async def get_response(self, *args, **options):
            return await host.agent.model.get_response(*args, **options)

    host = Guardrails([STUCK])
    with pytest.raises(Halted):
        await Runner.run(host.new_agent(model=Passing(None)), QUESTION)
    assert (len(host.ran), host.verdicts) == (2, HALTED)


@pytest.mark.parametrize("kept", [{"auto_previous_response_id": True}, {"conversation_id": "conv_1"}])
async def test_a_conversation_that_the_server_keeps_is_followed(kept):
    host = Guardrails([call("look", at="barn"), STUCK])
    with pytest.raises(Halted):
        await Runner.run(host.agent, QUESTION, **kept)
    assert ({len(request) for request in host.script.requests}, host.verdicts) == ({1}, HALTED)


async def test_a_conversation_that_the_server_keeps_gets_a_hint_once():
    host = Guardrails(STALLING, policy=EAGER)
    await Runner.run(host.agent, QUESTION, auto_previous_response_id=True)
    assert [roles for roles in host.script.notes if roles] == [["tool"]]


async def test_a_loop_is_followed_across_approvals_and_a_stored_state():
    async def approve_all():
        result = await Runner.run(agent, QUESTION)
        while True:
            state = await RunState.from_string(agent, result.to_state().to_string())
            state.approve(*state.get_interruptions())
            result = await Runner.run(agent, state)

    host = Guardrails([STUCK])
    agent = host.new_agent(tools=[function_tool(host.tool, needs_approval=True)])
    with pytest.raises(Halted):
        await approve_all()
    assert (len(host.ran), host.verdicts) == (2, HALTED)


@pytest.mark.parametrize("wrap", [lambda agent: agent, handoff], ids=["agent", "handoff"])
async def test_an_agent_that_is_handed_to_is_supervised(wrap):
    host = Guardrails([call("transfer_to_keeper"), STUCK])
    keeper = Agent("keeper", model=Scripted(host.script), tools=[function_tool(host.tool)])
    with pytest.raises(Halted):
        await Runner.run(host.new_agent(handoffs=[wrap(keeper)]), QUESTION)
    assert (len(host.ran), {event.agent for event in host.events}) == (2, {"keeper"})


async def test_two_agents_that_hand_back_and_forth_are_asked_again_and_halted():
    host = Guardrails([call("transfer_to_keeper")])
    keeper = Scripted(Script([call("transfer_to_finder")]))
    host.agent.handoffs.append(host.new_agent("keeper", model=keeper, handoffs=[host.agent]))
    with pytest.raises(Halted):
        await Runner.run(host.agent, QUESTION, max_turns=40)
    assert [action for _, action in host.verdicts] == ["abort", "abort", "abort", "halt"]


async def test_each_run_of_an_agent_as_a_tool_is_its_own_conversation():
    inner = Script([lambda seen: news(seen[0].text) if len(seen) > 1 else STUCK], counted_ids=True)
    host = Guardrails([Reply(calls=[call("send", input=at) for at in PLACES]), ANSWER])
    helper = Agent("helper", model=Scripted(inner), tools=[function_tool(host.tool)])
    agent = host.new_agent(tools=[helper.as_tool("send", "Send somebody to look.")])
    assert ((await Runner.run(agent, QUESTION)).final_output, len(host.ran), host.events) == (ANSWER, 8, [])

    inner.steps, host.script.steps = (
        [STUCK],
        [lambda seen: ANSWER if len(seen) > 1 else call("send", input="Go.")],
    )
    assert (await Runner.run(agent, QUESTION)).final_output == ANSWER
    assert (host.verdicts, {event.agent for event in host.events}) == (HALTED, {"helper"})


async def test_a_note_never_becomes_the_answer():
    host, history = Guardrails([STUCK]), []
    agent = host.new_agent(tool_use_behavior="stop_on_first_tool")
    for at in PLACES:
        result = await Runner.run(agent, [*history, *asked(f"Is it in the {at}?")])
        history = result.to_input_list()
        assert result.final_output == "No such place."


async def test_the_same_structured_answer_may_be_right_each_time():
    host = Guardrails([Label(reason=ANSWER).model_dump_json()], policy=Policy(preset="chat"))
    agent, history = host.new_agent(output_type=Label), []
    for prompt in LABELS:
        history = (await Runner.run(agent, [*history, *asked(prompt)])).to_input_list()
    assert set(host.verdicts) <= {("stalling", "steer")}


@pytest.mark.parametrize("changes", [False, True])
async def test_results_that_are_pictures_are_compared(changes):
    def look(at):
        return ToolOutputImage(image_url=f"data:image/jpeg;base64,{'ABCDEF'[len(host.ran) * changes] * 999}")

    host = Guardrails([*[STUCK] * 5, ANSWER], look)
    assert (await host.run(asked()), len(host.ran)) == (ANSWER, 5 if changes else 2)


def ls(call_id):
    return ResponseFunctionShellToolCall(
        id=call_id, call_id=call_id, type="shell_call", status="completed", action={"commands": ["ls"]}
    )


async def test_a_repeat_that_no_guardrail_can_block_is_dropped_unless_other_calls_would_be_lost():
    def reply(seen, temperature):
        requests.append(seen)
        if (count := len(requests)) < 4:
            return [ls(f"call_{count}")]
        return [ls(f"copy_{n}") for n in range(6)] if count == 4 and has_copies else Script([ANSWER])(seen)

    requests, ran, host, has_copies = [], [], Guardrails(reply), False
    agent = host.new_agent(tools=[ShellTool(executor=lambda request: ran.append(request) or "Empty.")])
    assert ((await Runner.run(agent, QUESTION)).final_output, len(ran)) == (ANSWER, 2)
    assert [event.type for event in host.events] == ["loop_detected", "turn_aborted"]
    assert requests[3][-1].text.startswith(MARK)

    requests[:], ran[:], has_copies = [None] * 3, [], True
    assert ((await Runner.run(agent, QUESTION)).final_output, len(ran)) == (ANSWER, 6)
    assert host.verdicts[-1][1] == "steer"


@pytest.mark.parametrize("recovers", [False, True])
async def test_a_repeat_that_can_be_neither_blocked_nor_dropped_is_steered_and_its_results_count(recovers):
    def reply(seen, temperature):
        requests.append(seen)
        return [ls(f"call_{len(requests)}")] if len(requests) < 9 else Script([ANSWER])(seen)

    requests, host = [], Guardrails(reply)
    shell = ShellTool(
        executor=lambda request: news(PLACES[len(requests) - 1 if recovers and len(requests) > 2 else 0])
    )
    running = Runner.run(host.new_agent(tools=[shell]), QUESTION, run_config=RunConfig(model=Scripted(reply)))
    if recovers:
        assert (await running).final_output == ANSWER
    else:
        with pytest.raises(Halted):
            await running
    assert (host.verdicts[0], requests[3][-1].role) == (("repeated_call", "steer"), "user")
    assert requests[3][-1].text.startswith(MARK)


async def test_the_tools_of_an_mcp_server_are_blocked():
    code = """
import json, sys
for request in map(json.loads, sys.stdin):
    info = {"capabilities": {"tools": {}}, "serverInfo": {"name": "s", "version": "1"}}
    answer = {
        "initialize": {"result": {"protocolVersion": "2025-06-18", **info}},
        "tools/list": {"result": {"tools": [{"name": "look", "inputSchema": {"type": "object"}}]}},
        "tools/call": {"result": {"content": [{"type": "text", "text": "No such place."}]}},
    }.get(request["method"], {"error": {"code": -32601, "message": "Method not found"}})
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
"""
    host = Guardrails([*[STUCK] * 3, ANSWER])
    async with MCPServerStdio({"command": sys.executable, "args": ["-c", code]}) as server:
        await Runner.run(host.new_agent(tools=[], mcp_servers=[server]), QUESTION)
    assert host.script.notes == [[], [], [], ["tool"]]


async def test_an_agents_own_hooks_and_model_are_kept_and_attaching_twice_changes_nothing():
    class Hooks(AgentHooks):
        def __getattribute__(self, name):
            return lambda *args: record(name) if name.startswith("on_") else super().__getattribute__(name)

    async def record(name):
        called.append(name)

    called, host = [], Guardrails([STUCK, ANSWER])
    agent = host.adapter.attach(host.new_agent(hooks=Hooks()))
    await Runner.run(agent.clone(name="twin"), QUESTION)
    turn = ["on_llm_start", "on_llm_end"]
    assert called == ["on_start", *turn, "on_tool_start", "on_tool_end", *turn, "on_end"]
    assert (agent.model.script, len(agent.tools[0].tool_input_guardrails)) == (host.script, 1)
    assert isinstance(agent.model, Scripted)
    with pytest.raises(ConfigError, match="attach: expected"):
        host.adapter.attach("finder")
