"""What a stop saved, at most. No one can know what would have happened, so each figure states its method."""

import math
from collections.abc import Mapping
from typing import Any

from supervisor._runtime.budget import Budget
from supervisor._wire.types import Request
from supervisor.events import Saving
from supervisor.messages import Usage
from supervisor.providers._price import Price, cost_of
from supervisor.stop import Cost, Tokens, Turns

_ASSUMED_REPLY_TOKENS = 4096
_REPLY_LIMITS = ("max_completion_tokens", "max_output_tokens", "max_new_tokens", "max_tokens")


def of_cut(request: Request, chars: int, price: Price | None) -> Saving | None:
    """For a reply that was cut after `chars`."""
    fields: Mapping[str, Any] = (request._passage and request._passage.body) or request.options
    given = next((fields[name] for name in _REPLY_LIMITS if type(fields.get(name)) is int), 0)
    limit = given if 0 < given < 2**31 else _ASSUMED_REPLY_TOKENS
    if (tokens := limit - chars // 4) <= 0:
        return None
    whose = "its limit of" if limit == given else "an assumed limit of"
    method = f"had the reply run on to {whose} {limit:,} tokens, at 4 characters a token"
    return Saving(tokens, cost_of(Usage(0, tokens), price), method)


def of_halt(budget: Budget, last: tuple[int, float]) -> Saving | None:
    """`last` is the tokens and the cost of the latest request."""
    spent, (tokens, cost) = budget.state, last
    turns = min(
        budget.lowest(Turns) - spent.turns,
        (budget.lowest(Tokens) - spent.tokens) / tokens if tokens else 0,
        (budget.lowest(Cost) - spent.cost) / cost if cost else math.inf,
    )
    if not 1 <= turns < math.inf:
        return None
    turns = int(turns)
    method = f"had the run stayed stuck for the {turns:,} turns left in its budget, at {tokens:,} tokens each"
    return Saving(turns * tokens, turns * cost, method)
