"""A capability for Pydantic AI. Needs the `pydantic-ai` extra."""

import copy
import dataclasses
from typing import Any, Self

from msgspec.structs import replace

from supervisor._extras import install_hint

try:
    from pydantic_ai import ModelResponse, RetryModelRequest, RunContext, ToolCallPart, ToolDefinition
    from pydantic_ai.capabilities import AbstractCapability, RawToolArgs
    from pydantic_ai.exceptions import ToolFailed
    from pydantic_ai.models import ModelRequestContext
except ImportError as error:
    raise ImportError(f"{__name__} needs an extra ({error}); {install_hint('pydantic-ai')}") from None

from supervisor.errors import Halted
from supervisor.integrations._frameworks import pydantic_ai_messages as messages
from supervisor.integrations._frameworks.conversations import Conversations, Origin, Place
from supervisor.integrations._frameworks.notes import NOTHING, RETRY_TEMPERATURE, Carried, is_cold
from supervisor.integrations._on_event import OnEvent
from supervisor.policy import Policy

__all__ = ["SupervisorCapability"]


class SupervisorCapability(AbstractCapability[Any]):
    """Judges each reply of an agent before its calls run. A halt raises `Halted`."""

    def __init__(self, policy: Policy | None = None, *, on_event: OnEvent | None = None) -> None:
        self._conversations = Conversations(policy, on_event)
        self._place: Place | None = None
        self._notes: tuple[str, ...] = ()
        """Those of this step's dropped attempts."""

    @classmethod
    def get_serialization_name(cls) -> None:
        """An agent's spec cannot hold a policy or a function."""

    async def for_run(self, ctx: RunContext[Any]) -> Self:
        return copy.copy(self)

    async def prepare_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        settings = request_context.model_settings
        if self._is_retry and settings and is_cold(settings.get("temperature")):
            settings = settings | {"temperature": RETRY_TEMPERATURE}
        noted = messages.with_notes(request_context.messages, self._notes)
        return dataclasses.replace(request_context, messages=noted, model_settings=settings)

    async def after_model_request(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, response: ModelResponse
    ) -> ModelResponse:
        if response.state in ("interrupted", "suspended"):
            return response
        parameters = request_context.model_request_parameters
        output_tools = {tool.name for tool in parameters.output_tools}
        reply = messages.read_reply(response, output_tools)
        reply = replace(
            reply,
            is_free_form=reply.is_free_form and parameters.output_object is None,
            is_retry=self._is_retry,
            # No public field says that `run_stream` has already handed this reply to its caller.
            can_retry=not request_context.streaming
            or getattr(request_context, "_stream_reattemptable", False),
        )
        agent = ctx.agent.name if ctx.agent else None
        self._place = self._conversations.judge(
            messages.read_history(ctx.messages, output_tools),
            reply,
            response.provider_response_id,
            Origin(run=ctx.conversation_id, agent=agent, model=request_context.model.model_name),
            after=self._place,
        )

        ruling = self._place.ruling
        if ruling.halt:
            raise Halted(*ruling.halt)
        if ruling.action == "abort":
            self._notes += (ruling.note,) if ruling.note else ()
            raise RetryModelRequest()
        carried, self._notes = Carried.of(self._notes, ruling), ()
        if carried != NOTHING:
            response.metadata = carried.added_to(response.metadata)
        return response

    async def before_tool_validate(
        self, ctx: RunContext[Any], *, call: ToolCallPart, tool_def: ToolDefinition, args: RawToolArgs
    ) -> RawToolArgs:
        """This comes before a call is deferred for approval, so nobody is asked about a blocked one."""
        if self._place and (note := self._place.ruling.refused.get(call.tool_call_id)):
            raise ToolFailed(note)
        return args

    @property
    def _is_retry(self) -> bool:
        return self._place is not None and self._place.ruling.action == "abort"
