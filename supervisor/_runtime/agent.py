"""The description of an agent."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from supervisor._runtime.monitors import Detector
from supervisor.errors import ConfigError
from supervisor.policy import Policy, Preset
from supervisor.tools._toolbox import Toolbox

if TYPE_CHECKING:
    from supervisor._runtime.context import Context


class Agent:
    """What to run. One `Agent` may be launched any number of times.

    Without `main` it is the built-in loop: generate, run the tools that were called, and repeat until a
    reply calls none. An `interactive` one then waits for the next message. With `main`, that function
    is the agent, and what it returns is the run's output.

    `policy` replaces the parent's or the supervisor's, and `preset` replaces that policy's preset.
    `options` are laid over those of whichever provider answers.
    """

    def __init__(
        self,
        name: str,
        *,
        provider: str | None = None,
        instructions: str | None = None,
        tools: Sequence[Callable[..., Any]] = (),
        main: "Callable[[Context], Awaitable[Any]] | None" = None,
        interactive: bool = False,
        preset: Preset | None = None,
        policy: Policy | None = None,
        options: Mapping[str, Any] | None = None,
        detectors: Sequence[Detector] = (),
    ) -> None:
        if not isinstance(name, str) or not name:
            raise ConfigError(f"an agent's name must be a non-empty string, not {name!r}")
        if main is None and provider is None:
            raise ConfigError(f"provider: agent {name!r} needs one, or a main function of its own")
        if not isinstance(provider, str | None):
            raise ConfigError("provider: expected the name that was given to register_provider")
        if not isinstance(instructions, str | None):
            raise ConfigError(f"instructions: expected a string, got {type(instructions).__name__}")
        if main is not None and not callable(main):
            raise ConfigError("main: expected an async function that takes a Context")
        if main is not None and interactive:
            raise ConfigError("interactive: only the built-in loop uses it; call ctx.receive() in main")
        if callable(tools) or isinstance(tools, str):
            raise ConfigError("tools: expected a list of functions")
        self.name = name
        self.provider = provider
        self.instructions = instructions
        self.main = main
        self.interactive = interactive
        self.preset = preset
        self.policy = policy
        self.options = check_options(options)
        self.detectors = check_detectors(detectors)
        self._toolbox = Toolbox(tools)
        choose_policy(Policy(), policy, preset)


def choose_policy(inherited: Policy, policy: Policy | None, preset: Preset | None) -> Policy:
    if not isinstance(policy, Policy | None):
        raise ConfigError(f"policy: expected a Policy, got {type(policy).__name__}")
    policy = policy or inherited
    if preset is not None and preset != policy.preset:
        Policy(preset=preset)  # older msgspec's replace() does not validate
        policy = replace(policy, preset=preset)
    return policy


def check_detectors(detectors: Sequence[Detector]) -> tuple[Detector, ...]:
    if callable(detectors) or not all(map(callable, detectors)):
        raise ConfigError("detectors: expected a list of functions that take a Draft")
    return tuple(detectors)


def check_options(options: Mapping[str, Any] | None) -> dict[str, Any]:
    if not isinstance(options, Mapping | None):
        raise ConfigError(f"options: expected a mapping of request fields, got {type(options).__name__}")
    return dict(options or {})
