"""The `agents` key of an agent, which makes other agents its tools."""

from collections.abc import Mapping, Sequence
from graphlib import CycleError, TopologicalSorter

from supervisor._config.tables import key
from supervisor.errors import ConfigError


def build_order(specialists: Mapping[str, Sequence[str]]) -> list[str]:
    """Order the agents so that each comes after those that are its tools."""
    try:
        return list(TopologicalSorter(specialists).static_order())
    except CycleError as error:
        cycle = error.args[1][::-1]
        raise ConfigError(
            f"{key('agents', cycle[-2])}.agents: the agents are circular ({' -> '.join(cycle)}); "
            f"remove {cycle[-1]!r} from this list"
        ) from None
