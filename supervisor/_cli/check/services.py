"""Reaching Temporal, the webhooks' hosts and the collector of spans. Nothing is submitted or sent."""

from functools import partial
from urllib.parse import urlsplit

import anyio

from supervisor._agents.supervisor import Supervisor
from supervisor._cli import fleet
from supervisor._cli.check.checks import Check, Plan, Result, failed, passed
from supervisor._config.journal import read_journal
from supervisor._config.loading import fleet_of
from supervisor._config.otel import read_otel
from supervisor._config.tables import Table
from supervisor._config.temporal import TemporalConfig, read_temporal
from supervisor._config.webhooks import read_webhooks
from supervisor._journal.location import IN_MEMORY
from supervisor._secrets import looks_like_a_key
from supervisor._telemetry.webhook import Webhook
from supervisor.errors import ConfigError
from supervisor.providers._endpoint import proxy_for


def plan_temporal(plan: Plan, table: Table | None, journal: str | bool) -> None:
    if config := plan.load("temporal", partial(read_temporal, table, plan.folder)):
        plan.load("temporal", lambda: fleet_of(read_journal(journal, plan.folder), config))
        plan.add(Check("temporal", partial(_try_temporal, plan, config)))


async def _try_temporal(plan: Plan, config: TemporalConfig) -> Result:
    plan.secrets.add(filter(looks_like_a_key, [config.api_key() or ""]))
    try:
        await fleet.join(Supervisor(journal=IN_MEMORY), config)  # The real journal has its own check.
    except ConfigError as error:
        if str(error).startswith("temporal.address") and ";" not in str(error):
            return failed(f"{error}; start it, or correct the address")
        raise
    return passed(f"connected to {config.address}, for the namespace {config.namespace!r}")


def plan_webhooks(plan: Plan, tables: object) -> None:
    if not isinstance(tables, list):
        plan.load("webhooks", partial(read_webhooks, tables))
        return
    for number, table in enumerate(tables):
        subject = f"webhooks[{number}]"
        if webhook := plan.load(subject, partial(_read_webhook, table, subject)):
            plan.secrets.add(webhook.secrets)
            plan.add(Check(subject, partial(_try_to_connect, webhook.url)))


def _read_webhook(table: object, subject: str) -> Webhook:
    try:
        return read_webhooks([table])[0]
    except ConfigError as error:
        raise ConfigError(str(error).replace("webhooks[0]", subject, 1)) from None


def plan_otel(plan: Plan, table: Table | None) -> None:
    failures = plan.failures
    config = plan.load("otel", partial(read_otel, table))
    if config and config.endpoint:
        plan.add(Check("otel", partial(_try_to_connect, config.endpoint)))
    elif config:
        plan.add(Check("otel", passed("the SDK is installed, and the OTEL_ variables say where spans go")))
    elif table is not None and plan.failures == failures:
        plan.add(Check("otel", Result("warn", "OTEL_SDK_DISABLED or OTEL_TRACES_EXPORTER turns it off")))


async def _try_to_connect(address: str) -> Result:
    """No part of the address is shown, since a webhook's may be a secret."""
    url = urlsplit(address)
    if proxy_for(url):
        return passed("its settings are valid; its host is behind a proxy, and was not tried")
    try:
        stream = await anyio.connect_tcp(
            url.hostname or "", url.port or (443 if url.scheme == "https" else 80)
        )
    except OSError:
        return failed("its host cannot be reached; start the receiver, or correct the address")
    await stream.aclose()
    return passed("its host accepts connections; nothing was sent")
