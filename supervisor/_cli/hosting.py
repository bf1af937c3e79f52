"""A config's supervisor, with its webhooks, its tracing and its pruning."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, Self

import anyio

from supervisor._agents.supervisor import Supervisor
from supervisor._cli.retention import pruning
from supervisor._cli.text import complain
from supervisor._config.loading import Config
from supervisor._journal.head import GATEWAY

if TYPE_CHECKING:
    from supervisor._telemetry.delivery import Receiver

_FLUSH_SECONDS = 5.0
_warn = partial(complain, "warning")


class Hosted(NamedTuple):
    supervisor: Supervisor
    receivers: "list[Receiver]"


class _SupervisorWithChores(Supervisor):
    """Its `chores` need its journal, so they begin once that is open, and end before it is closed."""

    chores: tuple[AbstractAsyncContextManager[None], ...] = ()

    async def __aenter__(self) -> Self:
        await super().__aenter__()
        self._chores = AsyncExitStack()
        for chore in self.chores:
            await self._chores.enter_async_context(chore)
        return self

    async def __aexit__(self, *raised: object) -> None:
        try:
            await self._chores.aclose()
        finally:
            await super().__aexit__(*raised)


@asynccontextmanager
async def hosting(config: Config) -> AsyncIterator[Hosted]:
    """Enter and leave the supervisor inside this block, whose end sends what is left, within a deadline."""
    supervisor = _SupervisorWithChores(
        journal=config.journal,
        policy=config.policy,
        stop=config.stop,
        shutdown_seconds=config.shutdown_seconds,
    )
    for name, source in config.providers.items():
        supervisor.register_provider(name, source.provider, fallbacks=source.fallbacks)

    if journal := supervisor._runtime.journal:
        journal.transcripts = config.transcripts
        if config.retain:
            supervisor.chores += (pruning(journal, config.retain, _warn),)

    _warn_of_unknown_agents(config)
    secrets = supervisor._runtime.secrets
    secrets.add(secret for webhook in config.webhooks for secret in webhook.secrets)
    secrets.add(secret for entry in config.agents for secret in entry.agent._toolbox.secrets)
    receivers = _connect_webhooks(supervisor, config) if config.webhooks else []
    flushes = [receiver.flush for receiver in receivers]
    if otel := config.otel:
        from supervisor._telemetry.export import Export  # These need the extra.
        from supervisor._telemetry.spans import Spans

        export = Export(otel.endpoint, otel.service_name, _warn)
        Spans(supervisor, export.provider, otel.content)
        flushes.append(export.flush)
    try:
        yield Hosted(supervisor, receivers)
    finally:
        with anyio.CancelScope(shield=True):
            async with anyio.create_task_group() as tasks:
                for flush in flushes:
                    tasks.start_soon(flush, _FLUSH_SECONDS)


def _connect_webhooks(supervisor: _SupervisorWithChores, config: Config) -> "list[Receiver]":
    # Only a config with webhooks pays for importing aiohttp.
    from supervisor._telemetry.announcing import Announcer
    from supervisor._telemetry.delivery import Receiver, notify
    from supervisor._telemetry.durable import DurableReceiver

    if config.journal is None or config.is_journal_temporary:
        receivers = [Receiver(webhook, _warn) for webhook in config.webhooks]
        notify(supervisor, receivers)
        return receivers
    durable = [DurableReceiver(webhook, _warn, config.journal) for webhook in config.webhooks]
    Announcer(supervisor, durable)

    @asynccontextmanager
    async def sending() -> AsyncIterator[None]:
        for receiver in durable:
            receiver.start()
        yield

    supervisor.chores += (sending(),)
    return list(durable)


def _warn_of_unknown_agents(config: Config) -> None:
    """Warn if a webhook filters on an unknown agent. Code may still launch a child of that name."""
    known = {GATEWAY, *(entry.agent.name for entry in config.agents)}
    for webhook in config.webhooks:
        for name in sorted((webhook.agents or set()) - known):
            _warn(f"{webhook.name}.agents: the config has no agent {name!r}; only a child can match")
