"""Asking a provider's server which models it has. That costs no tokens."""

import time
from contextlib import closing
from typing import Any

from supervisor._wire.faults import response_fault
from supervisor._wire.registry import DEFAULT_API
from supervisor._wire.served import Api
from supervisor._wire.text import loads
from supervisor._wire.types import ProxyOptions
from supervisor.errors import ProviderError
from supervisor.providers._http import HttpProvider

_MAX_BYTES = 2**24
_BODY_SECONDS = 10.0
_ONE_PAGE = {"anthropic": "limit=1000", "gemini": "pageSize=1000"}
"""The queries without which these APIs list only their first few models."""


async def list_models(provider: HttpProvider, root: str | None = None, api: Api | None = None) -> list[str]:
    """Return the models' names in the server's order, or raise `ProviderError` with no secret in it.

    The same server can be asked at another `root`, or in another `api`. The caller limits the time.
    """
    api = api or provider._api
    route = api.listing_route or DEFAULT_API.listing_route or ""
    proxy = ProxyOptions(query=_ONE_PAGE.get(api.kind, ""))
    try:
        with closing(await provider._send("GET", route, b"", proxy, root)) as response:
            body = await response.read_rest(_MAX_BYTES, _BODY_SECONDS)
        if not 200 <= response.status < 300:
            raise response_fault(response.status, response.headers, body, time.time())
    except ProviderError as error:
        raise provider._endpoint.scrubbed(error) from None
    try:
        names = _read_names(api, loads(body))
    except (ValueError, LookupError, TypeError, AttributeError):
        raise ProviderError("truncated", "its answer is not a list of models", status=200) from None
    return [name for name in names if not any(key in name for key in provider._keys)]


def _read_names(api: Api, answer: Any) -> list[str]:
    if api.kind == "gemini":
        return [
            model["name"].removeprefix("models/")
            for model in answer["models"]
            if "generateContent" in model.get("supportedGenerationMethods", ["generateContent"])
        ]
    if isinstance(answer, dict) and answer.get("data", ()) is None:  # Ollama's /v1, when it has no model.
        return []
    return list(api.read_listing(answer))
