"""How a request reaches its server. A provider has its own way, and a gateway's shell may give another."""

from collections.abc import Callable, Mapping
from typing import Protocol


class Body(Protocol):
    """A response's body, as it arrives."""

    def read(self) -> bytes | None:
        """Return what has arrived, or None. It is empty once the body has ended or broken off."""

    async def listen(self, take: Callable[[bytes], bool]) -> None:
        """After a `read` of None, give `take` what arrives, until it returns False or a `read` is due.

        `take` may be called in another thread while the event loop is held still, so it cannot ask for that.
        """


class Response(Protocol):
    @property
    def status(self) -> int: ...

    @property
    def headers(self) -> Mapping[str, str]:
        """Their names are not case-sensitive."""

    def body(self) -> Body: ...

    async def read_rest(self, limit: int, seconds: float) -> bytes:
        """Return as much of the body as comes in time, up to `limit` bytes."""

    def close(self) -> None:
        """Drop the connection unless the body has ended. It does not wait, so it works when cancelled."""


class Transport(Protocol):
    async def send(self, method: str, url: str, headers: Mapping[str, str], body: bytes) -> Response:
        """Return once the response's headers have come. Raises `ProviderError` if they do not."""
