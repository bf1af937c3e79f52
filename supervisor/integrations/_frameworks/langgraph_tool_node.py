"""LangGraph's tool node, for a graph whose model node is the user's own."""

from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage, convert_to_messages
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool
from langgraph.prebuilt import ToolNode
from langgraph.prebuilt.tool_node import AsyncToolCallWrapper, ToolCallRequest, ToolCallWrapper
from langgraph.types import Command
from msgspec.structs import replace

from supervisor._guard.hosted import Ruling
from supervisor.errors import Halted
from supervisor.integrations._frameworks.conversations import Conversations, Origin
from supervisor.integrations._frameworks.langchain_messages import (
    read_history,
    read_reply,
    refusal,
    with_note,
)
from supervisor.integrations._on_event import OnEvent
from supervisor.policy import Policy

Result = ToolMessage | Command[Any]


class _Halted(Halted):
    """A node that raises writes nothing. To go on with the thread, add `results` to its messages first."""

    results: list[ToolMessage]


_halts: ContextVar[list[_Halted]] = ContextVar("halts")
"""A wrapper cannot raise a halt itself, since `handle_tool_errors` would make a result of it."""


class SupervisedToolNode(ToolNode):
    """A `ToolNode` that blocks the calls of a stuck model, adds notes to results, and raises `Halted`.

    It takes all that a `ToolNode` does. Your own `wrap_tool_call` gets only the calls that are to run.
    """

    def __init__(
        self,
        tools: Sequence[BaseTool | Callable[..., Any]],
        *,
        policy: Policy | None = None,
        on_event: OnEvent | None = None,
        messages_key: str = "messages",
        wrap_tool_call: ToolCallWrapper | None = None,
        awrap_tool_call: AsyncToolCallWrapper | None = None,
        **options: Any,
    ) -> None:
        calls = _Calls(Conversations(policy, on_event), messages_key)

        def wrap(request: ToolCallRequest, run: Callable[[ToolCallRequest], Result]) -> Result:
            refused, note = calls.judge(request)
            return refused or calls.noted(
                wrap_tool_call(request, run) if wrap_tool_call else run(request), note
            )

        async def awrap(
            request: ToolCallRequest, run: Callable[[ToolCallRequest], Awaitable[Result]]
        ) -> Result:
            refused, note = calls.judge(request)
            running = awrap_tool_call or (lambda request, run: run(request))
            return refused or calls.noted(await running(request, run), note)

        # With only a synchronous wrapper, a ToolNode uses that one for asynchronous runs too.
        either = None if wrap_tool_call and not awrap_tool_call else awrap
        super().__init__(
            tools, messages_key=messages_key, wrap_tool_call=wrap, awrap_tool_call=either, **options
        )

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        with _raising_halts():
            return super().invoke(input, config, **kwargs)

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        with _raising_halts():
            return await super().ainvoke(input, config, **kwargs)


class _Calls:
    def __init__(self, conversations: Conversations, messages_key: str) -> None:
        self._conversations, self._messages_key = conversations, messages_key

    def judge(self, request: ToolCallRequest) -> tuple[ToolMessage | None, str | None]:
        """Return the result of a call that must not run, or else any note for its result."""
        call, messages = request.tool_call, self._messages_in(request.state)
        at = next((at for at in reversed(range(len(messages))) if isinstance(messages[at], AIMessage)), 0)
        reply = messages[at] if messages else None
        if not isinstance(reply, AIMessage) or call["id"] not in [each["id"] for each in reply.tool_calls]:
            return None, None  # The program made this call, and no model did.
        ruling = self._rule(messages[:at], reply, request.runtime.config)
        if ruling.halt:
            halt = _Halted(*ruling.halt)
            halt.results = [
                refusal(c["id"], c["name"], ruling.refused[c["id"] or ""]) for c in reply.tool_calls
            ]
            _halts.get([]).append(halt)
        if note := ruling.refused.get(call["id"] or ""):
            return refusal(call["id"], call["name"], note), None
        return None, ruling.note if call["id"] == reply.tool_calls[-1]["id"] else None

    def noted(self, result: Result, note: str | None) -> Result:
        if note and isinstance(result, ToolMessage):
            return with_note(result, note)
        if note and isinstance(result, Command):
            for message in self._messages_in(result.update):
                if isinstance(message, ToolMessage):
                    message.content = with_note(message, note).content
        return result

    def _rule(self, history: list[BaseMessage], reply: AIMessage, config: RunnableConfig) -> Ruling:
        """Each call of a batch comes here, and comes again after an interrupt. The reply is judged once."""
        thread = config.get("configurable", {}).get("thread_id")
        origin = Origin(run=thread and str(thread), model=reply.response_metadata.get("model_name"))
        once = repr((thread, reply.id, history and history[-1].id))
        read = replace(read_reply(reply), can_retry=False)
        return self._conversations.judge(read_history(history), read, reply.id, origin, once=once).ruling

    def _messages_in(self, state: object) -> list[BaseMessage]:
        key = self._messages_key
        found = state.get(key) if isinstance(state, Mapping) else getattr(state, key, state)
        return list(filter(None, map(_as_message, found))) if isinstance(found, list | tuple) else []


def _as_message(given: Any) -> BaseMessage | None:
    """A state without `add_messages` keeps whatever it was given, such as dicts and tuples."""
    try:
        return convert_to_messages([given])[0]
    except (ValueError, TypeError, KeyError, NotImplementedError):
        return None


@contextmanager
def _raising_halts() -> Iterator[None]:
    halts: list[_Halted] = []
    token = _halts.set(halts)
    try:
        yield
    finally:
        _halts.reset(token)
    if halts:
        raise halts[0]
