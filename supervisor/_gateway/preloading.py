"""Reading the long conversations that were under way back into memory, as a gateway starts."""

import time
from contextlib import suppress
from functools import partial

from supervisor._gateway import finding
from supervisor._gateway.conversations import GatewayConversations
from supervisor._gateway.history_copy import Copied, HistoryCopy
from supervisor._gateway.placing import Recipient
from supervisor._gateway.reading import HistoryReader
from supervisor._journal.codec import decode
from supervisor._journal.journal import Journal
from supervisor._journal.lookup import Lookup
from supervisor._journal.store import QUIET_SECONDS
from supervisor._wire.registry import APIS
from supervisor._wire.served import Entry
from supervisor._wire.types import ApiError
from supervisor.errors import JournalError
from supervisor.policy import Policy

SECONDS = 0.5
"""No further one is begun after this long. Any that is left is read when its next request comes."""


async def preload(
    journal: Journal, reader: HistoryReader, conversations: GatewayConversations, policy: Policy
) -> None:
    deadline = time.monotonic() + SECONDS
    for run in await journal.call(lambda store: store.resting_conversations(time.time() - QUIET_SECONDS)):
        if time.monotonic() > deadline:
            return
        with suppress(JournalError, ApiError):  # A copy is only a cache.
            found, copy = await journal.look(partial(_read, run))
            if copy and found.state and found.state.copy and (api := APIS.get(copy.api)):
                opening = [Entry(message) for message in copy.opening]
                history = await reader.read_history(api, opening, copy.items, copy.credential)
                to = Recipient(api, copy.origin, copy.first, copy.dialect, set(copy.offered))
                copied = Copied(found.state.copy[0], sum(map(len, copy.items)))
                await conversations.preload(found, history, to, copied, policy)


def _read(run: str, lookup: Lookup) -> tuple[finding.Found, HistoryCopy | None]:
    found = finding.Found()
    finding.read_run(lookup, found, run)
    if not (found.state and found.state.copy):
        return found, None
    link, found.base = found.state.copy
    body = lookup.link(link) if finding.node_of(lookup, found, found.base) else None
    return found, decode(body, HistoryCopy) if body else None
