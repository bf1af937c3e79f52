import agents
from agents import Agent, ModelSettings, Runner, Usage, function_tool
from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call

from supervisor.integrations.openai_agents import SupervisorGuardrails
from tests.frameworks.kit import Host, Seen

agents.set_tracing_disabled(True)


class Scripted(agents.Model):
    """Each reply goes through the SDK's own test model, which makes the events of its stream."""

    model = "qwen3"

    def __init__(self, script):
        self.script = script

    def _once(self, given, settings):
        reply = self.script(list(seen_in(given)), settings.temperature)
        if isinstance(reply, dict):
            text = [assistant_message(reply["content"], item_id=reply["id"])] if reply["content"] else []
            calls = [function_call(*c["function"].values(), call_id=c["id"]) for c in reply["tool_calls"]]
            reply = [*text, *calls]
        return ScriptedModel([ModelStep(reply, Usage(requests=1, output_tokens=10, total_tokens=10))])

    async def get_response(self, system_instructions, input, model_settings, *args, **options):
        model = self._once(input, model_settings)
        return await model.get_response(system_instructions, input, model_settings, *args, **options)

    def stream_response(self, instructions, given, settings, *args, **options):
        return self._once(given, settings).stream_response(instructions, given, settings, *args, **options)


def seen_in(items):
    for item in items:
        if "output" in item:
            yield Seen("tool", str(item["output"]), item["call_id"])
        else:
            yield Seen(item.get("role", "assistant"), str(item.get("content", "")))


def native(history):
    items = []
    for message in history:
        if message["role"] == "tool":
            call_id = message["tool_call_id"]
            items.append({"type": "function_call_output", "call_id": call_id, "output": message["content"]})
        elif message["role"] != "assistant":
            items.append(message)
        elif message["content"]:
            items.append(assistant_message(message["content"], item_id=message["id"]).model_dump())
        for call in message.get("tool_calls", ()):
            items.append({"type": "function_call", "call_id": call["id"], **call["function"]})
    return items


class Guardrails(Host):
    def new_adapter(self):
        return SupervisorGuardrails(**self.settings)

    def new_agent(self, name="finder", **options):
        usual = {
            "model": Scripted(self.script),
            "model_settings": ModelSettings(temperature=self.temperature),
            "tools": [function_tool(self.tool)],
        }
        return self.adapter.attach(Agent(name, **usual | options))

    async def run(self, history, name=None):
        return (await Runner.run(self.agent, native(history), max_turns=50)).final_output

    def run_sync(self, history):
        return Runner.run_sync(self.agent, native(history)).final_output

    async def run_streamed(self, history):
        result = Runner.run_streamed(self.agent, native(history))
        async for _ in result.stream_events():
            pass
        return result.final_output
