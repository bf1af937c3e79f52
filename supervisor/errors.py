"""Errors. A caller's mistakes, providers' failures and halts are separate types."""

from contextlib import suppress
from typing import Literal

__all__ = [
    "ConfigError",
    "FaultKind",
    "HaltReason",
    "Halted",
    "JournalError",
    "ProviderError",
    "ProvidersUnavailable",
    "SupervisorError",
    "UsageError",
]

FaultKind = Literal[
    "connection",  # refused, reset, or the name did not resolve
    "rate_limit",  # waiting helps
    "server",  # 5xx, or an error inside a 200
    "truncated",  # the stream ended without its terminal marker, or could not be decoded
    "stall",  # no content for `stall_seconds`
    "quota",  # out of credit: waiting does not help
    "auth",  # the key was refused
    "unavailable",  # the model does not exist or cannot be loaded: waiting does not help
    "context_overflow",  # this request is too long for this provider
    "bad_request",  # this provider refuses this request
    "invalid_call",  # the model wrote a tool call that its server could not accept
    "spend_cap",  # this provider has cost as much as it may today
]
"""Why a request to a provider failed."""

HaltReason = Literal[
    "loop",
    "max_turns",
    "max_tokens",
    "max_cost",
    "max_time",
    "stop_condition",
    "monitor_failed",
    "invalid_output",
]
"""Why the supervisor halted a run."""


class SupervisorError(Exception):
    """Base class of every error that this package raises."""


class ConfigError(SupervisorError, ValueError):
    """A setting, tool or message is invalid. The text names the cause and the fix."""


class UsageError(SupervisorError, RuntimeError):
    """A call came at the wrong time, such as a message to a run that has ended."""


class JournalError(SupervisorError):
    """The journal cannot be read or written. What it had committed is still there."""


class ProviderError(SupervisorError):
    """One request to one provider failed. `retry_after` is the provider's own hint, in seconds."""

    def __init__(
        self, kind: FaultKind, message: str, *, status: int | None = None, retry_after: float | None = None
    ) -> None:
        super().__init__(message)
        self.kind: FaultKind = kind
        """Why it failed."""
        self.status = status
        """The HTTP status, if there was one."""
        self.retry_after = retry_after


class ProvidersUnavailable(SupervisorError):
    """No provider in the chain could answer. `errors` holds the last error of each."""

    def __init__(self, errors: dict[str, ProviderError]) -> None:
        causes = "; ".join(f"{name}: {error} ({error.kind})" for name, error in errors.items())
        super().__init__(f"no provider could answer. {causes}")
        self.errors = errors


class Halted(SupervisorError):
    """The supervisor stopped a conversation. A new message from a person reopens it."""

    def __init__(self, reason: HaltReason, detail: str) -> None:
        super().__init__(detail)
        self.reason: HaltReason = reason
        """A short code for why, such as `loop`."""

    def __reduce__(self) -> tuple[type["Halted"], tuple[HaltReason, str]]:
        """A copy is a plain `Halted`, since an SDK's or a framework's subclass may not be importable."""
        return Halted, (self.reason, str(self))


def describe(error: BaseException) -> str:
    """An error's type and message. A group gives all of its members."""
    if isinstance(error, BaseExceptionGroup):
        return "; ".join(map(describe, error.exceptions))
    message = ""
    with suppress(Exception):
        message = str(error)
    return f"{type(error).__name__}: {message}" if message else type(error).__name__
