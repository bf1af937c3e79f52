"""Which of a tool's calls must wait for a person."""

import functools
import inspect
from collections.abc import Callable, Collection, Mapping
from inspect import Parameter
from typing import Any, TypeAlias

from supervisor._validation import positive
from supervisor.errors import ConfigError
from supervisor.tools._running import run_within

Approval: TypeAlias = bool | Callable[..., Any]

_DECIDE_SECONDS = 30.0
_WHOLE = frozenset({"arguments", "args"})


class ApprovalRule:
    """`seconds` is how long a person has to answer. `parameters` are those that the tool declares.

    A function gets the arguments that it names. If its only parameter is one of `_WHOLE`, and the tool has
    none of that name, it gets them all in a dict. Any other name is refused, since a guess could let a call
    through.
    """

    def __init__(
        self, approval: Approval, seconds: float | None, parameters: Collection[str], *, takes_others: bool
    ) -> None:
        self.seconds = seconds
        self._function = approval if callable(approval) else None
        self._names: list[str] = []
        self._takes_rest = self._takes_dict = False
        if self._function:
            self._read_parameters(self._function, parameters, takes_others)

    async def applies(self, arguments: Mapping[str, Any]) -> bool:
        """A function that fails or hangs has not cleared the call, so a person is asked."""
        if self._function is None:
            return True
        if self._takes_dict:
            ask = functools.partial(self._function, dict(arguments))
        else:
            given = {
                name: each for name, each in arguments.items() if self._takes_rest or name in self._names
            }
            ask = functools.partial(self._function, **given)
        outcome = await run_within(_DECIDE_SECONDS, ask, "approval")
        try:
            return outcome is None or bool(outcome.unwrap())
        except BaseException:  # It is the function's own error, and never this task's cancellation.
            return True

    def _read_parameters(
        self, function: Callable[..., Any], known: Collection[str], takes_others: bool
    ) -> None:
        try:
            own = list(inspect.signature(function).parameters.values())
        except (TypeError, ValueError) as error:
            raise ConfigError(f"approval: its signature cannot be read ({error})") from None
        named = [each for each in own if each.kind not in (Parameter.VAR_KEYWORD, Parameter.VAR_POSITIONAL)]
        required = [each.name for each in named if each.default is Parameter.empty]
        self._names = [each.name for each in named]
        self._takes_rest = any(each.kind is Parameter.VAR_KEYWORD for each in own)
        self._takes_dict = len(own) == len(named) == 1 and named[0].name in _WHOLE.difference(known)
        if any(each.kind is Parameter.VAR_POSITIONAL for each in own) and not self._takes_rest:
            raise ConfigError("approval: the function gets the arguments by name; use **arguments")
        if takes_others or self._takes_dict:
            return
        # One default may be the function's own setting. With nothing else, it is more likely a misspelling.
        reads_the_call = self._takes_rest or any(name in known for name in self._names)
        for name in required if reads_the_call else self._names:
            if name not in known:
                raise ConfigError(
                    f"approval: the function takes {name!r}, which the tool does not; "
                    f"name some of the tool's parameters ({', '.join(known) or 'it has none'}), "
                    "or take `arguments` to get them all in a dict"
                )


def check_approval(approval: Approval, seconds: float | None) -> None:
    if not (isinstance(approval, bool) or (callable(approval) and not inspect.isclass(approval))):
        raise ConfigError(
            f"approval: {approval!r} is not valid; use true, false or a function of the arguments"
        )
    if seconds is not None:
        positive("approval_seconds", seconds)
        if approval is False:
            raise ConfigError("approval_seconds: no call waits for approval; set approval too")
