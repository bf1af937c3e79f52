"""What all checks share."""

import os
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Collection, Sequence
from pathlib import Path
from typing import TypeAlias

from msgspec import Struct

from supervisor.errors import ConfigError

TIMEOUT_SECONDS = 600.0
_NAME_CHARS = 80
_LISTED = 30


class Claim(Struct, frozen=True):
    """An agent's final answer, this check's own baseline, and the names that the host has marked."""

    output: str
    baseline: str | None
    satisfied: Collection[str]


class Item(ABC):
    """One item of a checklist. It holds settings only, so any number of runs may share it."""

    def __init__(self, name: str | None, default: str) -> None:
        if name is None:
            name = " ".join(default.split())
            name = name if len(name) <= _NAME_CHARS else name[: _NAME_CHARS - 3] + "..."
        if not isinstance(name, str) or not name.strip():
            raise ConfigError(f"name: {name!r} cannot name a check; use a string that is not empty")
        self.name = name

    async def _baseline(self) -> str | None:
        """What to remember from the start of a run, if anything."""
        return None

    @abstractmethod
    async def _missing(self, claim: Claim) -> str | None:
        """What is missing, or None if the item is met. It ends within a time limit of its own."""

    def __repr__(self) -> str:
        return f"{type(self).__name__}(name={self.name!r})"


Verdict: TypeAlias = bool | str | None
Check: TypeAlias = Item | Callable[[str], Verdict | Awaitable[Verdict]]
"""A built-in check, or a function of the answer: True or None passes, and False or a string fails."""


class Marked(Item):
    """Met once the host has marked `name` as satisfied."""

    def __init__(self, name: str) -> None:
        super().__init__(name, "")

    async def _missing(self, claim: Claim) -> str | None:
        return None if self.name in claim.satisfied else f"{self.name!r} has not been marked as satisfied."


def absolute(folder: str | os.PathLike[str]) -> Path:
    """The folder need not exist yet, since making it may be the agent's task."""
    path = os.fspath(folder) if isinstance(folder, os.PathLike) else folder
    if not isinstance(path, str) or not path or "\0" in path:
        raise ConfigError(f"folder: {folder!r} is not a path; give a folder's path, such as '.'")
    return Path(os.path.expanduser(path)).absolute()


def listing(lines: Sequence[str], separator: str = "\n") -> str:
    more = [f"... and {len(lines) - _LISTED:,} more"] if len(lines) > _LISTED else []
    return separator.join([*lines[:_LISTED], *more])
