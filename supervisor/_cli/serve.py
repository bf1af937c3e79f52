"""`supervisor serve` and `supervisor worker`, which go on until a signal stops them."""

import gc
import logging
import sys
import tempfile
from collections.abc import AsyncIterable
from contextlib import AsyncExitStack, ExitStack, suppress
from pathlib import Path

import anyio
from msgspec.structs import replace

from supervisor._cli import fleet
from supervisor._cli.asking import announce_requests
from supervisor._cli.hosting import hosting
from supervisor._cli.output import Output
from supervisor._cli.reloading import Loaded, Reloader, Source
from supervisor._cli.signals import Hangups, stop_on_signals
from supervisor._cli.stored import as_argument
from supervisor._cli.text import complain, one_line
from supervisor._config.journal import check_writable
from supervisor._config.loading import Config, fleet_of, load_config, load_gateway
from supervisor._config.tables import Table
from supervisor._config.temporal import TemporalConfig
from supervisor._config.tokens import access_warnings
from supervisor._journal.location import Location, shown
from supervisor._server.gateway import serving
from supervisor._telemetry.metrics import Metrics
from supervisor._views.wording import describe
from supervisor.errors import ConfigError, SupervisorError
from supervisor.events import Event, RunStarted, ToolFinished, TurnCommitted

_FLUSH_SECONDS = 2.0


def serve_config(path: str | None, flags: Table, journal: str | None, json: bool) -> None:
    """Serve until a signal comes. `flags` override the `[gateway]` table."""
    output = Output(json)
    if path is None and journal is None and "upstream" not in flags:
        raise ConfigError("give a CONFIG, or --upstream URL, or --journal FILE for its dashboard alone")

    def load() -> Loaded:
        return Loaded(*load_gateway(path, flags, journal))

    config = (first := load()).config
    if config.temporal:
        fleet_of(config.journal, config.temporal)
    with ExitStack() as stack:
        # What a conversation needs of its past can be too much for memory.
        file = config.journal or Path(stack.enter_context(tempfile.TemporaryDirectory()), "runs.db")
        check_writable(file)
        named = path if path and journal is None and config.journal else file
        anyio.run(_serve, replace(config, journal=file), Source(path, load, first), None, output, named)


def work_config(path: str, port: int | None, json: bool) -> None:
    output = Output(json)

    def load() -> Loaded:
        if port is None:
            return Loaded(load_config(path), None)
        return Loaded(*load_gateway(path, {"port": port}, None))

    config = (first := load()).config
    _, temporal = fleet_of(config.journal, config.temporal)
    logging.getLogger("temporalio").addHandler(logging.NullHandler())  # We say the same, without a trace.
    logging.getLogger("supervisor.worker").addHandler(_WarningHandler())
    anyio.run(_serve, config, Source(path, load, first), temporal, output, path)


class _WarningHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        complain("warning", record.getMessage())


async def _serve(
    config: Config, source: Source, worker: TemporalConfig | None, output: Output, named: Location
) -> None:
    """Serve the source's gateway and work as a `worker`, whichever are given, until a signal comes.

    `named` is what other commands know the journal by.
    """
    gateway = source.first.gateway
    connections = gateway.max_connections if gateway else 0
    _allow_open_files(256 + 2 * connections + (4 * worker.max_runs if worker else 0))
    _tune_garbage_collector()
    # While a thread computes, each of the loop's system calls waits this long for the GIL.
    sys.setswitchinterval(0.001)
    logging.getLogger("supervisor.journal").addHandler(_WarningHandler())
    agents = [entry.agent for entry in config.agents]
    until_stopped = anyio.CancelScope()
    stop_on_signals(lambda _: until_stopped.cancel(), None)
    fault = None
    async with (
        hosting(config) as (supervisor, receivers),
        supervisor.subscribe() as events,
        anyio.create_task_group() as tasks,
    ):
        tasks.start_soon(_show, events, output, until_stopped)
        if source.path:  # Only a config has agents, now or after a reload.
            await tasks.start(announce_requests, supervisor, as_argument(named, anywhere=True))
        reloader = Reloader(supervisor._runtime, source, is_worker=worker is not None)
        hangups, reloading = Hangups(reloader.request), anyio.CancelScope()
        try:
            async with supervisor, AsyncExitStack() as stack:
                temporal = config.temporal
                joined = await fleet.join(supervisor, temporal, lazy=not worker) if temporal else None
                if gateway:
                    metrics = Metrics(supervisor, [agent.name for agent in agents], receivers)
                    served = serving(
                        supervisor, gateway, config.agents, metrics.scrape, joined, reloader.attach
                    )
                    address = await stack.enter_async_context(served)
                    uses = "the dashboard" + f"; OpenAI base URL {address}/v1" * bool(gateway.defaults)
                    journal = shown(config.journal or "")
                    complain("note", f"listening on {address} ({uses}); journal {journal}")
                    for warning in access_warnings(
                        gateway.tokens, gateway.keys, config.providers, gateway.named
                    ):
                        complain("warning", warning)
                tasks.start_soon(_reload_on_hangups, reloader, hangups, until_stopped, reloading)
                stack.callback(reloading.cancel)
                with until_stopped:
                    if worker and joined:
                        complain("note", f"working on task queue {worker.task_queue} at {worker.address}")
                        await joined.work(agents, max_runs=worker.max_runs)
                    await anyio.sleep_forever()
        except SupervisorError as error:
            fault = error
            tasks.cancel_scope.cancel()
    with anyio.move_on_after(_FLUSH_SECONDS):
        await output.drain()
    if fault:
        raise fault


async def _reload_on_hangups(
    reloader: Reloader, hangups: Hangups, until_stopped: anyio.CancelScope, scope: anyio.CancelScope
) -> None:
    with scope:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(hangups.watch_terminal, until_stopped.cancel)
            await reloader.run()


async def _show(events: AsyncIterable[Event], output: Output, stop: anyio.CancelScope) -> None:
    """Print events. Unless they are JSON, routine ones are left out, since they are most of the traffic."""
    async for event in events:
        if output.json:
            output.show(event)
        elif not isinstance(event, RunStarted | TurnCommitted | ToolFinished):
            output.write(one_line(f"[{event.run}] {': '.join(describe(event))}") + "\n")
        await output.keep_up(until=lambda: stop.cancel_called)


def _tune_garbage_collector() -> None:
    """Keep collections short, and full ones rare: each stops all streams, and a history is many objects."""
    gc.freeze()
    gc.set_threshold(5000, 4, 40)


def _allow_open_files(count: int) -> None:
    with suppress(ImportError, ValueError, OSError):
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 <= soft < count:
            resource.setrlimit(resource.RLIMIT_NOFILE, (count if hard < 0 else min(count, hard), hard))
