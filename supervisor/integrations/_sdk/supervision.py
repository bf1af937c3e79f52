"""What the copies of one supervised client share: its settings, and the engine once there is a request."""

import os
import threading
import weakref
from collections.abc import Sequence
from functools import cache

from supervisor._agents.supervisor import Supervisor
from supervisor._config.gateway import GatewayConfig
from supervisor._journal.location import IN_MEMORY, Location, is_url
from supervisor._turn.budget import Stop, check_prices
from supervisor._wire.registry import APIS
from supervisor._wire.served import Api
from supervisor.errors import Halted, SupervisorError, UsageError
from supervisor.events import Event
from supervisor.integrations._on_event import OnEvent, deliver
from supervisor.integrations._sdk.engine import Engine
from supervisor.policy import Policy
from supervisor.providers import Provider
from supervisor.providers._endpoint import NO_KEY
from supervisor.providers._kinds import HTTP_KINDS

_NO_LIMIT = 10**9
"""The client's own timeouts and pool of connections are the limits."""


class Supervision:
    """`sdk` is the name of the SDK's package, and `sdk_error` is the base class of its errors."""

    def __init__(
        self,
        sdk: str,
        sdk_error: type,
        base_url: str,
        policy: Policy | None,
        stop: Stop,
        fallbacks: Sequence[Provider],
        journal: Location | None,
        on_event: OnEvent | None,
    ) -> None:
        self._apis = [api for api in APIS.values() if api.vendor.name == sdk]
        self._sdk_error, self._base_url = sdk_error, base_url
        self._policy, self._fallbacks, self._journal, self._on_event = policy, fallbacks, journal, on_event
        self._stop = stop
        self._starting = threading.Lock()
        self._engine: Engine | None = None
        self._closed = False
        self._supervisor()  # It checks the settings.

    def find_route(self, path: str) -> tuple[Api, str] | None:
        """Azure puts a deployment before the route, so only the end of the path counts."""
        found = [
            (api, route)
            for api in self._apis
            for route in (api.route, api.counting_route, api.compacting_route)
            if route and path.endswith(route)
        ]
        return max(found, key=lambda each: len(each[1]), default=None)

    def engine(self) -> Engine:
        """It starts with the first request, so that a program may fork after it has made its client.

        It starts again for a request that an `atexit` function makes after ours has stopped it.
        """
        with self._starting:
            engine = self._engine
            if engine and engine.pid != os.getpid():
                if self._journal and not is_url(self._journal):
                    fix = "make no request before the fork, or start the processes with 'spawn'"
                    raise self.for_sdk(UsageError(f"journal: SQLite cannot be used across a fork; {fix}"))
                engine = None
            elif engine and engine.stopped and not self._closed:
                engine = None
            if engine is None or (engine.started.done() and engine.started.exception()):
                has_journal = self._journal is not None
                engine = self._engine = Engine(self._supervisor(), self._config(), has_journal=has_journal)
                weakref.finalize(self, engine.stop).atexit = False
            return engine

    def check_started(self, engine: Engine) -> None:
        if isinstance(error := engine.started.exception(), Exception):
            raise self.for_sdk(error)

    def close(self) -> None:
        self._closed = True
        if engine := self._engine:
            engine.stop()
            engine.join()

    def tell(self, events: Sequence[Event]) -> None:
        deliver(self._on_event, events)

    def tell_rest(self) -> None:
        """After `close`, report the events that no request was left to report."""
        if (engine := self._engine) and engine.pid == os.getpid():
            self.tell(engine.take_stray_events())

    def for_sdk(self, error: Exception) -> Exception:
        """An SDK takes any error but its own for a failed connection, and tries again."""
        if not isinstance(error, SupervisorError):
            return error
        ours: type = type(error)
        return _also(ours, self._sdk_error)(*_arguments(error))

    def _supervisor(self) -> Supervisor:
        supervisor = Supervisor(journal=self._journal or IN_MEMORY, policy=self._policy, stop=self._stop)
        names = [f"fallback-{number}" for number in range(1, len(self._fallbacks) + 1)]
        for name, fallback in zip(names, self._fallbacks, strict=True):
            supervisor.register_provider(name, fallback)
        for kind in {api.kind for api in self._apis}:
            provider = HTTP_KINDS[kind](
                "any",
                base_url=self._base_url,
                api_key=NO_KEY,
                stall_seconds=_NO_LIMIT,
                max_concurrency=_NO_LIMIT,
            )
            supervisor.register_provider(kind, provider, fallbacks=names)
            check_prices([supervisor._runtime.stop], supervisor._runtime.registry.chain(kind))
        return supervisor

    def _config(self) -> GatewayConfig:
        """A journal that fails must not stop the program, and no connection needs keeping alive."""
        return GatewayConfig(
            defaults={api.name: api.kind for api in self._apis},
            named=(),
            pass_unrecorded=self._journal is not None,
            keep_alive_seconds=_NO_LIMIT,
        )


@cache
def _also(ours: type, theirs: type) -> type[Exception]:
    """Pickled, as it is by a pool of processes, it becomes a plain one of `ours`."""
    members = {"__module__": ours.__module__, "__reduce__": lambda error: (ours, _arguments(error))}
    return type(ours.__name__, (ours, theirs), members)


def _arguments(error: Exception) -> tuple[object, ...]:
    return (error.reason, str(error)) if isinstance(error, Halted) else error.args
