"""How the providers are doing."""

import time
from collections import defaultdict
from typing import Any

from supervisor._journal.codec import decode
from supervisor._journal.store import Store
from supervisor._turn.clock import loop_time
from supervisor._turn.routing import Endpoint
from supervisor._turn.spend_cap import CAP_HOURS
from supervisor.errors import JournalError
from supervisor.events import ProviderFailed

_RECENT_EVENTS = 20_000
_DETAIL_CHARS = 500
_ONLY_LOCAL = ("model", "breaker", "retry_seconds", "failing", "failing_models", "in_flight", "spend_cap")
_UNKNOWN: dict[str, Any] = dict.fromkeys(_ONLY_LOCAL) | {"fallbacks": (), "spent": 0.0, "last_fault": None}


def local_status(endpoint: Endpoint) -> dict[str, Any]:
    """Describe a provider as this process sees it, since each process has its own breakers."""
    now = loop_time()
    health = endpoint.health.overall(now)
    model = getattr(endpoint.provider, "model", None)
    return {
        "model": model if isinstance(model, str) else None,
        "fallbacks": endpoint.fallbacks,
        "breaker": health.state(now),
        "retry_seconds": round(health.ready_at(now) - now, 1),
        "failing": health.error and health.error.kind,
        "failing_models": endpoint.health.failing_models(now),
        "in_flight": endpoint.provider.max_concurrency - endpoint.slots.value,
        "spend_cap": endpoint.provider.spend_cap,
    }


def with_journal_status(store: Store, local: dict[str, dict[str, Any]]) -> list[dict[str, Any]]:
    """Add what the journal knows from all processes: the last day's spend, and recent faults."""
    known = defaultdict(_UNKNOWN.copy, {name: _UNKNOWN | fields for name, fields in local.items()})
    for name, _, cost in store.spend(int(time.time() // 3600) - CAP_HOURS):
        known[name]["spent"] += cost
    last = store.position()
    for _, body in store.feed(max(last - _RECENT_EVENTS, 0), last, _RECENT_EVENTS, None, ["provider_failed"]):
        try:
            fault = decode(body, ProviderFailed)
        except JournalError:
            continue
        told = {name: getattr(fault, name) for name in ("run", "time", "kind", "breaker")}
        known[fault.provider]["last_fault"] = told | {"detail": fault.detail[:_DETAIL_CHARS]}
    return [{"name": name, **fields} for name, fields in known.items()]
