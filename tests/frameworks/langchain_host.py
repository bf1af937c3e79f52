import json
from typing import Any

from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, RemoveMessage, convert_to_messages
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.runnables import RunnableLambda
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.graph.message import REMOVE_ALL_MESSAGES
from langgraph.prebuilt import tools_condition

from supervisor.integrations.langchain import SupervisedToolNode, SupervisorMiddleware
from tests.frameworks.kit import Host, Seen

ROLES = {"human": "user", "ai": "assistant"}


class ScriptedChat(BaseChatModel):
    script: Any
    model_name: str = "qwen3"
    temperature: float | None = None

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **options):
        seen = [Seen(ROLES.get(m.type, m.type), m.text, getattr(m, "tool_call_id", None)) for m in messages]
        reply = self.script(seen, self.temperature)
        if not isinstance(reply, AIMessage):
            calls = [
                {"id": c["id"], "name": c["function"]["name"], "args": json.loads(c["function"]["arguments"])}
                for c in reply["tool_calls"]
            ]
            about = {"model_name": self.model_name}
            reply = AIMessage(reply["content"], tool_calls=calls, id=reply["id"], response_metadata=about)
        return ChatResult(generations=[ChatGeneration(message=reply)])

    async def _agenerate(self, messages, stop=None, run_manager=None, **options):
        return self._generate(messages)


class Middleware(Host):
    def new_adapter(self):
        return SupervisorMiddleware(**self.settings)

    def new_agent(self, *, middleware=(), tools=None, model=None, **options):
        model = model or ScriptedChat(script=self.script, temperature=self.temperature)
        return create_agent(model, tools or [self.tool], middleware=[self.adapter, *middleware], **options)

    async def run(self, history, name=None):
        if name is None:
            return _answer(await self.agent.ainvoke({"messages": history}))
        self.agent.checkpointer = self.agent.checkpointer or InMemorySaver()
        messages = [RemoveMessage(REMOVE_ALL_MESSAGES), *convert_to_messages(history)]
        return _answer(await self.agent.ainvoke({"messages": messages}, thread(name), durability="exit"))

    def run_sync(self, history):
        return _answer(self.agent.invoke({"messages": history}))

    async def run_streamed(self, history):
        modes = ["messages", "values"]
        chunks = [chunk async for chunk in self.agent.astream({"messages": history}, stream_mode=modes)]
        return _answer([state for mode, state in chunks if mode == "values"][-1])


class ToolNode(Middleware):
    def new_adapter(self, tools=None, **options):
        return SupervisedToolNode(tools or [self.tool], **self.settings, **options)

    def new_agent(self, *, model=None, **options):
        model = model or ScriptedChat(script=self.script)

        async def ask(state):
            return {"messages": [await model.ainvoke(state["messages"])]}

        graph = StateGraph(MessagesState)
        graph.add_node("model", RunnableLambda(lambda s: {"messages": [model.invoke(s["messages"])]}, ask))
        graph.add_node("tools", self.adapter)
        graph.add_edge(START, "model").add_edge("tools", "model")
        return graph.add_conditional_edges("model", tools_condition).compile(**options)


def thread(name):
    return {"configurable": {"thread_id": name}}


def _answer(state):
    return state["messages"][-1].text
