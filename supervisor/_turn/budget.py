"""What a run has spent since a person last wrote, against its stop condition."""

from collections.abc import Callable, Iterable, Iterator

from msgspec.structs import replace

from supervisor._journal.records import BudgetState
from supervisor._turn.clock import loop_time
from supervisor._turn.routing import Endpoint
from supervisor.errors import ConfigError, Halted, describe
from supervisor.stop import Condition, Cost, Mentions, Spent, Time, Tokens, Turns, _as_condition, _Limit

Stop = Condition | Callable[[Spent], bool] | None

DEFAULT_TURNS = 2000
DEFAULTS = (Turns(DEFAULT_TURNS), Tokens(500_000_000), Time(7 * 24 * 3600))
"""Each applies unless the run's own condition has a limit of its kind."""
_DENIALS_KEPT = 100


def check_stop(stop: Stop) -> Condition | None:
    return None if stop is None else _as_condition(stop)


def check_prices(stops: Iterable[Condition | None], chain: Iterable[Endpoint]) -> None:
    if any(isinstance(part, Cost) for stop in stops if stop is not None for part in stop._parts()):
        for endpoint in chain:
            if endpoint.provider.price is None:
                raise ConfigError(
                    f"stop: a cost limit needs a price for provider {endpoint.name!r}; "
                    "give it one, which may be 0"
                )


class Budget:
    """Its clock runs only between `tick(True)` and `tick(False)`."""

    def __init__(self) -> None:
        self.stop: Condition | None = None
        self._state = BudgetState()
        self._since: float | None = None
        self._reply = ""

    @property
    def state(self) -> BudgetState:
        running = 0.0 if self._since is None else loop_time() - self._since
        return replace(self._state, seconds=self._state.seconds + running)

    @state.setter
    def state(self, state: BudgetState) -> None:
        self._state = state
        self._since = None if self._since is None else loop_time()

    def tick(self, on: bool) -> None:
        self._state = self.state
        self._since = loop_time() if on else None

    def renew(self) -> None:
        self.state, self._reply = BudgetState(), ""

    def charge(self, turns: int, tokens: int, cost: float, *, own: bool) -> None:
        old = self._state
        self._state = replace(
            old,
            turns=old.turns + turns,
            own_turns=old.own_turns + turns * own,
            tokens=old.tokens + tokens,
            cost=old.cost + cost,
        )

    def count_delegation(self) -> None:
        self._state = replace(self._state, delegations=self._state.delegations + 1)

    def note_answer(self, signature: str, *, denied: bool) -> None:
        """Count the denial of a call, or forget its denials now that it has been approved."""
        old = self._state.denials
        denials = (*old, signature) if denied else tuple(each for each in old if each != signature)
        self._state = replace(self._state, denials=denials[-_DENIALS_KEPT:])

    def note_denied_turn(self, turn: int) -> None:
        self._state = replace(self._state, denied_turns=(*self._state.denied_turns, turn)[-_DENIALS_KEPT:])

    def replied(self, text: str) -> None:
        self._reply = text
        found = [repr(p) for p in self._parts() if isinstance(p, Mentions) and p._pattern.search(text)]
        if found:
            self._state = replace(self._state, matched=tuple({*self._state.matched, *found}))

    def forget_mentions(self) -> None:
        self._state = replace(self._state, matched=())

    def concluded(self, loopy_value: float) -> bool:
        """Whether the condition is met, and a reply's text had a part in that."""
        if self.stop is None or not self._state.matched:
            return False
        try:
            met = self.stop._met(self._spent(loopy_value), self._state.matched)
        except Exception:  # `exhausted` reports it
            return False
        return any(isinstance(part, Mentions) for part in met)

    def exhausted(self, loopy_value: float, *, mentions: bool = True) -> Halted | None:
        spent = self._spent(loopy_value)
        try:
            met = [] if self.stop is None else self.stop._met(spent, self._state.matched if mentions else ())
        except Exception as error:
            return Halted("stop_condition", f"the stop condition raised {describe(error)}")
        # The default on turns bounds each agent alone: many children with a few turns each are good work.
        alone = replace(spent, turns=self._state.own_turns)
        met += (limit for limit in self._defaults() if limit._met(alone, ()))
        if not met:
            return None
        reason = met[0]._reason if isinstance(met[0], _Limit) else "stop_condition"
        what = " and ".join(map(repr, met))
        return Halted(reason, f"{what} was reached, counting from the last message from a person")

    def seconds_left(self, loopy_value: float) -> float | None:
        """Until the next time limit passes."""
        now = self.state.seconds
        limits = (p._allowed(loopy_value) for p in (*self._parts(), *self._defaults()) if isinstance(p, Time))
        return min((limit - now for limit in limits if now < limit < float("inf")), default=None)

    def lowest(self, kind: type[_Limit]) -> float:
        """The lowest limit of a kind that was set, for a run that is stuck."""
        limits = (p._allowed(1.0) for p in self._parts() if isinstance(p, kind))
        return min(limits, default=float("inf"))

    def _spent(self, loopy_value: float) -> Spent:
        state = self.state
        return Spent(state.turns, state.tokens, state.cost, state.seconds, loopy_value, self._reply)

    def _parts(self) -> Iterator[Condition]:
        return iter(()) if self.stop is None else self.stop._parts()

    def _defaults(self) -> list[_Limit]:
        named = {type(part) for part in self._parts()}
        return [limit for limit in DEFAULTS if type(limit) not in named]
