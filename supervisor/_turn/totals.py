"""The figures that a run's listing shows."""

from msgspec import Struct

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
    saved_tokens: int = 0
    saved_cost: float = 0.0
    last_request: tuple[int, float] = (0, 0.0)
    """Its tokens and their cost."""
    user: str | None = None
    client: str | None = None
    model: str | None = None

    def name_client(self, user: str | None, program: str | None, model: str | None) -> None:
        """Note whom a gateway's request is from, and the model that it asks for."""
        self.user, self.client, self.model = user, self.client or program, self.model or model

    def add_usage(self, usage: Usage, cost: float) -> None:
        if tokens := usage.input_tokens + usage.output_tokens:
            self.last_request = tokens, cost
        self.usage += usage
        self.cost += cost

    def add_turn(self, loopy_value: float) -> None:
        self.trend = (*self.trend[1 - _TREND_TURNS :], round(loopy_value, 2))

    def add_saving(self, saved: Saving | None) -> None:
        if saved:
            self.saved_tokens += saved.tokens
            self.saved_cost += saved.cost
