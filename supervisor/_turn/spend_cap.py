"""What a provider has cost lately, across runs, restarts and the processes that share a journal."""

import time

from supervisor._turn.routing import Endpoint
from supervisor._turn.session import Session
from supervisor.errors import ProviderError
from supervisor.messages import Usage
from supervisor.providers._price import cost_of

CAP_HOURS = 24


def charge(session: Session, endpoint: Endpoint, usage: Usage) -> float:
    """Count an attempt, and return its cost."""
    cost = cost_of(usage, endpoint.provider.price)
    session.charge(usage=usage, cost=cost)
    if cost:
        hour = _hour()
        endpoint.spend[hour] = endpoint.spend.get(hour, 0.0) + cost
        session.recorder.spend(endpoint.name, hour, cost)
    return cost


async def over_cap(session: Session, endpoint: Endpoint) -> ProviderError | None:
    if (cap := endpoint.provider.spend_cap) is None:
        return None
    since = _hour() - CAP_HOURS
    if journal := session.recorder.journal:
        stored = await journal.call(lambda store: store.spend(since))
        for name, hour, cost in stored:
            if name == endpoint.name:
                endpoint.spend[hour] = max(cost, endpoint.spend.get(hour, 0.0))
    endpoint.spend = {hour: cost for hour, cost in endpoint.spend.items() if hour >= since}
    if (spent := sum(endpoint.spend.values())) < cap:
        return None
    return ProviderError("spend_cap", f"it has cost {spent:.4g} in 24 hours, and its spend_cap is {cap:g}")


def _hour() -> int:
    return int(time.time() // 3600)
