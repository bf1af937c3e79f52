"""Which provider answers next."""

import difflib
import math
import random
import weakref
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress

import anyio

from supervisor._events.reporter import Reporter
from supervisor._journal.journal import Journal
from supervisor._turn.breaker import LASTING_FAULTS, REQUEST_FAULTS, Breaker
from supervisor._turn.clock import loop_time
from supervisor._turn.health import ProviderHealth
from supervisor._turn.spend_cap import Spend
from supervisor.errors import ConfigError, ProviderError, ProvidersUnavailable
from supervisor.events import ProviderFailed, RunWaiting
from supervisor.providers import Provider

_FIRST_BACKOFF = 0.25
_MAX_BACKOFF = 8.0


class Endpoint:
    """A registered provider, with the state that all runs share."""

    def __init__(
        self, name: str, provider: Provider, fallbacks: tuple[str, ...], journal: Journal | None
    ) -> None:
        self.name = name
        self.provider = provider
        self.fallbacks = fallbacks
        self.health = ProviderHealth(provider)
        self.slots = anyio.Semaphore(provider.max_concurrency, fast_acquire=True)
        self.spend = Spend(name, provider.spend_cap, journal)

    async def aclose(self) -> None:
        with suppress(Exception):  # one provider's trouble must not keep the others open
            await self.provider.aclose()


class Registry:
    """Providers by name."""

    def __init__(self, journal: Journal | None) -> None:
        self._journal = journal
        self.endpoints: dict[str, Endpoint] = {}
        self._retired = weakref.WeakSet[Endpoint]()
        """A run that began with one may still use it, even after it was closed."""

    def add(self, name: str, provider: Provider, fallbacks: Sequence[str]) -> None:
        if not isinstance(name, str) or not name:
            raise ConfigError(f"a provider's name must be a non-empty string, not {name!r}")
        if name in self.endpoints:
            raise ConfigError(f"provider {name!r} is already registered; choose another name")
        if not isinstance(provider, Provider):
            raise ConfigError(f"provider {name!r} must be a Provider instance, not {type(provider).__name__}")
        if isinstance(fallbacks, str) or not all(isinstance(other, str) for other in fallbacks):
            raise ConfigError(f"fallbacks of {name!r} must be a list of provider names")
        self.endpoints[name] = Endpoint(name, provider, tuple(fallbacks), self._journal)

    def replace(self, providers: Mapping[str, tuple[Provider, tuple[str, ...]]]) -> list[Endpoint]:
        """Have just these providers, each with its fallbacks. Return the endpoints that are left over.

        A provider that is here already keeps its breakers and slots. A new one under an old name keeps that
        name's spend. A chain that was made before stays as it is.
        """
        before, self.endpoints = self.endpoints, {}
        for name, (provider, fallbacks) in providers.items():
            endpoint = old = before.get(name)
            if endpoint is None or endpoint.provider is not provider:
                endpoint = Endpoint(name, provider, fallbacks, self._journal)
            if old:
                endpoint.spend, endpoint.fallbacks = old.spend, fallbacks
                endpoint.spend.cap = provider.spend_cap
            self.endpoints[name] = endpoint
        retired = [old for name, old in before.items() if self.endpoints.get(name) is not old]
        self._retired.update(retired)
        return retired

    async def aclose(self) -> None:
        for endpoint in (*self.endpoints.values(), *self._retired):
            await endpoint.aclose()

    def chain(self, name: str) -> tuple[Endpoint, ...]:
        """Return a provider and its fallbacks, each followed by its own, with none twice."""
        found: dict[str, Endpoint] = {}

        def visit(name: str, path: tuple[str, ...]) -> None:
            if name in path:
                circle = " -> ".join((*path, name))
                raise ConfigError(f"fallbacks form a circle ({circle}); remove one of them")
            if name not in self.endpoints:
                what = f"fallback {name!r} of {path[-1]!r}" if path else f"provider {name!r}"
                choices = difflib.get_close_matches(str(name), self.endpoints, 1) or list(self.endpoints)
                fix = f"use {' or '.join(map(repr, choices))}" if choices else "call register_provider first"
                raise ConfigError(f"{what} is not registered; {fix}")
            if name not in found:
                found[name] = self.endpoints[name]
                for fallback in found[name].fallbacks:
                    visit(fallback, (*path, name))

        visit(name, ())
        return tuple(found.values())


