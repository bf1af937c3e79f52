"""What the supervisor needs from a source of replies."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager
from typing import Any

from supervisor._validation import at_least, positive
from supervisor._wire.types import Chunk, Json, Prefill, Request
from supervisor.errors import ConfigError
from supervisor.messages import Message
from supervisor.providers._price import Price, as_price, is_amount


class Provider(ABC):
    """A source of replies. To add one of your own, subclass this and write `stream`.

    Args:
        options: Fields for every request, such as `temperature`.
        retry_options: Fields that override `options` after an abort, because a note alone seldom breaks a
            loop. The built-in providers choose them to suit the server.
        stall_seconds: How long a request may go without content before it fails. While keep-alives come, it
            may take ten times as long.
        max_concurrency: The most requests in flight at once.
        context_window: The model's context window, in tokens. The history is compacted as it nears this.
        price: What a million tokens cost, so that runs know their cost.
        spend_cap: The most that all runs together may spend in 24 hours, after which the provider is passed
            over. It needs a `price`.
    """

    _keys: tuple[str, ...] = ()
    """The provider's secrets, which are hidden in events and in the journal."""
    _default_retry_options: Mapping[str, Any] | None = None
    """What `retry_options` were set to, if the user gave none."""

    def __init__(
        self,
        *,
        options: Mapping[str, Any] | None = None,
        retry_options: Mapping[str, Any] | None = None,
        stall_seconds: float = 120.0,
        max_concurrency: int = 1024,
        context_window: int | None = None,
        price: Price | Mapping[str, float] | None = None,
        spend_cap: float | None = None,
    ) -> None:
        for name, table in (("options", options), ("retry_options", retry_options)):
            if table is not None and not (isinstance(table, Mapping) and all(type(k) is str for k in table)):
                raise ConfigError(f"{name}: not a mapping; give request fields by name, with their values")
        self.stall_seconds = positive("stall_seconds", stall_seconds)
        self.max_concurrency = at_least(1, "max_concurrency", max_concurrency)
        if context_window is not None:
            at_least(256, "context_window", context_window)
        if spend_cap is not None and not is_amount(spend_cap):
            raise ConfigError(f"spend_cap: {spend_cap!r} is not valid; use a number from 0")
        if spend_cap is not None and price is None:
            raise ConfigError("spend_cap: a cost cannot be known without a price; give the provider one")
        self.context_window = context_window
        self.price = as_price(price)
        self.spend_cap = spend_cap
        self.options = dict(options or {})
        self.retry_options = dict(retry_options or {})

    @abstractmethod
    def stream(self, request: Request) -> AbstractAsyncContextManager[AsyncIterator[Chunk]]:
        """Yield `Delta`s and then one `Done`, or raise `ProviderError`.

        Leaving the context must stop the generation at once, and may happen in a cancelled scope.
        """

    async def prepare(self) -> None:  # noqa: B027
        """Do slow set-up, such as loading weights. Called before each request, outside the stall limit."""

    async def aclose(self) -> None:  # noqa: B027
        """Free connections. The provider may be used again afterwards."""

    @property
    def _own_sampling(self) -> Mapping[str, Any] | None:
        """Controls on repetition that this server has of its own, and that cure more than `retry_options`."""
        return None

    def _usual_temperature(self) -> float:
        """The temperature of a request that gives none."""
        return 1.0

    @property
    def _sends_prefill(self) -> bool:
        """A user's own `stream` may build a new `Request`, and would lose the prefill in silence."""
        return type(self).stream.__module__.startswith("supervisor.providers.")

    @property
    def _completes(self) -> bool:
        """Whether the model only writes the rest of a text, so that a reply ends before its loop."""
        return False

    def _reply_format(self, schema: Json, options: Mapping[str, Any]) -> Json | None:
        """Return the options that hold a reply to this schema, if there are any."""
        return None

    @property
    def _formats_with_tools(self) -> bool:
        """Whether a request with those options either can still lead to a tool call, or is refused."""
        return False

    @property
    def _may_continue(self) -> bool:
        """Whether `_prefill` is worth asking."""
        return False

    async def _prefill(self, request: Request, reasoning: str, text: str) -> Prefill | None:
        """Return what makes the model go on from this start of its reply to `request`, if anything does."""
        return None

    def _resumption(self, paused: Message) -> Prefill | None:
        """The same for a reply that the provider itself has paused."""
        return None
