"""The middleware and the tool node, among LangChain's and LangGraph's other features."""

import pytest
from langchain.agents.middleware import HumanInTheLoopMiddleware, SummarizationMiddleware
from langchain.agents.structured_output import ToolStrategy
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import MessagesState, StateGraph
from langgraph.prebuilt import ToolRuntime
from langgraph.types import Command, Send, interrupt
from pydantic import BaseModel

from supervisor import Halted, Policy
from supervisor.testing import Reply, call
from tests import servers
from tests.conformance.test_cases import HALTED, PLACES, STORY, news
from tests.frameworks.kit import EAGER, LABELS, MARK, QUESTION, STALLING, STUCK, Script, asked
from tests.frameworks.langchain_host import Middleware, ScriptedChat, ToolNode, thread
from tests.runtime.kit import ANSWER

both = pytest.mark.parametrize("kind", [Middleware, ToolNode])
THREAD = thread("t")
APPROVE = Command(resume={"decisions": [{"type": "approve"}]})


class Label(BaseModel):
    reason: str


@pytest.mark.anyio
@pytest.mark.parametrize("responses", [False, True], ids=["chat", "responses"])
async def test_a_real_model_class_is_cured_over_a_socket(responses):
    stuck = servers.Reply(calls=[servers.Call("look", {"at": "porch"})])
    async with servers.serve(STORY, stuck, stuck, stuck, STORY, ANSWER) as server:
        options = {"base_url": f"{server.url}/v1", "api_key": "none", "use_responses_api": responses}
        model, host = ChatOpenAI(model="m", streaming=True, temperature=0, **options), Middleware([])
        state = await host.new_agent(model=model).ainvoke({"messages": asked()})
        await model.root_async_client.close()
    assert [message.type for message in state["messages"]] == ["human", *["ai", "tool"] * 3, "ai"]
    assert (state["messages"][0].text, state["messages"][-1].text, len(host.ran)) == (QUESTION, ANSWER, 2)
    assert [request.raw.count(MARK.encode()) for request in server.requests] == [0, 1, 1, 1, 2, 3]
    assert b"loop_supervisor" not in server.requests[-1].raw
    assert [request.body["temperature"] for request in server.requests] == [0, 0.7, 0, 0, 0, 0.7]
    assert list(state) == ["messages"]


def test_a_halted_thread_stays_halted_until_a_person_writes():
    host = Middleware([*[STUCK] * 7, call("look", at="barn"), ANSWER])
    agent = host.new_agent(checkpointer=InMemorySaver(), name="finder")
    for given in ({"messages": asked()}, None):
        with pytest.raises(Halted):
            agent.invoke(given, THREAD)
    assert agent.invoke({"messages": asked("Try the barn.")}, THREAD)["messages"][-1].text == ANSWER
    assert {(event.run, event.agent) for event in host.events} == {("t", "finder")}


def test_notes_come_back_from_a_checkpoint_in_a_new_process():
    host, saver = Middleware([STORY, ANSWER, "You are welcome."]), InMemorySaver()
    host.new_agent(checkpointer=saver).invoke({"messages": asked()}, THREAD)
    host.restart()
    host.new_agent(checkpointer=saver).invoke({"messages": asked("Thank you.")}, THREAD)
    assert host.script.notes == [[], ["user"], ["user"]]
    assert host.script.requests[1][0] == host.script.requests[2][0]


def test_nobody_is_asked_to_approve_a_blocked_call():
    host = Middleware([STUCK])
    agent = host.new_agent(
        middleware=[HumanInTheLoopMiddleware({"look": True})], checkpointer=InMemorySaver()
    )
    assert "__interrupt__" in agent.invoke({"messages": asked()}, THREAD)
    assert "__interrupt__" in agent.invoke(APPROVE, THREAD)
    with pytest.raises(Halted):
        agent.invoke(APPROVE, THREAD)
    assert (len(host.ran), host.verdicts) == (2, HALTED)


def test_copies_of_a_call_stay_blocked_across_an_interrupt_and_a_restart():
    host, saver = Middleware([Reply(calls=[STUCK] * 6), ANSWER]), InMemorySaver()
    host.new_agent(checkpointer=saver, interrupt_before=["tools"]).invoke({"messages": asked()}, THREAD)
    host.restart()
    state = host.new_agent(checkpointer=saver).invoke(None, THREAD)
    assert (len(host.ran), [m.status for m in state["messages"][2:-1]]) == (1, ["success", *["error"] * 5])


@both
def test_a_tool_that_interrupts_is_no_repeat_when_it_resumes(kind):
    host = kind([STUCK, ANSWER], lambda at: " ".join(interrupt(n) for n in range(5)))
    agent = host.new_agent(checkpointer=InMemorySaver())
    for given in ({"messages": asked()}, *[Command(resume="Yes.")] * 5):
        state = agent.invoke(given, THREAD)
    assert (state["messages"][-1].text, host.events) == (ANSWER, [])


def test_a_loop_is_halted_though_the_history_is_summarised():
    host, summaries = Middleware([STUCK]), Script(["The porch is empty so far."])
    summarise = SummarizationMiddleware(
        ScriptedChat(script=summaries), trigger=("messages", 3), keep=("messages", 1)
    )
    with pytest.raises(Halted):
        host.new_agent(middleware=[summarise]).invoke({"messages": asked()}, {"recursion_limit": 40})
    assert summaries.requests


