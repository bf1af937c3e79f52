"""Reading a config again while its server or worker runs."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import anyio
import anyio.to_thread
from anyio.abc import TaskGroup
from msgspec.structs import replace

from supervisor._agents.runtime import Runtime
from supervisor._cli.text import complain
from supervisor._config.gateway import GatewayConfig
from supervisor._config.loading import Config, naming
from supervisor._config.tokens import access_warnings
from supervisor._server.gateway import Gateway
from supervisor.errors import ConfigError, SupervisorError

_RELOADED = ("providers", "agents", "policy", "stop", "shutdown_seconds")
"""Any other field of a `Config` needs a restart."""
_NOT_NAMED = (*_RELOADED, "is_journal_temporary")
"""The last is no key of the file, and changes only with `journal`."""
_FIXED_IN_GATEWAY = ("host", "port", "max_connections", "pass_unrecorded")


class Loaded(NamedTuple):
    config: Config
    gateway: GatewayConfig | None


class Source(NamedTuple):
    """`load` reads the config with the command's flags, and `first` is what it gave at the start."""

    path: str | None
    load: Callable[[], Loaded]
    first: Loaded


class Reloader:
    """All that can fail comes first, and then the whole config is applied with no `await`."""

    def __init__(self, runtime: Runtime, source: Source, *, is_worker: bool) -> None:
        self._runtime, self._is_worker = runtime, is_worker
        self._path, self._load, self._first = source
        self._current = source.first
        self._server: Gateway | None = None
        self._wanted = anyio.Event()

    def attach(self, server: Gateway) -> None:
        self._server = server

    def request(self) -> None:
        """Any number of requests that come during a reload lead to one more."""
        self._wanted.set()

    async def run(self) -> None:
        """Carry out requests until cancelled."""
        async with anyio.create_task_group() as clean_ups:
            while True:
                await self._wanted.wait()
                self._wanted = anyio.Event()
                await self._reload(clean_ups)

    async def _reload(self, clean_ups: TaskGroup) -> None:
        try:
            if self._path is None:
                raise ConfigError("this server was started without a CONFIG file")
            # It may import the user's code, and streams must go on meanwhile.
            loaded = await anyio.to_thread.run_sync(self._load, abandon_on_cancel=True)
            with naming(self._path):
                self._check(loaded)
        except Exception as error:
            why = (
                str(error) if isinstance(error, SupervisorError) else f"{self._path}: {type(error).__name__}"
            )
            complain("error", f"reload refused, and the old config stays in force: {why}")
            return
        self._apply(loaded, clean_ups)
        if gateway := loaded.gateway:
            for warning in access_warnings(
                gateway.tokens, gateway.keys, loaded.config.providers, gateway.named
            ):
                complain("warning", warning)
        notes = ["a worker keeps the agents that it began with"] if self._is_worker else []
        if names := self._needing_restart(loaded):
            notes.append(f"only a restart changes {', '.join(names)}")
        complain("note", "; ".join([f"reloaded {self._path}", *notes]))

    def _check(self, loaded: Loaded) -> None:
        before, after = self._current.gateway, loaded.gateway
        # On loopback too, since a reverse proxy may stand in front.
        if before and after and before.tokens and not after.tokens:
            raise ConfigError("it has no token or key, which would open the server; only a restart does that")
        for entry in self._first.config.agents if self._is_worker else ():
            if (name := entry.agent.provider) is not None and name not in loaded.config.providers:
                raise ConfigError(
                    f"providers: {name!r} is missing, and this worker's agent {entry.agent.name!r} needs it"
                )

    def _apply(self, loaded: Loaded, clean_ups: TaskGroup) -> None:
        runtime, old, (config, gateway) = self._runtime, self._current.config, loaded
        providers = {
            name: replace(entry, provider=kept.provider)
            if (kept := old.providers.get(name)) and kept.recipe == entry.recipe
            else entry
            for name, entry in config.providers.items()
        }
        runtime.policy, runtime.stop = config.policy, config.stop
        runtime.shutdown_seconds = config.shutdown_seconds
        runtime.secrets.add(key for entry in providers.values() for key in entry.provider._keys)
        runtime.secrets.add(secret for entry in config.agents for secret in entry.agent._toolbox.secrets)
        retired = runtime.registry.replace(
            {name: (entry.provider, entry.fallbacks) for name, entry in providers.items()}
        )
        in_flight = None
        if self._server and self._first.gateway and gateway:
            fixed = {name: getattr(self._first.gateway, name) for name in _FIXED_IN_GATEWAY}
            in_flight = self._server.reload(replace(gateway, **fixed), config.agents)
        self._current = Loaded(replace(config, providers=providers), gateway)
        for endpoint in retired:
            clean_ups.start_soon(runtime.close_provider_when_unused, endpoint, in_flight)
        if not self._is_worker:
            clean_ups.start_soon(runtime.close_tools_when_unused, [entry.agent for entry in old.agents])

    def _needing_restart(self, loaded: Loaded) -> list[str]:
        def changed(before: object, after: object, names: Iterable[str]) -> list[str]:
            return [name for name in names if getattr(before, name) != getattr(after, name)]

        first, fixed = self._first, (name for name in Config.__struct_fields__ if name not in _NOT_NAMED)
        in_gateway = changed(first.gateway, loaded.gateway, _FIXED_IN_GATEWAY) if first.gateway else []
        return changed(first.config, loaded.config, fixed) + [f"gateway.{name}" for name in in_gateway]
