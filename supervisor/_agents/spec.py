"""The part of an agent's description that its run reads."""

from collections.abc import Awaitable, Callable
from typing import Any, Generic

from msgspec.structs import replace

from supervisor._agents.lifecycle import Restarts
from supervisor._agents.outcome import OutputT
from supervisor._agents.output_type import OutputType
from supervisor._turn.actors import Detector
from supervisor.checks._checklist import Checklist
from supervisor.errors import ConfigError
from supervisor.policy import Policy, Preset
from supervisor.stop import Condition
from supervisor.tools._delegate import Delegable
from supervisor.tools._toolbox import Toolbox


class AgentSpec(Delegable, Generic[OutputT]):
    """The base of `Agent`, for the layers below it: an `Agent` names `Context`, which launches agents."""

    provider: str | None
    instructions: str | None
    main: Callable[[Any], Awaitable[Any]] | None
    interactive: bool
    preset: Preset | None
    policy: Policy | None
    options: dict[str, Any]
    detectors: tuple[Detector, ...]
    stop: Condition | None
    _output_type: OutputType | None
    _restarts: Restarts
    _checklist: Checklist
    _finishes_by_tool: bool
    _toolbox: Toolbox


def choose_policy(inherited: Policy, policy: Policy | None, preset: Preset | None) -> Policy:
    if not isinstance(policy, Policy | None):
        raise ConfigError(f"policy: expected a Policy, got {type(policy).__name__}")
    policy = policy or inherited
    if preset is not None and preset != policy.preset:
        Policy(preset=preset)  # older msgspec's replace() does not validate
        policy = replace(policy, preset=preset)
    return policy
