"""The description of an agent."""

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import Any, TypedDict, Unpack, overload

import anyio
from typing_extensions import TypeForm

from supervisor._agents.completion import finish_task
from supervisor._agents.context import Context
from supervisor._agents.lifecycle import Restart, Restarts
from supervisor._agents.outcome import OutputT
from supervisor._agents.output_type import OutputType, refuse_own_format
from supervisor._agents.spec import AgentSpec, choose_policy
from supervisor._turn.actors import Detector
from supervisor._turn.budget import Stop, check_stop
from supervisor.checks import Check
from supervisor.checks._checklist import Checklist
from supervisor.errors import ConfigError
from supervisor.policy import Policy, Preset
from supervisor.tools._toolbox import Toolbox, ToolEntry


class _Settings(TypedDict, total=False):
    """The keyword arguments of `Agent` that have no bearing on the type of its output."""

    provider: str | None
    instructions: str | None
    description: str | None
    tools: Sequence[ToolEntry]
    main: Callable[[Context], Awaitable[Any]] | None
    interactive: bool
    preset: Preset | None
    policy: Policy | None
    options: Mapping[str, Any] | None
    detectors: Sequence[Detector]
    stop: Stop
    checklist: Sequence[Check]
    restart: Restart
    max_restarts: int
    restart_seconds: float


class Agent(AgentSpec[OutputT]):
    """What to run. One `Agent` may be launched any number of times.

    Without `main` it is the built-in loop: generate, run the tools that were called, and repeat until a reply
    calls none.

    Args:
        name: What the agent is called in events and in the journal.
        provider: A name that was given to `Supervisor.register_provider`.
        instructions: The system prompt.
        description: What a model is told about this agent when it is another agent's tool.
        tools: Functions, `Tool`s, `MCP` servers and other agents. An agent is launched as a child for each
            call.
        output_type: The type of the output: a dataclass, a msgspec struct, a TypedDict or a Pydantic model,
            or a list or union of them. A JSON schema, given as a dict, gives plain data. An answer that does
            not fit goes back to the model with the error.
        main: Your own async function of a `Context`, in place of the built-in loop. What it returns is the
            run's output.
        interactive: Whether to wait for the next message after each answer.
        preset: Replaces the preset of its policy.
        policy: Replaces the parent's or the supervisor's policy.
        options: Request fields, which override those of whichever provider answers.
        detectors: Your own detectors.
        stop: The limits of the run and its children.
        checklist: The checks that must pass before its answer counts.
        restart: A `transient` agent is restarted when it fails, and a `permanent` one when it completes too.
        max_restarts: How many restarts it may have within `restart_seconds`. After that it fails, and so does
            its parent.
        restart_seconds: The period over which restarts are counted.
    """

    @overload
    def __init__(self, name: str, *, output_type: type[OutputT], **settings: Unpack[_Settings]) -> None: ...
    @overload
    def __init__(
        self, name: str, *, output_type: Mapping[str, Any] | None = None, **settings: Unpack[_Settings]
    ) -> None: ...
    @overload  # for unions and literals, which only newer type checkers can follow
    def __init__(
        self, name: str, *, output_type: TypeForm[OutputT], **settings: Unpack[_Settings]
    ) -> None: ...
    @overload
    def __init__(self, name: str, *, output_type: object, **settings: Unpack[_Settings]) -> None: ...
    def __init__(
        self,
        name: str,
        *,
        provider: str | None = None,
        instructions: str | None = None,
        description: str | None = None,
        tools: Sequence[ToolEntry] = (),
        output_type: Any = None,
        main: Callable[[Context], Awaitable[Any]] | None = None,
        interactive: bool = False,
        preset: Preset | None = None,
        policy: Policy | None = None,
        options: Mapping[str, Any] | None = None,
        detectors: Sequence[Detector] = (),
        stop: Stop = None,
        checklist: Sequence[Check] = (),
        restart: Restart = "temporary",
        max_restarts: int = 5,
        restart_seconds: float = 300.0,
    ) -> None:
        if not isinstance(name, str) or not name:
            raise ConfigError(f"an agent's name must be a non-empty string, not {name!r}")
        if main is None and provider is None:
            raise ConfigError(f"provider: agent {name!r} needs one, or a main function of its own")
        if not isinstance(provider, str | None):
            raise ConfigError("provider: expected the name that was given to register_provider")
        for setting, text in (("instructions", instructions), ("description", description)):
            if not isinstance(text, str | None):
                raise ConfigError(f"{setting}: expected a string, got {type(text).__name__}")
        if main is not None and not callable(main):
            raise ConfigError("main: expected an async function that takes a Context")
        if main is not None and interactive:
            raise ConfigError("interactive: only the built-in loop uses it; call ctx.receive() in main")
        if not isinstance(tools, Iterable) or isinstance(tools, str | Mapping):
            raise ConfigError("tools: expected a list of functions")
        self.name = name
        self.provider = provider
        self.instructions = instructions
        self.description = description
        self.main = main
        self.interactive = interactive
        self.preset = preset
        self.policy = policy
        self.options = check_options(options)
        self.detectors = check_detectors(detectors)
        self.stop = check_stop(stop)
        self.output_type = output_type
        self._output_type = None if output_type is None else OutputType(output_type)
        if self._output_type:
            refuse_own_format(self.options, f"agent {name!r}")
        self._restarts = Restarts(restart, max_restarts, restart_seconds)
        self._checklist = Checklist(checklist)
        # A model that has no other tool may not be able to call one.
        self._finishes_by_tool = main is None and bool(self._checklist) and bool(tools)
        self._toolbox = Toolbox([*tools, finish_task] if self._finishes_by_tool else tools)
        for child in self._toolbox.agents:
            if isinstance(child, AgentSpec) and (child.interactive or child._restarts.kind == "permanent"):
                why = "interactive" if child.interactive else "permanent"
                raise ConfigError(f"tools: agent {child.name!r} is {why}, so a call to it would never return")
        choose_policy(Policy(), policy, preset)


def check_detectors(detectors: Sequence[Detector]) -> tuple[Detector, ...]:
    if callable(detectors) or not all(map(callable, detectors)):
        raise ConfigError("detectors: expected a list of functions that take a Draft")
    return tuple(detectors)


def check_options(options: Mapping[str, Any] | None) -> dict[str, Any]:
    if not isinstance(options, Mapping | None):
        raise ConfigError(f"options: expected a mapping of request fields, got {type(options).__name__}")
    return dict(options or {})


def stand_in(name: str) -> Agent:
    """Make an agent that does nothing, so that a run whose own agent is unknown here can be ended."""
    return Agent(name, main=lambda _: anyio.sleep_forever())


def by_name(agents: Agent | Sequence[Agent]) -> dict[str, Agent]:
    agents = [agents] if isinstance(agents, Agent) else agents
    if not isinstance(agents, list | tuple) or not all(isinstance(agent, Agent) for agent in agents):
        raise ConfigError("agents: expected a list of the Agents whose runs are to be resumed")
    found: dict[str, Agent] = {}
    for agent in agents:
        if found.setdefault(agent.name, agent) is not agent:
            raise ConfigError(f"agents: two are named {agent.name!r}, and a run knows its agent by name")
    return found
