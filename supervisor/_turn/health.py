"""What is known of each model at a provider, so that one model's trouble is not held against another."""

import math

from supervisor._guard.keys import digest
from supervisor._turn import sampling
from supervisor._turn.breaker import Breaker, BreakerState
from supervisor._wire.text import mend
from supervisor.errors import ProviderError
from supervisor.providers import Provider

KEPT_MODELS = 256
"""For each provider, besides its own model. Clients choose these names freely."""
_NAME_CHARS = 200
_RECENT_SECONDS = 300.0
_BEST_FIRST: tuple[BreakerState, ...] = ("closed", "half_open", "open")


class ModelHealth:
    """A request passes two breakers: the model's own, and one for the address, which its models share."""

    def __init__(self, address: Breaker) -> None:
        self.takes_sampling = sampling.ALL
        self.no_prefill_until = -math.inf
        """Set when it has refused or ignored a prefill."""
        self.no_format_until: dict[tuple[str, bool], float] = {}
        """The same for structured output, by the schema's digest and whether the request had tools."""
        self._address, self._model = self._breakers = address, Breaker()
        self.heard_at = -math.inf
        """When a request last ended, well or not."""

    @property
    def error(self) -> ProviderError | None:
        return self._address.error or self._model.error

    def state(self, now: float) -> BreakerState:
        return max((breaker.state(now) for breaker in self._breakers), key=_BEST_FIRST.index)

    def ready_at(self, now: float) -> float:
        """When a request may next be tried."""
        return max(self._address.ready_at(now), self._model.ready_at(now))

    def is_recent(self, now: float) -> bool:
        """Whether it has lately answered or failed, or is still out."""
        return now - self.heard_at < _RECENT_SECONDS or self._model.state(now) == "open"

    def begin(self, now: float) -> list[Breaker]:
        """Start a request, and return the breakers whose probe it is. Each needs its `end_probe`."""
        return [breaker for breaker in self._breakers if breaker.begin(now)]

    def succeeded(self, now: float) -> None:
        self.heard_at = now
        for breaker in self._breakers:
            breaker.succeeded(now)

    def failed(self, error: ProviderError, now: float) -> None:
        self.heard_at = now
        self._model.failed(error, now)
        if error.kind == "connection":
            self._address.failed(error, now)
        elif error.kind != "stall":  # Any other fault came in an answer, so the address can be reached.
            self._address.succeeded(now)


class ProviderHealth:
    def __init__(self, provider: Provider) -> None:
        self._own_name = provider.options.get("model") or getattr(provider, "model", None)
        self._address = Breaker()
        self._own = ModelHealth(self._address)
        self._chosen: dict[str, ModelHealth] = {}
        """The models that clients and agents have named, from the least recently asked for."""

    def of(self, model: str | None, now: float) -> ModelHealth:
        """Return a model's health. `None` stands for the provider's own."""
        if model is None or model == self._own_name:
            return self._own
        name = mend(model) if len(model) <= _NAME_CHARS else f"{mend(model[:_NAME_CHARS])}~{digest(model)}"
        health = self._chosen.pop(name, None) or ModelHealth(self._address)
        if len(self._chosen) >= KEPT_MODELS:
            # A flood of names that the provider refuses must not push out the models that are in use.
            del self._chosen[min(self._chosen, key=lambda each: self._chosen[each].is_recent(now))]
        self._chosen[name] = health
        return health

    def overall(self, now: float) -> ModelHealth:
        """The health of its own model, or if only others are in use, that of the healthiest."""
        if self._own.is_recent(now):
            return self._own
        recent = (each for each in self._chosen.values() if each.is_recent(now))
        served = (each for each in recent if not (each.error and each.error.kind == "unavailable"))
        return min(
            served, key=lambda each: (_BEST_FIRST.index(each.state(now)), bool(each.error)), default=self._own
        )

    def failing_models(self, now: float) -> dict[str, BreakerState]:
        """The breakers of the models, other than its own, whose last request failed lately."""
        chosen = self._chosen.items()
        return {name: each.state(now) for name, each in chosen if each.error and each.is_recent(now)}
