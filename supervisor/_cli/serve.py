"""`supervisor serve`."""

import gc
import tempfile
from collections.abc import AsyncIterable
from contextlib import ExitStack, suppress
from pathlib import Path

import anyio
from msgspec.structs import replace

from supervisor._cli.hosting import hosting
from supervisor._cli.output import Output
from supervisor._cli.signals import stop_on_signals
from supervisor._cli.text import complain, one_line
from supervisor._cli.views import JsonView
from supervisor._config.gateway import GatewayConfig
from supervisor._config.journal import check_writable
from supervisor._config.loading import Config, load_gateway
from supervisor._config.tables import Table
from supervisor._server.gateway import serving
from supervisor._telemetry.metrics import Metrics
from supervisor._views.wording import describe
from supervisor.errors import ConfigError, JournalError
from supervisor.events import Event, RunStarted, TurnCommitted

_UNWRITTEN_BYTES = 2**20
_FLUSH_SECONDS = 2.0


def serve_config(path: str | None, flags: Table, journal: str | None, json: bool) -> int:
    """Serve until a signal comes, and return the exit code. `flags` override the `[gateway]` table."""
    output = Output("utf-8" if json else None)
    try:
        if path is None and "upstream" not in flags:
            raise ConfigError("give a CONFIG, or --upstream URL")
        config, gateway = load_gateway(path, flags, journal)
        with ExitStack() as stack:
            # What a conversation needs of its past can be too much for memory.
            file = config.journal or Path(stack.enter_context(tempfile.TemporaryDirectory()), "runs.db")
            check_writable(file)
            _allow_open_files(2 * gateway.max_connections + 256)
            _collect_less()
            anyio.run(_serve, replace(config, journal=file), gateway, output, json)
    except (ConfigError, JournalError) as error:
        complain("error", str(error))
        return 2
    return 0


async def _serve(config: Config, gateway: GatewayConfig, output: Output, json: bool) -> None:
    stop = anyio.Event()
    stop_on_signals(lambda _: stop.set(), None)
    fault = None
    async with (
        hosting(config) as (supervisor, receivers),
        supervisor.subscribe() as events,
        anyio.create_task_group() as tasks,
    ):
        metrics = Metrics(supervisor, [entry.agent.name for entry in config.agents], receivers)
        tasks.start_soon(_show, events, output, json, stop)
        try:
            async with supervisor, serving(supervisor, gateway, config.agents, metrics.scrape) as address:
                uses = f"the dashboard; OpenAI base URL {address}/v1"
                complain("note", f"listening on {address} ({uses}); journal {config.journal}")
                await stop.wait()
        except (ConfigError, JournalError) as error:
            fault = error
            tasks.cancel_scope.cancel()
    with anyio.move_on_after(_FLUSH_SECONDS):
        await output.drain()
    if fault:
        raise fault


async def _show(events: AsyncIterable[Event], output: Output, json: bool, stop: anyio.Event) -> None:
    """Plain lines say only what the supervisor did, since clean traffic is most of it."""
    view = JsonView(output)
    async for event in events:
        if json:
            view.show(event)
        elif not isinstance(event, RunStarted | TurnCommitted):
            output.write(one_line(f"[{event.run}] {': '.join(describe(event))}") + "\n")
        await output.drain(leaving=_UNWRITTEN_BYTES, until=stop.is_set)


def _collect_less() -> None:
    """A long history is tens of thousands of short-lived objects, which would set off full collections."""
    gc.freeze()
    gc.set_threshold(50_000, 2, 5)


def _allow_open_files(count: int) -> None:
    with suppress(ImportError, ValueError, OSError):
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 <= soft < count:
            resource.setrlimit(resource.RLIMIT_NOFILE, (count if hard < 0 else min(count, hard), hard))
