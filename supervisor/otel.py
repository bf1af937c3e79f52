"""OpenTelemetry spans for a supervisor's runs. Needs the `otel` extra."""

from typing import TYPE_CHECKING

from supervisor._agents.supervisor import Supervisor
from supervisor._extras import install_hint
from supervisor.errors import ConfigError, UsageError

if TYPE_CHECKING:
    from opentelemetry.trace import TracerProvider

__all__ = ["instrument"]


def instrument(
    supervisor: Supervisor, *, tracer_provider: "TracerProvider | None" = None, content: bool = False
) -> None:
    """Trace the supervisor's runs from now until it closes, by default with the global provider.

    Spans end on the event loop, so the provider should export them with a `BatchSpanProcessor`. They hold
    no model text, notes or error texts unless `content` is set.
    """
    try:
        from supervisor._telemetry.spans import Spans
    except ImportError as error:
        raise ConfigError(f"tracing needs OpenTelemetry ({error}); {install_hint('otel')}") from None
    if not isinstance(supervisor, Supervisor):
        raise ConfigError(f"supervisor: expected a Supervisor, not {type(supervisor).__name__}")
    if tracer_provider is not None and not hasattr(tracer_provider, "get_tracer"):
        raise ConfigError(f"tracer_provider: expected a TracerProvider, not {type(tracer_provider).__name__}")
    if any(isinstance(listener, Spans) for listener in supervisor._runtime.events.listeners):
        raise UsageError("this Supervisor is already instrumented; call instrument once")
    Spans(supervisor, tracer_provider, content)
