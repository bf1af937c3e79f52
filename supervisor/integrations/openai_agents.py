"""Guardrails for the OpenAI Agents SDK. Needs the `openai-agents` extra."""

from collections.abc import Iterator
from typing import Any, TypeVar
from weakref import WeakKeyDictionary, WeakValueDictionary

from supervisor._extras import install_hint

try:
    from agents import (
        Agent,
        AgentHookContext,
        AgentHooks,
        AgentsException,
        FunctionTool,
        Handoff,
        Model,
        ModelResponse,
        RunConfig,
        RunContextWrapper,
        Tool,
        ToolGuardrailFunctionOutput,
        ToolInputGuardrail,
        ToolInputGuardrailData,
        TResponseInputItem,
    )
except ImportError as error:
    raise ImportError(f"{__name__} needs an extra ({error}); {install_hint('openai-agents')}") from None

from supervisor._gateway.sized_cache import SizedCache
from supervisor.errors import ConfigError, Halted
from supervisor.integrations._frameworks.conversations import Conversations, Place, is_unique
from supervisor.integrations._frameworks.notes import Carried
from supervisor.integrations._frameworks.openai_agents_model import RetryingModel, RetryingProvider
from supervisor.integrations._frameworks.openai_agents_run import Run
from supervisor.integrations._on_event import OnEvent
from supervisor.policy import Policy

__all__ = ["SupervisorGuardrails"]

T = TypeVar("T", bound=Agent[Any] | RunConfig)
Context = RunContextWrapper[Any]

_NOTE_BYTES = 8 * 2**20
_calls: WeakValueDictionary[tuple[object, ...], Place] = WeakValueDictionary()
"""Where each call was judged. A tool may be shared by many agents, so its guardrail belongs to none."""


class SupervisorGuardrails:
    """Judges each reply of the agents that it is attached to. A halt raises `Halted`."""

    def __init__(self, policy: Policy | None = None, *, on_event: OnEvent | None = None) -> None:
        self._conversations = Conversations(policy, on_event)
        self._carried: SizedCache[Carried] = SizedCache(_NOTE_BYTES)
        self._runs: WeakKeyDictionary[Context, Run] = WeakKeyDictionary()

    def __deepcopy__(self, memo: object) -> "SupervisorGuardrails":
        return self

    def attach(self, target: T, /) -> T:
        """Supervise an agent, and those that it hands off to or uses as tools. Return the same agent.

        This wraps its `hooks`, and its `model` if that is an object, and adds a guardrail to its function
        tools and MCP servers. An agent that has other `SupervisorGuardrails` keeps those.

        A model that is given by name, or for a whole run, can be asked again only if the run's `RunConfig` is
        attached too. That wraps its `model` and `model_provider`.
        """
        if isinstance(target, RunConfig):
            _wrap_model(target)
            if not isinstance(target.model_provider, RetryingProvider):
                target.model_provider = RetryingProvider(target.model_provider)
        elif isinstance(target, Agent):
            self._attach_all(target)
        else:
            raise ConfigError(f"attach: expected an agents.Agent or RunConfig, got {type(target).__name__}")
        return target

    def _attach_all(self, agent: Agent[Any]) -> None:
        waiting, seen = [agent], set()
        while waiting:
            if id(each := waiting.pop()) not in seen:
                seen.add(id(each))
                self._attach_one(each)
                waiting += _next_agents(each)

    def _attach_one(self, agent: Agent[Any]) -> None:
        if not isinstance(agent.hooks, _Hooks):
            agent.hooks = _Hooks(self, agent.hooks or AgentHooks())
        _wrap_model(agent)
        owners: list[Any] = [
            *(tool for tool in agent.tools if isinstance(tool, FunctionTool)),
            *agent.mcp_servers,
        ]
        for owner in owners:
            if _GUARDRAIL not in (guardrails := getattr(owner, "tool_input_guardrails", None) or ()):
                owner.tool_input_guardrails = [_GUARDRAIL, *guardrails]

    def _run_of(self, context: Context) -> Run:
        if context not in self._runs:
            self._runs[context] = Run(self._conversations, self._carried, context.usage)
        return self._runs[context]


