"""Which provider answers a client's request."""

from contextlib import AbstractAsyncContextManager

from supervisor._gateway.call import Call
from supervisor._gateway.relay import Relay
from supervisor._turn.clock import loop_time
from supervisor._turn.routing import Endpoint, Router
from supervisor._turn.session import Session
from supervisor.errors import ProviderError, ProvidersUnavailable


class OneRoundRouter(Router):
    """Asks each provider once and never waits, since a client's SDK has its own retries and backoff.

    A reply that broke off gets one more try, because no SDK retries that.
    """

    def __init__(self, call: Call, relay: Relay, session: Session) -> None:
        chain = call.settings.chain
        models = [call.target.model if each is chain[0] else None for each in chain]
        super().__init__(chain, models, session.reporter)
        self._call, self._relay, self._guard = call, relay, session.guard
        self._again: set[Endpoint] = set()

    def take(self, rung: int) -> AbstractAsyncContextManager[Endpoint]:  # type: ignore[override]
        """The provider that an operator chose is asked first in observe-only mode too."""
        return super().take(max(rung, self._guard.state.ladder.chosen))

    def failed(self, endpoint: Endpoint, error: ProviderError, *, shared: bool) -> None:
        call, first = self._call, endpoint is self._chain[0]
        own_key, own_model = first and call.target.takes_key, first and call.target.model is not None
        mistaken = {
            "auth": own_key,
            "unavailable": own_model,
            "bad_request": first,
            "context_overflow": first,
        }
        # One client's key, quota or choice of model says nothing of the provider's health.
        private = mistaken.get(error.kind) or (own_key and error.kind in ("quota", "rate_limit"))
        super().failed(endpoint, error, shared=shared and not private)
        # No other attempt can follow the start of a completion, since no marker may part the two.
        if mistaken.get(error.kind) or (call.request.is_completion and self._relay.has_sent):
            raise ProvidersUnavailable({endpoint.name: error})
        upstream = self._relay.upstream
        accepted = upstream.provider == endpoint.name and upstream.status == 200
        if accepted and self._faults[endpoint] == 1 and error.kind in ("truncated", "server"):
            self._again.add(endpoint)
        else:
            self._again.discard(endpoint)

    async def _wait_for_one(self, order: tuple[Endpoint, ...]) -> Endpoint:
        left = [each for each in order if each not in self._errors or each in self._again]
        if not left:
            raise ProvidersUnavailable({each.name: self._errors[each] for each in self._chain})
        now = loop_time()
        return min(left, key=lambda each: (self.health[each].ready_at(now) > now, each in self._errors))
