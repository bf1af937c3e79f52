"""The figures that a run's listing shows."""

from msgspec import Struct

from supervisor._journal.head import Head
from supervisor._journal.tally import STOPS, Spent, Tally
from supervisor.events import Saving
from supervisor.messages import Usage

_TREND_TURNS = 30


class Totals(Struct):
    provider: str | None = None
    """The one that was asked last."""
    usage: Usage = Usage()
    cost: float = 0.0
    trend: tuple[float, ...] = ()
    """The `loopy_value` of the latest turns."""
    saved_by_cuts: Spent = Spent()
    saved_by_halt: Spent = Spent()
    """It is forgotten if the run goes on."""
    last_request: Spent = Spent()
    user: str | None = None
    client: str | None = None
    model: str | None = None
    """The one that was last asked for or, once there has been a stop, the one that got stuck."""
    task: str | None = None
    tally: Tally = Tally()
    _clients_model: str | None = None

    @classmethod
    def stored(cls, head: Head) -> "Totals":
        by_halt = head.saved_by_halt
        return cls(
            provider=head.provider,
            usage=head.usage,
            cost=head.cost,
            trend=head.trend,
            saved_by_cuts=Spent(head.saved_tokens - by_halt.tokens, head.saved_cost - by_halt.cost),
            saved_by_halt=by_halt,
            user=head.user,
            client=head.client,
            model=head.model,
            task=head.task,
            tally=head.tally,
        )

    @property
    def saved(self) -> Spent:
        return self.saved_by_cuts.plus(self.saved_by_halt)

    def name_client(self, user: str | None, program: str | None, model: str | None) -> None:
        """Note whom a gateway's request is from, and the model that it asks for."""
        self.user, self.client, self._clients_model = user, self.client or program, model

    def name_model(self, configured: object) -> None:
        model = self._clients_model or configured
        if isinstance(model, str) and not (self.model and self.tally.outcome in STOPS):
            self.model = model

    def add_usage(self, usage: Usage, cost: float) -> None:
        if (spent := Spent.of(usage, cost)).tokens:
            self.last_request = spent
        self.usage += usage
        self.cost += cost

    def add_turn(self, loopy_value: float) -> None:
        self.trend = (*self.trend[1 - _TREND_TURNS :], round(loopy_value, 2))

    def add_saving(self, saved: Saving | None, *, by_halt: bool) -> None:
        spent = Spent(saved.tokens, saved.cost) if saved else Spent()
        self.saved_by_halt = spent if by_halt else Spent()
        if not by_halt:
            self.saved_by_cuts = self.saved_by_cuts.plus(spent)
