"""What a stop saved, at most. No one can know what would have happened, so each figure states its method."""

import math
from collections.abc import Sequence

from supervisor._turn.budget import DEFAULT_TURNS, Budget
from supervisor._wire.options import TOKEN_LIMITS
from supervisor._wire.prefill import fields_of
from supervisor._wire.types import Request
from supervisor.events import Saving
from supervisor.messages import Usage
from supervisor.providers import Provider
from supervisor.providers._price import cost_of
from supervisor.stop import Cost, Tokens, Turns

_ASSUMED_REPLY_TOKENS = 4096


def of_cut(request: Request, chars: int, provider: Provider) -> Saving | None:
    """For a reply that was cut after `chars`."""
    fields = fields_of(request)
    limits = (*map(fields.get, TOKEN_LIMITS), getattr(provider, "max_tokens", None))
    given = next((each for each in limits if type(each) is int), 0)
    limit = given if 0 < given < 2**31 else _ASSUMED_REPLY_TOKENS
    if (tokens := limit - chars // 4) <= 0:
        return None
    whose = "its limit of" if limit == given else "an assumed limit of"
    method = f"had the reply run on to {whose} {limit:,} tokens, at 4 characters a token"
    return Saving(tokens, cost_of(Usage(0, tokens), provider.price), method)


def of_halt(budgets: Sequence[Budget], last: tuple[int, float]) -> Saving | None:
    """`budgets` are the run's and then its ancestors'. `last` is the latest request's tokens and cost.

    Only a limit that someone has set counts. No one means a run to reach the default ones.
    """
    tokens, cost = last
    turns = min(
        left
        for budget in budgets
        for left in (
            budget.lowest(Turns) - budget.state.turns,
            (budget.lowest(Tokens) - budget.state.tokens) / tokens if tokens else 0,
            (budget.lowest(Cost) - budget.state.cost) / cost if cost else math.inf,
        )
    )
    own = budgets[0]
    by_default = DEFAULT_TURNS - own.state.own_turns if own.lowest(Turns) == math.inf else math.inf
    if not 1 <= turns < by_default:
        return None
    turns = int(turns)
    method = f"had the run stayed stuck for the {turns:,} turns left in its budget, at {tokens:,} tokens each"
    return Saving(turns * tokens, turns * cost, method)
