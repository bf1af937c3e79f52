"""One state for each provider, from this process's breakers, its spend cap, and all processes' events."""

import re
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from msgspec import Struct

from supervisor._journal.store import Store
from supervisor._server.operations.provider_news import News
from supervisor._turn.breaker import LASTING_FAULTS, REQUEST_FAULTS, BreakerState
from supervisor._turn.clock import loop_time
from supervisor._turn.routing import Endpoint, Registry
from supervisor._turn.spend_cap import CAP_HOURS, USER_PREFIX
from supervisor._wire.registry import API_KINDS
from supervisor.errors import FaultKind
from supervisor.events import ProviderFailed

State = Literal["ready", "unknown", "keys_refused", "refusing", "failing", "down", "capped"]

READY_SECONDS = 3600.0
"""For how long an answer shows that a provider is well."""
_OUT: tuple[State, ...] = ("failing", "down", "capped")
_UPSTREAM = "upstream"
_UPSTREAM_ENDPOINT = re.compile(f"{_UPSTREAM}-({'|'.join(map(re.escape, API_KINDS))})_*")
_DETAIL_CHARS = 500


class Local(Struct, frozen=True, kw_only=True):
    """An endpoint as this process sees it. The defaults are for one that only another process has."""

    model: str | None = None
    fallbacks: tuple[str, ...] = ()
    chain: tuple[str, ...] = ()
    """Its fallbacks, and theirs, in the order in which they are tried."""
    breaker: BreakerState | None = None
    retry_seconds: float | None = None
    failing: FaultKind | None = None
    heard_at: float = 0.0
    failing_models: dict[str, BreakerState] | None = None
    in_flight: int | None = None
    spend_cap: float | None = None


def local_status(registry: Registry) -> dict[str, Local]:
    return {name: _local(endpoint, registry.chain(name)) for name, endpoint in registry.endpoints.items()}


def described(store: Store, local: Mapping[str, Local], news: Mapping[str, News]) -> list[dict[str, Any]]:
    """Describe each provider that this process has, or that the journal knows of."""
    spent = defaultdict[str, float](float)
    for name, _, cost in store.spend(int(time.time() // 3600) - CAP_HOURS):
        if not name.startswith(USER_PREFIX):
            spent[name] += cost
    groups = defaultdict[str, list[_Known]](list)
    for name in dict.fromkeys((*local, *news, *spent)):
        known = _Known(name, local.get(name, Local()), news.get(name, News()), spent.get(name, 0.0))
        groups[known.provider].append(known)
    providers = {name: _fields(name, endpoints) for name, endpoints in groups.items()}
    for name, endpoints in groups.items():
        fallbacks = [providers[each] for each in endpoints[0].local.chain if each in providers]
        providers[name] |= _consequence(providers[name], fallbacks)
    return list(providers.values())


class _Known(Struct, frozen=True):
    """All that is known of one endpoint."""

    name: str
    local: Local
    news: News
    spent: float

    @property
    def provider(self) -> str:
        """A gateway's upstream has an endpoint for each API, which takes any model."""
        is_configured = self.local.breaker is not None and self.local.model != "any"
        return _UPSTREAM if _UPSTREAM_ENDPOINT.fullmatch(self.name) and not is_configured else self.name

    def state(self) -> tuple[State, FaultKind | None]:
        """Return the state, and the kind of fault that is its cause."""
        local, failure, answered_at = self.local, self.news.failure, self.news.answered_at or 0.0
        if self._is_capped():
            return "capped", "spend_cap"
        if local.breaker == "open":
            return "down", local.failing
        if failure:
            return self._state_after(failure), failure.kind
        if local.failing and local.heard_at > answered_at:  # The journal does not have that fault.
            return "failing", local.failing
        return "ready" if answered_at > time.time() - READY_SECONDS else "unknown", None

    def _is_capped(self) -> bool:
        if self.local.breaker:
            return self.local.spend_cap is not None and self.spent >= self.local.spend_cap
        fault = self.news.last_fault
        if not fault or fault.kind != "spend_cap":
            return False
        return fault.time > max(self.news.answered_at or 0.0, time.time() - CAP_HOURS * 3600)

    def _state_after(self, failure: ProviderFailed) -> State:
        if failure.kind in REQUEST_FAULTS:
            return "refusing"
        # Such a fault opens the breaker at once, unless it was a client's own key or choice of model.
        if failure.kind in LASTING_FAULTS and failure.breaker != "open":
            return "refusing" if failure.kind == "unavailable" else "keys_refused"
        others_work = self.local.breaker == "closed" and self.local.failing_models
        return "failing" if failure.breaker == "closed" or others_work else "down"


def _local(endpoint: Endpoint, chain: Sequence[Endpoint]) -> Local:
    now = loop_time()
    health = endpoint.health.overall(now)
    model = getattr(endpoint.provider, "model", None)
    return Local(
        model=model if isinstance(model, str) else None,
        fallbacks=endpoint.fallbacks,
        chain=tuple(each.name for each in chain[1:]),
        breaker=health.state(now),
        retry_seconds=round(health.ready_at(now) - now, 1),
        failing=health.error.kind if health.error else None,
        heard_at=time.time() - (now - health.heard_at),
        failing_models=endpoint.health.failing_models(now),
        in_flight=endpoint.provider.max_concurrency - endpoint.slots.value,
        spend_cap=endpoint.provider.spend_cap,
    )


def _fields(name: str, endpoints: Sequence[_Known]) -> dict[str, Any]:
    """Of several endpoints, the one that was used last speaks for the provider."""
    latest = max(endpoints, key=lambda each: each.news.heard_at)
    ours = [each.local for each in endpoints if each.local.breaker]
    local = latest.local if latest.local.breaker or not ours else ours[0]
    spent = sum(each.spent for each in endpoints)
    state, cause = _Known(name, local, latest.news, spent).state()
    faults = [each.news.last_fault for each in endpoints if each.news.last_fault]
    models = {model: breaker for each in ours for model, breaker in (each.failing_models or {}).items()}
    return {
        "name": name,
        "state": state,
        "cause": cause,
        "faults": latest.news.faults,
        "last_answer": max(each.news.answered_at or 0.0 for each in endpoints) or None,
        "last_fault": _fault(max(faults, key=lambda each: each.time)) if faults else None,
        "failing_endpoints": [each.name for each in endpoints if each is not latest and each.news.failure],
        "model": local.model,
        "fallbacks": local.fallbacks,
        "breaker": local.breaker,
        "retry_seconds": local.retry_seconds,
        "failing": local.failing,
        "failing_models": models if ours else None,
        "in_flight": sum(each.in_flight or 0 for each in ours) if ours else None,
        "spend_cap": local.spend_cap,
        "spent": spent,
    }


def _fault(fault: ProviderFailed) -> dict[str, Any]:
    told = {name: getattr(fault, name) for name in ("run", "time", "kind", "breaker")}
    return told | {"detail": fault.detail[:_DETAIL_CHARS]}


def _consequence(provider: Mapping[str, Any], fallbacks: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Say what becomes of the requests for a provider that is out, if this process has its settings."""
    if provider["state"] not in _OUT or provider["breaker"] is None:
        return {"requests": None, "takes_over": None}
    if takes_over := next((each["name"] for each in fallbacks if each["state"] not in _OUT), None):
        return {"requests": "fall_back", "takes_over": takes_over}
    may_pass = any(each["cause"] not in LASTING_FAULTS | REQUEST_FAULTS for each in (provider, *fallbacks))
    return {"requests": "wait" if may_pass else "fail", "takes_over": None}
