"""How a retry's sampling differs from the request's."""

import re
from collections.abc import Mapping
from typing import Any, TypeGuard

from msgspec import Struct

from supervisor.providers import Provider

ALL, NO_PENALTIES, NOTHING = range(3)
"""How much of a retry's sampling a model takes. A refusal moves it one step on."""

_PENALTY = re.compile(r"penalty|^dry_|no_repeat|^repeat_")
_SEEDS = 2**31


class RetrySampling(Struct, frozen=True):
    """`changes` are laid over a request's options.

    A user's own `retry_options` go as they are. The defaults are `relative`: each is the least that a retry
    uses, and `usual_temperature` stands for one that the request leaves out.
    """

    changes: Mapping[str, Any] = {}
    relative: bool = False
    usual_temperature: float = 1.0
    number: int = 1
    """Which retry of the turn this is."""

    @property
    def has_penalties(self) -> bool:
        return any(map(_PENALTY.search, self.changes))

    def over(self, asked: Mapping[str, Any]) -> dict[str, Any]:
        """Return the options to lay over those that were `asked` for. None removes one."""
        options = dict(self.changes)
        if not (self.relative and options):
            return options
        for key, least in options.items():
            given = asked.get(key)
            given = self.usual_temperature if key == "temperature" and given is None else given
            if _is_number(least) and _is_number(given) and _rises_against_loops(key):
                options[key] = max(least, given)
        # Either of these would make the retry the same again, at any temperature.
        if asked.get("top_k") == 1:
            options["top_k"] = None
        if type(seed := asked.get("seed")) is int and seed >= 0:
            options["seed"] = (seed + self.number) % _SEEDS
        return options


def for_retry(
    provider: Provider, takes: int, number: int, *, delicate: bool, has_tools: bool
) -> RetrySampling:
    """The usual penalties are left out of a `delicate` retry, whose code or data they would damage.

    A server's own controls forbid long copies. A tool call often needs one, such as a path or the lines that
    it edits, so they are for requests without tools.
    """
    if takes == NOTHING:
        return RetrySampling()
    relative = provider.retry_options == provider._default_retry_options
    own = provider._own_sampling if relative and takes == ALL and not has_tools else None
    changes = own or provider.retry_options
    if not own and (delicate or takes == NO_PENALTIES):
        changes = {key: value for key, value in changes.items() if not _PENALTY.search(key)}
    return RetrySampling(changes, relative, provider._usual_temperature(), number)


def _rises_against_loops(key: str) -> bool:
    return key == "temperature" or key.endswith(("_penalty", "_multiplier", "_last_n"))


def _is_number(value: object) -> TypeGuard[float]:
    return type(value) in (int, float)
