"""An agent, in the shape of a function that a model can be told about."""

import re
from typing import Annotated, Any

from supervisor.errors import UsageError


class Delegable:
    """The base of `Agent`, for this layer, which cannot launch one."""

    name: str
    description: str | None


class Delegate:
    """It only describes the call. The run that makes the call launches `agent` as its child."""

    def __init__(self, agent: Delegable) -> None:
        self.agent = agent
        self.__name__ = re.sub(r"[^A-Za-z0-9_-]", "_", agent.name)[:64]
        self.__doc__ = agent.description or f"Give a task to the agent {agent.name!r}, and get its answer."

    async def __call__(
        self, task: Annotated[str, "What to do, with all that it needs to know. It sees nothing else."]
    ) -> Any:
        raise UsageError(f"{self.agent.name!r} is an agent; launch it, or use ctx.call inside a run")
