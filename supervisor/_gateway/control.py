"""An operator's orders to a conversation."""

from supervisor._agents.runtime import Runtime
from supervisor._gateway.conversations import GatewayConversations
from supervisor._journal.journal import Journal
from supervisor._journal.records import Order
from supervisor._journal.store import StoredRun
from supervisor.errors import UsageError


class ConversationControls:
    def __init__(self, runtime: Runtime, journal: Journal, conversations: GatewayConversations) -> None:
        self._runtime, self._journal, self._conversations = runtime, journal, conversations

    def offered(self, run: StoredRun) -> tuple[tuple[str, ...], str | None]:
        """Return the actions that can work now, and why there are no more."""
        return (), "its client runs this conversation, so it is steered there; a new prompt lifts a halt"

    async def give(self, run: StoredRun, order: Order) -> bool:
        """Return whether the order has been carried out. Raises `UsageError` if it cannot be."""
        raise UsageError(f"run {run.id} cannot take {order.action}: {self.offered(run)[1]}")
