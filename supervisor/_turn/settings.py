"""What one run is set up with."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

from msgspec import Struct
from msgspec.structs import replace

from supervisor._turn.actors import Detector
from supervisor._turn.budget import check_prices
from supervisor._turn.routing import Endpoint
from supervisor.policy import Policy
from supervisor.policy._policy import for_model, with_polls
from supervisor.stop import Condition


class Settings(Struct, frozen=True):
    chain: tuple[Endpoint, ...]
    declared: Policy
    """As the user gave it, and as children inherit it."""
    policy: Policy
    """With the overrides for the first provider's model, and the polls that tools declare."""
    detectors: tuple[Detector, ...]
    options: Mapping[str, Any]
    stop: Condition | None

    @classmethod
    def resolve(
        cls,
        chain: tuple[Endpoint, ...],
        declared: Policy,
        detectors: tuple[Detector, ...] = (),
        options: Mapping[str, Any] | None = None,
        polls: Sequence[str] = (),
        stop: Condition | None = None,
    ) -> Self:
        check_prices([stop], chain)
        policy = _for_endpoint(declared, chain[0]) if chain else declared
        return cls(chain, declared, with_polls(policy, polls), detectors, options or {}, stop)

    def stream_policy(self, endpoint: Endpoint) -> Policy:
        """The stream monitor lives for one attempt, so it can follow whichever model answers."""
        if not self.declared.models or endpoint is self.chain[0]:
            return self.policy
        own = _for_endpoint(self.declared, endpoint)
        return replace(self.policy, preset=own.preset, stream=own.stream)


def _for_endpoint(policy: Policy, endpoint: Endpoint) -> Policy:
    return for_model(policy, endpoint.name, getattr(endpoint.provider, "model", None))
