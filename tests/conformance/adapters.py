"""The adapters for agent frameworks, as front ends.

Each `ask` is a whole run of a real agent on the client's history. It ends when the agent answers, or once a
reply's calls have run.
"""

import json

from supervisor import Halted
from tests.conformance.front_ends import FrontEnd
from tests.frameworks import langchain_host, openai_agents_host, pydantic_ai_host
from tests.frameworks.kit import Script


class CallsRan(Exception):
    """Has the model's next request, which holds the results."""


class Adapter(FrontEnd):
    conversation = None

    def __init__(self, world, folder):
        super().__init__(world, folder)
        self.script = Script(world.script)
        self.host = self.kind(self._answer, policy=world.policy)
        self.events = self.host.events

    async def restart(self):
        """An adapter has no journal, so a new process knows less. tests/frameworks has those cases."""

    async def ask(self, history):
        self.host.ran.clear()
        try:
            assert await self.host.run(history, self.conversation) == self._reply["content"]
        except Halted:
            assert self.host.ran == []
            return None
        except CallsRan as stop:
            results = {seen.call_id: seen.text for seen in stop.args[0]}
            calls = self._reply["tool_calls"]
            refused = {c["id"]: results[c["id"]] for c in calls if results[c["id"]].startswith("(Note ")}
            ran = [json.loads(c["function"]["arguments"])["at"] for c in calls if c["id"] not in refused]
            assert sorted(self.host.ran) == sorted(ran)
            return self._reply | {"refused": refused}
        return {key: value for key, value in self._reply.items() if key != "tool_calls"}

    def _answer(self, seen, temperature):
        if self.host.ran:
            raise CallsRan(seen)
        self._reply = self.script(seen)
        return self._reply


class Middleware(Adapter):
    kind = langchain_host.Middleware


class NamedMiddleware(Middleware):
    conversation = "c"


class ToolNode(Adapter):
    kind = langchain_host.ToolNode


class Capability(Adapter):
    kind = pydantic_ai_host.Capability


class Guardrails(Adapter):
    kind = openai_agents_host.Guardrails


ADAPTERS = (Middleware, Capability, Guardrails)
"""Those that see every reply. A tool node sees only those that have calls."""
NAMED_ADAPTERS = (NamedMiddleware,)
"""Only a middleware can keep its place in a stored state. The Agents SDK tells no hook of its session, and
unrelated runs may share Pydantic AI's `conversation_id` or a tool node's thread."""
