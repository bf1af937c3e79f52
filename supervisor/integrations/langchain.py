"""A middleware for LangChain's `create_agent`, and a tool node for LangGraph. Needs the `langchain` extra."""

from collections.abc import Awaitable, Callable
from typing import Annotated, Any, NotRequired

from msgspec.structs import replace

from supervisor._extras import install_hint

try:
    from langchain.agents.middleware import AgentMiddleware, AgentState, ModelRequest, ModelResponse
    from langchain.agents.middleware.types import ExtendedModelResponse, PrivateStateAttr, ToolCallRequest
    from langchain_core.messages import AIMessage, AnyMessage, BaseMessage, ToolMessage
    from langchain_core.runnables import ensure_config
    from langgraph.types import Command
except ImportError as error:
    raise ImportError(f"{__name__} needs an extra ({error}); {install_hint('langchain')}") from None

from supervisor.errors import Halted
from supervisor.integrations._frameworks import langchain_messages as messages
from supervisor.integrations._frameworks.conversations import Conversations, Origin
from supervisor.integrations._frameworks.langgraph_tool_node import Result, SupervisedToolNode
from supervisor.integrations._frameworks.notes import NOTHING, RETRY_TEMPERATURE, Carried, is_cold
from supervisor.integrations._on_event import OnEvent
from supervisor.policy import Policy

__all__ = ["SupervisedToolNode", "SupervisorMiddleware"]


class _State(AgentState[Any]):
    supervisor_place: NotRequired[Annotated[str, PrivateStateAttr]]


class SupervisorMiddleware(AgentMiddleware[_State, Any, Any]):
    """Judges each reply of an agent before its calls run. A halt raises `Halted`.

    Put it first in `middleware`, so that no retry or fallback takes a halt for a provider's error.
    """

    state_schema = _State

    def __init__(self, policy: Policy | None = None, *, on_event: OnEvent | None = None) -> None:
        self._conversations = Conversations(policy, on_event)

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ExtendedModelResponse[Any]:
        turn = _Turn(self._conversations, request)
        while not (ended := turn.take(handler(turn.next_request()))):
            pass
        return ended

    async def awrap_model_call(
        self,
        request: ModelRequest[Any],
        handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]],
    ) -> ExtendedModelResponse[Any]:
        turn = _Turn(self._conversations, request)
        while not (ended := turn.take(await handler(turn.next_request()))):
            pass
        return ended

    def wrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Result]
    ) -> Result:
        return _refusal(request) or handler(request)

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Result]]
    ) -> Result:
        return _refusal(request) or await handler(request)


class _Turn:
    """Asks the model until a reply may go on to the rest of the graph.

    A reply whose calls are all blocked is answered here. So no person is asked to approve it, and no note
    becomes the agent's answer by way of `return_direct`.
    """

    def __init__(self, conversations: Conversations, request: ModelRequest[Any]) -> None:
        self._conversations, self._request = conversations, request
        token = request.state.get("supervisor_place")
        self._place = conversations.find(token if isinstance(token, str) else None)
        self._blocked: list[AnyMessage] = []
        """The blocked replies so far, with their results."""
        self._notes: list[str] = []
        self._is_retry = False

    def next_request(self) -> ModelRequest[Any]:
        request = self._request
        request = request.override(
            messages=messages.with_notes([*request.messages, *self._blocked], self._notes)
        )
        warmer = {"temperature": RETRY_TEMPERATURE}
        if self._is_retry and is_cold(request.model_settings.get("temperature")):
            return request.override(model_settings=request.model_settings | warmer)
        if self._is_retry and is_cold(vars(request.model).get("temperature")):
            return request.override(model=request.model.model_copy(update=warmer))
        return request

    def take(self, response: ModelResponse[Any]) -> ExtendedModelResponse[Any] | None:
        """Return what the model's node gives the graph, or None if the model must be asked again."""
        request = self._request
        reply = next((each for each in reversed(response.result) if isinstance(each, AIMessage)), None)
        if reply is None:
            return self._ending(response, response.result)
        system = [request.system_message] if request.system_message else []
        output_tools = _output_tools(request, [*request.messages, reply])
        history = messages.read_history([*system, *request.messages, *self._blocked], output_tools)
        is_answer = response.structured_response is not None
        read = messages.read_reply(reply, output_tools if is_answer else ())
        read = replace(read, is_retry=self._is_retry, is_free_form=read.is_free_form and not is_answer)
        self._place = self._conversations.judge(history, read, reply.id, self._origin(), after=self._place)

        ruling = self._place.ruling
        if ruling.halt:
            raise Halted(*ruling.halt)
        self._is_retry = ruling.action == "abort"
        if self._is_retry:
            self._notes += [ruling.note] if ruling.note else []
            return None
        kept, carried, self._notes = reply, Carried.of(self._notes, ruling), []
        if carried != NOTHING:
            kept = reply.model_copy(update={"response_metadata": carried.added_to(reply.response_metadata)})
        notes = [ruling.refused.get(call["id"] or "") for call in reply.tool_calls]
        if is_answer or reply.invalid_tool_calls or not (notes and all(notes)):
            return self._ending(response, [kept if each is reply else each for each in response.result])
        self._blocked.append(kept)
        for call, note in zip(reply.tool_calls, notes, strict=True):
            self._blocked.append(messages.refusal(call["id"], call["name"], note or ""))
        return None

    def _ending(self, response: ModelResponse[Any], result: list[BaseMessage]) -> ExtendedModelResponse[Any]:
        command: Command[Any] | None = None
        if self._place:
            command = Command(update={"supervisor_place": self._place.token})
        return ExtendedModelResponse(
            ModelResponse([*self._blocked, *result], response.structured_response), command
        )

    def _origin(self) -> Origin:
        config, model = ensure_config(), vars(self._request.model)
        thread = config["configurable"].get("thread_id")
        names = (model.get(field) for field in ("model_name", "model", "model_id"))
        return Origin(
            run=thread and str(thread),
            agent=config["metadata"].get("lc_agent_name"),
            model=next((name for name in names if isinstance(name, str)), None),
        )


def _output_tools(request: ModelRequest[Any], history: list[AnyMessage]) -> set[str]:
    """The tools for a structured answer are not among the request's, and their names may be made up."""
    if request.response_format is None:
        return set()
    called = {call["name"] for each in history if isinstance(each, AIMessage) for call in each.tool_calls}
    return called - {getattr(tool, "name", None) for tool in request.tools}


def _refusal(request: ToolCallRequest) -> ToolMessage | None:
    """The result of a blocked call whose reply has others that run. It outlasts an interrupt."""
    call, history = request.tool_call, request.state.get("messages", ())
    carried = next(filter(None, map(messages.carried_by, reversed(history))), NOTHING)
    note = carried.refused.get(call["id"] or "")
    return messages.refusal(call["id"], call["name"], note) if note else None
