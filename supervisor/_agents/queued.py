"""A run that is in the journal before any process has started it. It has a head and a task, and no state."""

import secrets
import time
from typing import Any, Literal

from msgspec.structs import replace

from supervisor._agents.mailbox import Envelope
from supervisor._journal.changes import Batch, Put
from supervisor._journal.codec import encode
from supervisor._journal.journal import Journal
from supervisor._journal.records import TASK
from supervisor._journal.store import Head, Store
from supervisor.events import RunFinished
from supervisor.messages import Usage


def new_id() -> str:
    return secrets.token_hex(6)


async def add(journal: Journal, agent: str, task: Any, queue: str) -> str:
    """Raises `ConfigError` for a task that cannot be stored."""
    changes = [] if task is None else [Put("value", TASK, journal.encode(Envelope(task, "person").stored()))]
    batch = Batch(new_id(), 0, encode(Head(agent, "queued")), b"", changes, queue=queue)
    while await journal.call(lambda store: store.write([batch])):  # noqa: B023
        batch = replace(batch, run=new_id())
    return batch.run


def end(store: Store, run: str, status: Literal["failed", "cancelled"], detail: str | None = None) -> bool:
    """End a run that no worker has started, and say whether this was one. It can still be continued."""
    stored, state = store.state(run) or (None, b"")
    if stored is None or state or stored.head.status != "queued":
        return False
    reason = "error" if status == "failed" else "cancelled"
    why: dict[str, Any] = {"status": status, "reason": reason, "detail": detail}
    source: dict[str, Any] = {
        "run": run,
        "agent": stored.head.agent,
        "seq": stored.seq + 1,
        "time": time.time(),
    }
    event = RunFinished(**source, **why, output=None, usage=Usage())
    head = encode(replace(stored.head, **why))
    return not store.write(
        [Batch(run, stored.version, head, b"", events=[(event.seq, event.type, encode(event))])]
    )