class Router(ABC):
    """One turn's way through a chain. It keeps what has failed, and a subclass chooses whom to ask next.

    `models` has the model to be asked for at each provider, or `None` for the provider's own.
    """

    def __init__(self, chain: tuple[Endpoint, ...], models: Sequence[str | None], reporter: Reporter) -> None:
        now = loop_time()
        self.health = {each: each.health.of(model, now) for each, model in zip(chain, models, strict=True)}
        self._chain = chain
        self._reporter = reporter
        self._errors: dict[Endpoint, ProviderError] = {}
        self._faults: Counter[Endpoint] = Counter()
        self._deadline = math.inf
        """Until when the turn may wait for a provider."""
        self._probing: list[Breaker] = []

    @asynccontextmanager
    async def take(self, rung: int) -> AsyncIterator[Endpoint]:
        """Hold a slot of the first usable provider from `rung` on. Those before it are the last resort."""
        order = self._chain[rung:] + self._chain[:rung][::-1]
        while True:
            endpoint = await self._wait_for_one(order)
            async with endpoint.slots:
                now = loop_time()
                if not self._usable(endpoint, order, now):
                    continue  # it broke while we queued
                self._probing = self.health[endpoint].begin(now)
                try:
                    yield endpoint
                finally:
                    while self._probing:
                        self._probing.pop().end_probe()
                return

    def extend_deadline(self, seconds: float) -> None:
        """A pause is no part of the time that a turn may wait for a provider."""
        self._deadline += seconds

    def answering(self) -> None:
        while self._probing:
            breaker = self._probing.pop()
            breaker.end_probe()
            breaker.answering()

    def answered(self, endpoint: Endpoint) -> None:
        self.health[endpoint].succeeded(loop_time())
        self._errors.pop(endpoint, None)
        self._deadline = math.inf

    def failed(self, endpoint: Endpoint, error: ProviderError, *, shared: bool) -> None:
        """A `shared` fault counts against the model's breaker."""
        now = loop_time()
        if shared:
            self.health[endpoint].failed(error, now)
        self._errors[endpoint] = error
        self._faults[endpoint] += 1
        self.report(endpoint, error)

    def report(self, endpoint: Endpoint, error: ProviderError) -> None:
        """Record a fault. Called alone, it changes nothing about who is asked next."""
        self._reporter.emit(
            ProviderFailed,
            provider=endpoint.name,
            kind=error.kind,
            detail=str(error),
            status=error.status,
            retry_after=error.retry_after,
            breaker=self.health[endpoint].state(loop_time()),
        )

    @abstractmethod
    async def _wait_for_one(self, order: tuple[Endpoint, ...]) -> Endpoint:
        """Return the provider to ask, or raise `ProvidersUnavailable`."""

    def _usable(self, endpoint: Endpoint, order: tuple[Endpoint, ...], now: float) -> bool:
        """Whether it may still be asked, after the wait for one of its slots."""
        return True


class WaitingRouter(Router):
    """Tries providers again with a backoff, for up to `outage_seconds` while all are down.

    `model` is the one that an agent chose for itself, which every provider is asked for.
    """

    def __init__(
        self, chain: tuple[Endpoint, ...], reporter: Reporter, outage_seconds: float, model: str | None
    ) -> None:
        super().__init__(chain, [model] * len(chain), reporter)
        self._outage_seconds = outage_seconds
        self._not_before: dict[Endpoint, float] = {}

    def failed(self, endpoint: Endpoint, error: ProviderError, *, shared: bool) -> None:
        now = loop_time()
        backoff = min(_FIRST_BACKOFF * 2 ** min(self._faults[endpoint], 16), _MAX_BACKOFF)
        hopeless = error.kind in LASTING_FAULTS | REQUEST_FAULTS
        self._not_before[endpoint] = math.inf if hopeless else now + backoff * random.uniform(0.75, 1)
        self._deadline = min(self._deadline, now + self._outage_seconds)
        super().failed(endpoint, error, shared=shared)

    async def _wait_for_one(self, order: tuple[Endpoint, ...]) -> Endpoint:
        announced = False
        while True:
            now = loop_time()
            endpoint, ready_at = self._choose(order, now)
            if ready_at <= now:
                return endpoint
            self._deadline = min(self._deadline, now + self._outage_seconds)
            if ready_at > self._deadline or ready_at == math.inf:
                errors = (
                    (each.name, self._errors.get(each, self.health[each].error)) for each in self._chain
                )
                raise ProvidersUnavailable({name: error for name, error in errors if error})
            if not announced:
                self._reporter.emit(RunWaiting, waiting_for="provider", seconds=round(ready_at - now, 3))
                announced = True
            await anyio.sleep_until(ready_at)

    def _choose(self, order: tuple[Endpoint, ...], now: float) -> tuple[Endpoint, float]:
        """Return the provider to try, and when."""
        # Fewest faults first, or two slow failures could take turns and starve a healthy third.
        best = min(order, key=lambda each: (self._ready_at(each, now), self._faults[each]))
        if self._ready_at(best, now) > now:
            # Nothing else can answer, so see whether someone has mended a key or a quota.
            for each in order:
                error = self.health[each].error
                if error and error.kind in LASTING_FAULTS and each not in self._errors:
                    return each, now
        return best, self._ready_at(best, now)

    def _usable(self, endpoint: Endpoint, order: tuple[Endpoint, ...], now: float) -> bool:
        return self._ready_at(endpoint, now) <= now or self._choose(order, now) == (endpoint, now)

    def _ready_at(self, endpoint: Endpoint, now: float) -> float:
        if endpoint in self._errors and now > self._deadline:
            return math.inf
        return max(now, self.health[endpoint].ready_at(now), self._not_before.get(endpoint, now))
