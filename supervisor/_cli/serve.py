"""`supervisor serve` and `supervisor worker`, which go on until a signal comes."""

import gc
import logging
import tempfile
from collections.abc import AsyncIterable
from contextlib import AsyncExitStack, ExitStack, suppress
from pathlib import Path

import anyio
from msgspec.structs import replace

from supervisor._cli import fleet
from supervisor._cli.hosting import hosting
from supervisor._cli.output import Output
from supervisor._cli.signals import stop_on_signals
from supervisor._cli.text import complain, one_line
from supervisor._cli.views import JsonView
from supervisor._config.gateway import GatewayConfig
from supervisor._config.journal import check_writable
from supervisor._config.loading import Config, fleet_of, load_config, load_gateway
from supervisor._config.tables import Table
from supervisor._journal.location import shown
from supervisor._server.gateway import serving
from supervisor._telemetry.metrics import Metrics
from supervisor._views.wording import describe
from supervisor.errors import ConfigError, SupervisorError
from supervisor.events import Event, RunStarted, ToolFinished, TurnCommitted

_UNWRITTEN_BYTES = 2**20
_FLUSH_SECONDS = 2.0


def serve_config(path: str | None, flags: Table, journal: str | None, json: bool) -> int:
    """Serve until a signal comes, and return the exit code. `flags` override the `[gateway]` table."""
    output = Output("utf-8" if json else None)
    try:
        if path is None and "upstream" not in flags:
            raise ConfigError("give a CONFIG, or --upstream URL")
        config, gateway = load_gateway(path, flags, journal)
        if config.temporal:
            fleet_of(config.journal, config.temporal)
        with ExitStack() as stack:
            # What a conversation needs of its past can be too much for memory.
            file = config.journal or Path(stack.enter_context(tempfile.TemporaryDirectory()), "runs.db")
            check_writable(file)
            _allow_open_files(2 * gateway.max_connections + 256)
            _collect_less()
            anyio.run(_serve, replace(config, journal=file), gateway, False, output, json)
    except SupervisorError as error:
        complain("error", str(error))
        return 2
    return 0


def work_config(path: str, port: int | None, json: bool) -> int:
    output = Output("utf-8" if json else None)
    try:
        config, gateway = (
            (load_config(path), None) if port is None else load_gateway(path, {"port": port}, None)
        )
        _, temporal = fleet_of(config.journal, config.temporal)
        _allow_open_files(4 * temporal.max_runs + (2 * gateway.max_connections if gateway else 0) + 256)
        _collect_less()
        logging.getLogger("temporalio").addHandler(logging.NullHandler())  # We say the same, without a trace.
        logging.getLogger("supervisor.worker").addHandler(_Complaints())
        anyio.run(_serve, config, gateway, True, output, json)
    except SupervisorError as error:
        complain("error", str(error))
        return 2
    return 0


class _Complaints(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        complain("warning", record.getMessage())


async def _serve(
    config: Config, gateway: GatewayConfig | None, working: bool, output: Output, json: bool
) -> None:
    until_stopped = anyio.CancelScope()
    stop_on_signals(lambda _: until_stopped.cancel(), None)
    fault = None
    async with (
        hosting(config) as (supervisor, receivers),
        supervisor.subscribe() as events,
        anyio.create_task_group() as tasks,
    ):
        tasks.start_soon(_show, events, output, json, until_stopped)
        try:
            async with supervisor, AsyncExitStack() as stack:
                temporal = config.temporal
                joined = await fleet.join(supervisor, temporal, lazy=not working) if temporal else None
                if gateway:
                    metrics = Metrics(supervisor, [entry.agent.name for entry in config.agents], receivers)
                    served = serving(supervisor, gateway, config.agents, metrics.scrape, joined)
                    address = await stack.enter_async_context(served)
                    uses = f"the dashboard; OpenAI base URL {address}/v1"
                    complain(
                        "note", f"listening on {address} ({uses}); journal {shown(config.journal or '')}"
                    )
                with until_stopped:
                    if working and joined and temporal:
                        complain("note", f"working on task queue {temporal.task_queue} at {temporal.address}")
                        await joined.work(
                            [entry.agent for entry in config.agents], max_runs=temporal.max_runs
                        )
                    await anyio.sleep_forever()
        except SupervisorError as error:
            fault = error
            tasks.cancel_scope.cancel()
    with anyio.move_on_after(_FLUSH_SECONDS):
        await output.drain()
    if fault:
        raise fault


async def _show(events: AsyncIterable[Event], output: Output, json: bool, stop: anyio.CancelScope) -> None:
    """Print events. Without `json`, routine ones are left out, since they are most of the traffic."""
    view = JsonView(output)
    async for event in events:
        if json:
            view.show(event)
        elif not isinstance(event, RunStarted | TurnCommitted | ToolFinished):
            output.write(one_line(f"[{event.run}] {': '.join(describe(event))}") + "\n")
        await output.drain(leaving=_UNWRITTEN_BYTES, until=lambda: stop.cancel_called)


def _collect_less() -> None:
    """Collect garbage less often, since each long history is tens of thousands of short-lived objects."""
    gc.freeze()
    gc.set_threshold(50_000, 2, 5)


def _allow_open_files(count: int) -> None:
    with suppress(ImportError, ValueError, OSError):
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 <= soft < count:
            resource.setrlimit(resource.RLIMIT_NOFILE, (count if hard < 0 else min(count, hard), hard))
