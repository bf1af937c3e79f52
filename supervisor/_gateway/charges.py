"""Holds the requests that are forwarded unsupervised to the spend caps of their provider and their user."""

import logging
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from supervisor._gateway.call import Client
from supervisor._gateway.metering import Meter
from supervisor._gateway.users import check_cap
from supervisor._turn.routing import Endpoint
from supervisor._turn.spend_cap import Spend
from supervisor._wire.registry import APIS
from supervisor._wire.types import ApiError
from supervisor.errors import JournalError
from supervisor.providers._price import cost_of

_KEPT_RESPONSES = 4096
_FREE_METHODS = ("GET", "HEAD", "OPTIONS", "DELETE")
_FREE_ROUTES = re.compile(
    r"/(moderations|tokenize|detokenize|.+/cancel|show|pull|push|create|copy|me|blobs/.+)"
)
_log = logging.getLogger("supervisor")


class Charge:
    """What one forwarded request costs."""

    def __init__(self, endpoint: Endpoint, client: Client, method: str, route: str, body: bytes) -> None:
        self._endpoint, self._client = endpoint, client
        self._free = method in _FREE_METHODS or _is_free(route)
        # A free request may be the one that fetches a background response, and with it the usage.
        awaited = self._free and any(part in endpoint.spend.unsettled for part in route.split("/"))
        priced = endpoint.provider.price is not None
        self._meter = Meter(body) if priced and (awaited or not self._free) else None

    def feed(self, data: bytes) -> None:
        """Take the next part of the response's body."""
        if self._meter:
            self._meter.feed(data)

    def waive(self) -> None:
        """The provider refused the request, or never got it."""
        self._meter = None

    @asynccontextmanager
    async def incurring(self) -> AsyncIterator[None]:
        """Raise a 402 if the user or the provider is over its cap. Else charge, however the block ends."""
        endpoint, client = self._endpoint, self._client
        if not self._free:
            await check_cap(client.user, client.spend)
            if error := await endpoint.spend.over_cap():
                raise ApiError(402, error.kind, str(error))
        try:
            yield
        finally:
            cost = self._cost()
            try:
                await self._store(endpoint.spend, cost)
            finally:  # A client that leaves just now is charged all the same.
                if client.spend:
                    await self._store(client.spend, cost)

    async def _store(self, spend: Spend, cost: float) -> None:
        try:
            await spend.add_without_run(cost)
        except JournalError as failure:  # The money is spent, so the client may as well have its answer.
            _log.error("the cost of a request to %s could not be stored: %s", self._endpoint.name, failure)

    def _cost(self) -> float:
        if (meter := self._meter) is None:
            return 0.0
        usage, unsettled = meter.end(), self._endpoint.spend.unsettled
        cost = cost_of(usage, self._endpoint.provider.price)
        if self._free:
            return 0.0 if meter.unfinished else max(cost - unsettled.pop(meter.id or "", cost), 0.0)
        if meter.id and meter.unfinished:
            unsettled[meter.id] = cost
            if len(unsettled) > _KEPT_RESPONSES:
                del unsettled[next(iter(unsettled))]
        return cost


def _is_free(route: str) -> bool:
    counts = any(api.read_route(route)[0] == api.counting_route for api in APIS.values())
    return counts or bool(_FREE_ROUTES.fullmatch(route))
