"""A function, with the settings under which a model may call it."""

import copy
import functools
import inspect
import re
from collections.abc import Callable
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypedDict, TypeVar, Unpack, cast, overload

from supervisor._validation import at_least, boolean, positive
from supervisor.errors import ConfigError
from supervisor.tools._approval import Approval, check_approval
from supervisor.tools._delegate import Delegable, Delegate

P = ParamSpec("P")
Q = ParamSpec("Q")
R = TypeVar("R")

TIMEOUT_SECONDS = 3600.0
MAX_RESULT_CHARS = 100_000
MIN_RESULT_CHARS = 100  # Leaves room to say that the result was clipped.
_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")


class Tool(Generic[P, R]):
    """A sync or async function with its settings. Calling a `Tool` just calls the function.

    A tool that wraps another keeps that one's `approval`, unless it is given its own.

    Args:
        function: The function, or an `Agent`, which each call then launches as a child of the calling run.
        name: What the model calls it. The default is the function's name.
        description: What the model is told about it. The default is the function's docstring.
        poll: Whether the tool waits on something, so that its repeats are limited by time and not by a count.
        idempotent: Whether it is safe to run twice, so that a call that a crash interrupted is run again.
        timeout_seconds: How long one call may take before it fails.
        max_result_chars: The longest result, which is at least 100. A longer one keeps its head and tail.
        approval: Whether each call waits for a person, or a function of the arguments that says so.
        approval_seconds: How long a call waits for a person before it is denied. The default is no limit.
    """

    def __init__(
        self,
        function: Callable[P, R] | Delegable,
        *,
        name: str | None = None,
        description: str | None = None,
        poll: bool = False,
        idempotent: bool = False,
        timeout_seconds: float = TIMEOUT_SECONDS,
        max_result_chars: int = MAX_RESULT_CHARS,
        approval: Approval | None = None,
        approval_seconds: float | None = None,
    ) -> None:
        if isinstance(function, Delegable):
            function = cast(Callable[P, R], Delegate(function))
        if isinstance(function, staticmethod | classmethod):
            raise ConfigError(f"@{type(function).__name__} is under @tool; put it above @tool")
        if not callable(function) or inspect.isclass(function):
            raise ConfigError(f"{function!r} cannot be a tool; give a function or a callable object")
        if name is None:
            name = function_name(function)
        if not isinstance(name, str) or not _NAME.fullmatch(name):
            raise ConfigError(
                f"name: {name!r} cannot name a tool; use tool(function, name=...) "
                "with 1 to 64 ASCII letters, digits, '_' or '-'"
            )
        if description is not None and not isinstance(description, str):
            raise ConfigError(f"description: {description!r} is not text; use a string")
        self.function: Callable[P, R] = function.function if isinstance(function, Tool) else function
        self.name = name
        self.description = description
        self.poll = boolean("poll", poll)
        self.idempotent = boolean("idempotent", idempotent)
        self.timeout_seconds = positive("timeout_seconds", timeout_seconds)
        self.max_result_chars = at_least(MIN_RESULT_CHARS, "max_result_chars", max_result_chars)
        if approval is None and (inner := _wrapped_tool(function)):
            approval = inner.approval
            approval_seconds = inner.approval_seconds if approval_seconds is None else approval_seconds
        self.approval: Approval = False if approval is None else approval
        self.approval_seconds: float | None = approval_seconds
        check_approval(self.approval, approval_seconds)
        if isinstance(self.function, Delegate) and timeout_seconds != TIMEOUT_SECONDS:
            raise ConfigError("timeout_seconds: an agent has limits of its own; give it a stop condition")
        functools.update_wrapper(self, self.function, updated=())

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.function(*args, **kwargs)

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> Self: ...
    @overload
    def __get__(
        self: "Tool[Concatenate[Any, Q], R]", instance: object, owner: type | None = None
    ) -> "Tool[Q, R]": ...
    def __get__(self, instance: object, owner: type | None = None) -> Any:
        if instance is None or not inspect.isfunction(self.function):
            return self
        bound = copy.copy(self)
        bound.function = self.function.__get__(instance, owner)
        return functools.update_wrapper(bound, bound.function, updated=())

    def __repr__(self) -> str:
        return f"Tool({self.name!r})"


class _Settings(TypedDict, total=False):
    """The keyword arguments of `Tool`, which are also its attributes."""

    name: str | None
    description: str | None
    poll: bool
    idempotent: bool
    timeout_seconds: float
    max_result_chars: int
    approval: Approval | None
    approval_seconds: float | None


@overload
def tool(function: Callable[P, R], /, **settings: Unpack[_Settings]) -> Tool[P, R]: ...
@overload
def tool(function: Delegable, /, **settings: Unpack[_Settings]) -> Tool[[str], Any]: ...
@overload
def tool(**settings: Unpack[_Settings]) -> Callable[[Callable[P, R]], Tool[P, R]]: ...
def tool(function: Callable[..., Any] | Delegable | None = None, /, **settings: Any) -> Any:
    """Make a `Tool`, as `@tool` or `@tool(poll=True)`. A function needs this only to change a default."""
    return functools.partial(Tool, **settings) if function is None else Tool(function, **settings)


def as_tool(given: Callable[..., Any] | Delegable) -> Tool[..., Any]:
    """`given` as a `Tool`. A partial or a bound class method of a `Tool` keeps that tool's settings."""
    if isinstance(given, Tool):
        return given
    inner = given.func if isinstance(given, functools.partial) else getattr(given, "__func__", None)
    return Tool(given, **_settings(inner)) if isinstance(inner, Tool) else Tool(given)


def with_settings(given: Tool[..., Any], changes: dict[str, Any]) -> Tool[..., Any]:
    """A copy of `given` with some settings changed."""
    return Tool(given.function, **_settings(given) | changes)


def _wrapped_tool(function: object) -> Tool[..., Any] | None:
    """Look through partials, methods and decorators, so that none of them removes a need for approval."""
    for _ in range(100):  # A mock has every attribute.
        if function is None or isinstance(function, Tool):
            return function
        if isinstance(function, functools.partial):
            function = function.func
        else:
            function = (
                function.__func__ if inspect.ismethod(function) else getattr(function, "__wrapped__", None)
            )
    return None


def _settings(given: Tool[..., Any]) -> dict[str, Any]:
    return {name: getattr(given, name) for name in _Settings.__annotations__}


def function_name(function: object) -> str:
    while isinstance(function, functools.partial) and not hasattr(function, "__name__"):
        function = function.func
    if isinstance(function, Tool):
        return function.name
    return getattr(function, "__name__", type(function).__name__)
