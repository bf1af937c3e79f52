"""A config's fleet."""

import re
from typing import TYPE_CHECKING

import anyio

from supervisor._config.temporal import TemporalConfig
from supervisor._runtime.supervisor import Supervisor
from supervisor.errors import ConfigError

if TYPE_CHECKING:
    from supervisor.temporal import Fleet

_CONNECT_SECONDS = 10.0


async def join(supervisor: Supervisor, config: TemporalConfig, *, lazy: bool = False) -> "Fleet":
    """A `lazy` one connects when it is first needed. Raises `ConfigError`."""
    try:
        from temporalio.client import Client

        from supervisor.temporal import Fleet
    except ImportError:
        raise ConfigError("temporal: it needs an extra; install loop-supervisor[temporal]") from None
    if (key := config.api_key()) and (journal := supervisor._host.journal):
        journal.hide([key])
    try:
        with anyio.fail_after(_CONNECT_SECONDS):
            client = await Client.connect(
                config.address, namespace=config.namespace, api_key=key, tls=config.tls, lazy=lazy
            )
    except (RuntimeError, ValueError, TimeoutError) as error:
        said = re.findall(r'message: "([^"]+)"', str(error))
        cause = said[-1] if said else str(error) or "no answer"
        raise ConfigError(
            f"temporal.address: Temporal cannot be reached at {config.address}: {cause}"
        ) from None
    return Fleet(supervisor, client, task_queue=config.task_queue, takeover_seconds=config.takeover_seconds)
