"""The webhooks' messages that are yet to be delivered."""

from abc import ABC, abstractmethod
from typing import Any

SQLITE_TABLES: tuple[str, ...] = ()
POSTGRES_TABLES = ""


class OutboxTable(ABC):
    """The part of a `Store` that keeps them."""

    @abstractmethod
    def _query(self, query: str, *values: object) -> list[Any]:
        """Run a statement that has a `?` for each value, and return its rows."""