@pytest.mark.parametrize("response_format", [Label, ToolStrategy(Label)], ids=["auto", "tool"])
def test_the_same_structured_answer_may_be_right_each_time(response_format):
    host = Middleware([call("Label", reason=ANSWER)], policy=Policy(preset="chat"))
    agent = host.new_agent(response_format=response_format, checkpointer=InMemorySaver())
    for prompt in LABELS:
        state = agent.invoke({"messages": asked(prompt)}, THREAD)
        assert state["structured_response"] == Label(reason=ANSWER)
    assert set(host.verdicts) <= {("stalling", "steer")}


def test_a_structured_answer_that_is_never_valid_is_halted():
    host = Middleware([call("Label", cause="none")])
    with pytest.raises(Halted):
        host.new_agent(response_format=ToolStrategy(Label)).invoke({"messages": asked()})
    assert host.verdicts == HALTED


def test_each_run_of_a_sub_agent_is_its_own_conversation():
    inner = Middleware([lambda seen: ANSWER if len(seen) > 1 else STUCK])
    outer = Middleware([*(call("look", at=at) for at in PLACES), "Done."])
    outer.adapter = inner.adapter

    @tool
    def look(at: str):
        """Send somebody to look."""
        return f"{news(at)} {inner.run_sync(asked(f'Search the {at}.'))}"

    outer.new_agent(tools=[look], checkpointer=InMemorySaver()).invoke({"messages": asked()}, THREAD)
    assert (len(inner.ran), inner.events) == (8, [])


@both
@pytest.mark.parametrize(
    "block",
    [
        lambda n: {"type": "image", "base64": "ABCDEF"[n] * 999, "mime_type": "image/png"},
        lambda n: {"type": "file", "file_id": f"file-{n}", "id": object()},
        lambda n: {"type": "json", "json": {(1, 2): news(PLACES[n])}},
    ],
    ids=["image", "file", "no JSON"],
)
@pytest.mark.parametrize("changes", [False, True])
def test_results_that_are_not_text_are_compared(kind, block, changes):
    host = kind([*[STUCK] * 5, ANSWER], lambda at: [block(len(host.ran) * changes)])
    assert (host.run_sync(asked()), len(host.ran)) == (ANSWER, 5 if changes else 2)


def test_content_of_any_kind_passes():
    picture = [{"type": "text", "text": ANSWER}, {"type": "image", "url": "https://example.com/a.png"}]
    odd = [{"type": "odd"}, {}, {"type": "text", "text": 7}, {"type": "reasoning", "summary": 3}, "\ud83d"]
    for content in (picture, picture[1:], odd):
        host = Middleware(lambda seen, _, content=content: AIMessage(content), policy=Policy(preset="chat"))
        history = []
        for at in PLACES[:3]:
            history = host.agent.invoke({"messages": [*history, HumanMessage([at, *odd])]})["messages"]
        assert (len(history), host.events) == (6, [])


@pytest.mark.parametrize(
    "block", [{"type": "thinking", "thinking": STORY}, {"type": "reasoning", "reasoning": STORY}]
)
def test_a_loop_in_thinking_is_dropped(block):
    replies = iter([AIMessage([block, "Well."]), AIMessage(ANSWER)])
    host = Middleware(lambda seen, _: next(replies))
    assert (host.run_sync(asked()), host.events[0].channel) == (ANSWER, "reasoning")


def test_a_tool_node_halts_though_it_handles_errors_and_its_thread_can_go_on():
    host = ToolNode([*[STUCK] * 6, call("look", at="barn"), ANSWER])
    host.adapter = host.new_adapter(handle_tool_errors=True)
    graph = host.new_agent(checkpointer=InMemorySaver())
    with pytest.raises(Halted) as halt:
        graph.invoke({"messages": asked()}, THREAD)
    state = graph.invoke({"messages": [*halt.value.results, *asked("Try the barn.")]}, THREAD)
    assert [message.type for message in state["messages"][:14]] == ["human", *["ai", "tool"] * 6, "human"]
    assert host.ran == ["porch", "porch", "barn"]


def test_a_tool_node_judges_a_reply_once_when_each_call_is_sent_by_itself():
    def send(state):
        return [Send("tools", [each]) for each in state["messages"][-1].tool_calls]

    host = ToolNode([Reply(calls=[STUCK, call("look", at="barn")])])
    graph = StateGraph(MessagesState).add_node("tools", host.adapter).set_entry_point("model")
    graph.add_node(
        "model", lambda state: {"messages": ScriptedChat(script=host.script).invoke(state["messages"])}
    )
    with pytest.raises(Halted):
        graph.add_conditional_edges("model", send).add_edge("tools", "model").compile().invoke(
            {"messages": asked()}
        )
    assert (len(host.ran), host.verdicts) == (4, HALTED)


def test_a_tool_node_refuses_the_calls_of_a_reply_that_looped():
    host = ToolNode([Reply(STORY, [STUCK]), ANSWER])
    assert (host.run_sync(asked()), host.ran, host.script.notes) == (ANSWER, [], [[], ["tool"]])
    assert [action for _, action in host.verdicts] == ["block"]


@pytest.mark.anyio
async def test_a_tool_node_keeps_its_own_wrapper_and_notes_a_command():
    @tool
    def look(at: str, runtime: ToolRuntime):
        """Look in a place."""
        return Command(update={"messages": [ToolMessage("Error: no.", tool_call_id=runtime.tool_call_id)]})

    host, wrapped = ToolNode(STALLING, policy=EAGER), []
    host.adapter = host.new_adapter(
        [look], wrap_tool_call=lambda call, run: wrapped.append(call) or run(call)
    )
    await host.new_agent().ainvoke({"messages": asked()})
    assert (len(wrapped), host.script.notes[-1][:1]) == (5, ["tool"])
