"""Connecting to the Temporal fleet that a config names."""

import logging
import math
import re
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

import anyio

from supervisor._agents.supervisor import Supervisor
from supervisor._cli.text import complain
from supervisor._config.temporal import TemporalConfig
from supervisor._extras import install_hint
from supervisor._secrets import looks_like_a_key
from supervisor.errors import ConfigError

if TYPE_CHECKING:
    from supervisor.temporal import Fleet

_CONNECT_SECONDS = 10.0
_QUIET_SECONDS = 30.0
_TLS_FAULTS = {
    "UnknownIssuer": "its certificate is from an unknown authority; name that one's in tls_ca_file",
    "NotValidForName": "its certificate is for another name; use that address, or set tls_server_name",
    "InvalidContentType": "it does not speak TLS; to connect without, and send any key in the clear, "
    "set tls = false",
}
"""By the names of rustls's errors."""


async def join(supervisor: Supervisor, config: TemporalConfig, *, lazy: bool = False) -> "Fleet":
    """Connect to Temporal, or raise `ConfigError`. With `lazy`, connect only on first use."""
    try:
        from temporalio import runtime
        from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
        from temporalio.client import Client
        from temporalio.service import RPCError, RPCStatusCode, TLSConfig

        from supervisor.temporal._fleet import Fleet, gist
    except ImportError:
        raise ConfigError(f"temporal: it needs an extra; {install_hint('temporal')}") from None
    if (key := config.api_key()) and looks_like_a_key(key):
        supervisor._runtime.secrets.add([key])
    tls = TLSConfig(
        server_root_ca_cert=config.pem("tls_ca_file"),
        domain=config.tls_server_name,
        client_cert=config.pem("tls_cert_file"),
        client_private_key=config.pem("tls_key_file"),
    )
    log = logging.Logger("temporal")
    log.addHandler(_ThrottledWarnings(gist))
    logs = runtime.LoggingConfig(runtime.LoggingConfig.default.filter, runtime.LogForwardingConfig(log))
    try:
        with anyio.fail_after(_CONNECT_SECONDS):
            client = await Client.connect(
                config.address,
                namespace=config.namespace,
                api_key=key,
                tls=tls if config.uses_tls else False,
                lazy=lazy,
                runtime=runtime.Runtime(telemetry=runtime.TelemetryConfig(logging=logs)),
            )
            if not lazy:
                asking = DescribeNamespaceRequest(namespace=config.namespace)
                await client.workflow_service.describe_namespace(asking)
    except RPCError as error:  # Any other may be a key that can submit, and no more.
        if error.status == RPCStatusCode.NOT_FOUND:
            raise ConfigError(
                f"temporal.namespace: Temporal at {config.address} has no namespace {config.namespace!r}"
            ) from None
    except (RuntimeError, ValueError, TimeoutError) as error:
        why = _explain(gist(error), config)
        raise ConfigError(
            f"temporal.address: Temporal cannot be reached at {config.address}: {why}"
        ) from None
    return Fleet(supervisor, client, task_queue=config.task_queue, takeover_seconds=config.takeover_seconds)


def _explain(said: str, config: TemporalConfig) -> str:
    if known := next((meaning for name, meaning in _TLS_FAULTS.items() if name in said), None):
        return known
    if not re.search(
        "transport error|connection (reset|closed)|broken pipe|alert|cancel", said, re.IGNORECASE
    ):
        return said or "no answer"
    if not config.uses_tls:
        return f"{said}; if it expects TLS, set tls = true"
    return f"{said}; if it expects a client's certificate, check tls_cert_file and tls_key_file"


class _ThrottledWarnings(logging.Handler):
    """In an outage, Temporal's client complains of every try of every run's heartbeat."""

    def __init__(self, gist: Callable[[str], str]) -> None:
        super().__init__()
        self._gist, self._last = gist, -math.inf

    def emit(self, record: logging.LogRecord) -> None:
        if (now := time.monotonic()) > self._last + _QUIET_SECONDS:
            self._last = now
            complain("warning", f"Temporal: {self._gist(record.getMessage())}")
