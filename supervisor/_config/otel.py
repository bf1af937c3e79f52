"""The `[otel]` table."""

import os
from importlib.util import find_spec

from msgspec import Struct
from msgspec.structs import replace

from supervisor._config.tables import Table, read_struct
from supervisor._extras import install_hint
from supervisor._validation import read_base
from supervisor.errors import ConfigError

_MODULES = ("opentelemetry.sdk.trace", "opentelemetry.exporter.otlp.proto.http")
_PROTOCOLS = ("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "OTEL_EXPORTER_OTLP_PROTOCOL")
_ROUTE = "/v1/traces"


class OtelConfig(Struct, frozen=True):
    """Sends spans to an OpenTelemetry collector over HTTP. It needs the `otel` extra."""

    endpoint: str | None = None
    """The collector's address, to which `/v1/traces` is added if it is missing. The default is
    `OTEL_EXPORTER_OTLP_ENDPOINT`, or else `http://localhost:4318`.
    """
    service_name: str | None = None
    """The service's name in traces. The default is `OTEL_SERVICE_NAME`, or else `loop-supervisor`."""
    content: bool = False
    """Adds replies, notes and error texts to spans, up to 16,000 characters each. Prompts, tool arguments and
    tool results are never sent.
    """


def read_otel(table: Table | None) -> OtelConfig | None:
    """Gives None if tracing is off, and an `endpoint` with its whole path."""
    if table is None:
        return None
    given = read_struct(table, OtelConfig, "otel")
    if given.endpoint is not None:
        base = read_base(given.endpoint, "otel.endpoint", "http://127.0.0.1:4318")
        given = replace(given, endpoint=base.removesuffix(_ROUTE) + _ROUTE)
    if _variable("OTEL_SDK_DISABLED") == "true" or _variable("OTEL_TRACES_EXPORTER") == "none":
        return None
    if not all(map(_is_installed, _MODULES)):
        raise ConfigError(f"otel: tracing needs the OpenTelemetry SDK; {install_hint('otel')}")
    protocol = next(filter(_variable, _PROTOCOLS), None)
    if given.endpoint is None and protocol and _variable(protocol) == "grpc":
        raise ConfigError(
            f"otel: {protocol} is grpc, but spans go over HTTP; give the collector's HTTP address as endpoint"
        )
    return given


def _variable(name: str) -> str:
    return os.environ.get(name, "").strip().lower()


def _is_installed(module: str) -> bool:
    try:
        return find_spec(module) is not None
    except ImportError:
        return False