class _Halted(Halted, AgentsException):
    """The SDK gives its own exceptions `run_data`, which has the run's items so far."""


class _Hooks(AgentHooks[Any]):
    """Calls the agent's `own` hooks too."""

    def __init__(self, guardrails: SupervisorGuardrails, own: AgentHooks[Any]) -> None:
        self._guardrails, self._own = guardrails, own

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._own, name)

    async def on_start(self, context: AgentHookContext[Any], agent: Agent[Any]) -> None:
        await self._own.on_start(context, agent)
        self._guardrails.attach(agent)  # It may have got more tools or handoffs since.

    async def on_handoff(self, context: Context, agent: Agent[Any], source: Agent[Any]) -> None:
        self._guardrails.attach(agent)
        await self._own.on_handoff(context, agent, source)

    async def on_llm_start(
        self,
        context: Context,
        agent: Agent[Any],
        system_prompt: str | None,
        input_items: list[TResponseInputItem],
    ) -> None:
        await self._own.on_llm_start(context, agent, system_prompt, input_items)
        self._guardrails._run_of(context).begin_turn(agent, system_prompt, input_items)

    async def on_llm_end(self, context: Context, agent: Agent[Any], response: ModelResponse) -> None:
        await self._own.on_llm_end(context, agent, response)
        run = self._guardrails._run_of(context)
        if (place := run.end_turn(response.output)) is None:
            return
        if run.is_over:
            del self._guardrails._runs[context]  # Its result has the context, and may be kept for long.
        if place.ruling.halt:
            raise _Halted(*place.ruling.halt)
        for call in response.output:
            if call.type == "function_call":
                _calls[_call_key(context, agent, call.call_id, call.arguments)] = place

    async def on_end(self, context: AgentHookContext[Any], agent: Agent[Any], output: Any) -> None:
        await self._own.on_end(context, agent, output)

    async def on_tool_start(self, context: Context, agent: Agent[Any], tool: Tool) -> None:
        await self._own.on_tool_start(context, agent, tool)

    async def on_tool_end(self, context: Context, agent: Agent[Any], tool: Tool, result: object) -> None:
        await self._own.on_tool_end(context, agent, tool, result)


def _wrap_model(owner: Agent[Any] | RunConfig) -> None:
    if isinstance(owner.model, Model) and not isinstance(owner.model, RetryingModel):
        owner.model = RetryingModel(owner.model)


def _next_agents(agent: Agent[Any]) -> Iterator[Agent[Any]]:
    """A run that is resumed in a new process may start at any of these. No public field leads to some."""
    for handoff in agent.handoffs:
        reference = getattr(handoff, "_agent_ref", None) if isinstance(handoff, Handoff) else None
        if isinstance(target := reference() if reference else handoff, Agent):
            yield target
    for tool in agent.tools:
        if isinstance(inner := getattr(tool, "_agent_instance", None), Agent):
            yield inner


def _call_key(context: Context, agent: Agent[Any], call_id: str, arguments: str) -> tuple[object, ...]:
    """A tool's context shares only `usage` with its run's, and not even that once the run has been stored."""
    return (call_id, hash(arguments), *(() if is_unique(call_id) else (id(context.usage), id(agent))))


async def _check_call(data: ToolInputGuardrailData) -> ToolGuardrailFunctionOutput:
    call = data.context
    place = _calls.get(_call_key(call, data.agent, call.tool_call_id, call.tool_arguments))
    if place and (note := place.ruling.refused.get(call.tool_call_id)):
        return ToolGuardrailFunctionOutput.reject_content(note)
    return ToolGuardrailFunctionOutput.allow()


_GUARDRAIL: ToolInputGuardrail[Any] = ToolInputGuardrail(_check_call, "loop-supervisor")
