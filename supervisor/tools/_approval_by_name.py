"""The `approval` setting of a set of tools, such as a workspace or an MCP server."""

from collections.abc import Mapping, Sequence
from typing import TypeAlias

from supervisor.errors import ConfigError
from supervisor.tools._approval import Approval, check_approval

ApprovalChoice: TypeAlias = bool | Sequence[str] | Mapping[str, Approval]


class ApprovalByName:
    """`named` has each tool that the setting names, which its owner must check against those it has.

    Any other tool has the `default`.
    """

    def __init__(self, given: ApprovalChoice, seconds: float | None) -> None:
        self.default = given is True
        self.named = _by_name(given)
        self.seconds = seconds
        for name, approval in self.named.items():
            try:
                check_approval(approval, None)
            except ConfigError as error:
                raise about(name, error) from None
        check_approval(self.default or any(each is not False for each in self.named.values()), seconds)


def about(name: str, error: ConfigError) -> ConfigError:
    """Add a tool's name to the key of an error about its `approval`."""
    return ConfigError(f"approval.{name}{str(error).removeprefix('approval')}")


def _by_name(given: object) -> dict[str, Approval]:
    if isinstance(given, bool):
        return {}
    if isinstance(given, Mapping | list | tuple | set | frozenset) and all(isinstance(n, str) for n in given):
        return dict(given) if isinstance(given, Mapping) else dict.fromkeys(given, True)
    raise ConfigError(
        f"approval: {given!r:.80} is not valid; use true for every tool, a list of the tools' names, "
        "or a mapping from each name to true or a function"
    )
