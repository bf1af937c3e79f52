from pydantic_ai import Agent, AgentRunResultEvent
from pydantic_ai import messages as ai
from pydantic_ai.models.function import DeltaToolCall, FunctionModel

from supervisor.integrations.pydantic_ai import SupervisorCapability
from tests.frameworks.kit import Host, Seen


def scripted_model(script):
    def answer(messages, info):
        return script(list(seen_in(messages)), (info.model_settings or {}).get("temperature"))

    async def whole(messages, info):
        reply = answer(messages, info)
        return reply if isinstance(reply, ai.ModelResponse) else response(reply)

    async def streamed(messages, info):
        reply = answer(messages, info)
        if reply["content"]:
            yield reply["content"]
        for at, call in enumerate(reply["tool_calls"]):
            yield {at: DeltaToolCall(*call["function"].values(), tool_call_id=call["id"])}

    return FunctionModel(whole, stream_function=streamed, model_name="qwen3")


def seen_in(messages):
    for message in messages:
        if isinstance(message, ai.ModelResponse):
            yield Seen("assistant", message.text or "")
        for part in message.parts:
            if isinstance(part, ai.ToolReturnPart):
                yield Seen("tool", part.model_response_str(wrap_if_error=False), part.tool_call_id)
            elif isinstance(part, ai.UserPromptPart):
                yield Seen("user", str(part.content))


def response(reply):
    parts = [ai.TextPart(reply["content"])] if reply["content"] else []
    parts += [ai.ToolCallPart(*c["function"].values(), c["id"]) for c in reply.get("tool_calls", ())]
    return ai.ModelResponse(parts, provider_response_id=reply.get("id"))


def native(history):
    messages = []
    for message in history:
        if message["role"] == "assistant":
            messages.append(response(message))
            continue
        if message["role"] == "tool":
            part = ai.ToolReturnPart("look", message["content"], message["tool_call_id"])
        else:
            part = (ai.UserPromptPart if message["role"] == "user" else ai.SystemPromptPart)(
                message["content"]
            )
        earlier = messages.pop().parts if messages and isinstance(messages[-1], ai.ModelRequest) else []
        messages.append(ai.ModelRequest([*earlier, part]))
    return messages


class Capability(Host):
    def new_adapter(self):
        return SupervisorCapability(**self.settings)

    def new_agent(self, *, capabilities=(), tools=None, model=None, **options):
        return Agent(
            model or scripted_model(self.script),
            name="finder",
            tools=tools or [self.tool],
            capabilities=[self.adapter, *capabilities],
            model_settings=None if self.temperature is None else {"temperature": self.temperature},
            **options,
        )

    async def run(self, history, name=None):
        return (await self.agent.run(message_history=native(history), conversation_id=name)).output

    def run_sync(self, history):
        return self.agent.run_sync(message_history=native(history)).output

    async def run_streamed(self, history):
        async with self.agent.run_stream_events(message_history=native(history)) as events:
            [ended] = [event async for event in events if isinstance(event, AgentRunResultEvent)]
        return ended.result.output
