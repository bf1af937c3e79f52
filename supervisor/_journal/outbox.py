"""The webhooks' messages that are yet to be delivered, and which process is sending each webhook's.

A message is a link, so that it is written in one transaction with the events that it tells of. Its key sorts
it into its webhook's queue, by time. Unlike other links, it outlasts its run.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from typing import Any

from supervisor._journal.listing import places

QUEUE_CHARS = 16
"""The length of a queue's name."""
KEPT_SECONDS = 3 * 86400
_PREFIX = "outbox/"
IS_MESSAGE = f"(key > '{_PREFIX}' AND key < '{_PREFIX}~')"
_IN_QUEUE = "FROM links WHERE key > ? AND key < ?"


def message_key(queue: str, time: float, message_id: str) -> str:
    return f"{_PREFIX}{queue}/{_stamp(time)}/{message_id}"


def id_in(key: str) -> str:
    return key.rpartition("/")[2]


class OutboxTable(ABC):
    """The part of a `Store` that keeps them."""

    _token: str | None

    @abstractmethod
    def _query(self, query: str, *values: object) -> list[Any]:
        """Run a statement that has a `?` for each value, and return its rows."""

    @abstractmethod
    def _now(self) -> float: ...

    @abstractmethod
    def _alive(self, tokens: Collection[str]) -> set[str]: ...

    def count_messages(self, queue: str) -> int:
        return int(self._query(f"SELECT count(*) {_IN_QUEUE}", *_bounds(queue))[0][0])

    def messages(self, queue: str, limit: int) -> list[tuple[str, bytes]]:
        """Return the keys and bodies of the oldest."""
        return self._query(f"SELECT key, body {_IN_QUEUE} ORDER BY key LIMIT ?", *_bounds(queue), limit)

    def delete_messages(self, keys: Sequence[str]) -> None:
        self._query(f"DELETE FROM links WHERE key IN {places(keys)}", *keys)

    def trim_messages(self, queue: str, most: int, most_bytes: int) -> int:
        """Delete the oldest beyond these limits, but not the very newest. Return how many that was."""
        query = f"""SELECT key FROM (
            SELECT key, row_number() OVER newest AS number, sum(length(body)) OVER newest AS bytes {_IN_QUEUE}
            WINDOW newest AS (ORDER BY key DESC)
        ) AS kept WHERE number > ? OR (number > 1 AND bytes > ?) ORDER BY key DESC LIMIT 1"""
        start, _ = bounds = _bounds(queue)
        over = self._query(query, *bounds, most, most_bytes)
        return self._delete_between(start, f"{over[0][0]}~") if over else 0

    def expire_messages(self, queue: str) -> int:
        """Delete those that are too old to be worth sending, and return how many that was."""
        start, _ = _bounds(queue)
        return self._delete_between(start, start + _stamp(self._now() - KEPT_SECONDS))

    def expire_all_messages(self) -> None:
        """Also those of webhooks that no config has any more."""
        stamps = f"substr(key, {len(_PREFIX) + QUEUE_CHARS + 2})"
        before = self._now() - KEPT_SECONDS
        self._query(f"DELETE FROM links WHERE {IS_MESSAGE} AND {stamps} < ?", _stamp(before))
        self._query("DELETE FROM senders WHERE expires < ?", before)

    def take_queue(self, queue: str, seconds: float) -> bool:
        """Be a queue's only sender for that long, unless a live process is. Say whether this store now is."""
        now, held = self._now(), self._query("SELECT owner, expires FROM senders WHERE queue = ?", queue)
        owner, expires = held[0] if held else ("", 0.0)
        if owner != self._token and expires > now and self._alive([owner]):
            return False
        query = """INSERT INTO senders VALUES (?, ?, ?) ON CONFLICT (queue) DO UPDATE
            SET owner = excluded.owner, expires = excluded.expires
            WHERE senders.owner = ? AND senders.expires = ? RETURNING 1"""
        return bool(self._query(query, queue, self._token, now + seconds, owner, expires))

    def release_queue(self, queue: str) -> None:
        self._query("DELETE FROM senders WHERE queue = ? AND owner = ?", queue, self._token)

    def _delete_between(self, start: str, stop: str) -> int:
        return len(self._query(f"DELETE {_IN_QUEUE} RETURNING 1", start, stop))


def _bounds(queue: str) -> tuple[str, str]:
    return f"{_PREFIX}{queue}/", f"{_PREFIX}{queue}/~"


def _stamp(time: float) -> str:
    return f"{int(time * 1e6):017d}"
