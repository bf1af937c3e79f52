"""Anthropic, and every server that speaks its Messages API."""

from collections.abc import Mapping
from typing import Any

from supervisor._wire.anthropic.request import encode_request
from supervisor._wire.anthropic.stream import AnthropicDecoder
from supervisor._wire.decoder import Decoder
from supervisor._wire.types import Request
from supervisor.errors import ConfigError
from supervisor.providers._endpoint import Endpoint
from supervisor.providers._http import HttpProvider
from supervisor.providers._price import Price

# Later versions refuse `temperature` for every model. `headers` can choose one.
_VERSION = "2023-06-01"


class Anthropic(HttpProvider):
    """A model behind the Messages API, at Anthropic or at `base_url`, which may or may not end in /v1.

    ANTHROPIC_API_KEY is read only for Anthropic's own host.
    """

    _api, _route = "anthropic", "/messages"

    def __init__(
        self,
        model: str,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        api_key_env: str | None = None,
        headers: Mapping[str, str] | None = None,
        max_tokens: int = 8192,
        options: Mapping[str, Any] | None = None,
        retry_options: Mapping[str, Any] | None = None,
        stall_seconds: float = 120.0,
        max_concurrency: int = 1024,
        context_window: int | None = None,
        price: Price | Mapping[str, float] | None = None,
        spend_cap: float | None = None,
    ) -> None:
        if type(max_tokens) is not int or max_tokens < 1:
            raise ConfigError(f"max_tokens: {max_tokens!r} is not valid; use a whole number from 1")
        endpoint = Endpoint(
            base_url=base_url,
            api_key=api_key,
            api_key_env=api_key_env,
            headers=headers,
            vendor_url="https://api.anthropic.com",
            vendor_env="ANTHROPIC_API_KEY",
        )
        if retry_options is None:
            # Anthropic's newer models refuse a temperature, and without one they sample at the highest.
            retry_options = {"temperature": None if endpoint.is_vendor else 0.7}
        super().__init__(
            model,
            endpoint,
            root=endpoint.url.path.removesuffix("/v1/messages").removesuffix("/v1") + "/v1",
            options=options,
            retry_options=retry_options,
            stall_seconds=stall_seconds,
            max_concurrency=max_concurrency,
            context_window=context_window,
            price=price,
            spend_cap=spend_cap,
        )
        self.max_tokens = max_tokens

    def _encode(self, request: Request, origin: str) -> tuple[dict[str, Any], Decoder]:
        body, binding = encode_request(request, model=self.model, origin=origin, max_tokens=self.max_tokens)
        return body, AnthropicDecoder(origin, binding)

    def _decoder(self, origin: str) -> Decoder:
        return AnthropicDecoder(origin, binding="")

    def _api_headers(self, key: str) -> dict[str, str]:
        headers = {"anthropic-version": _VERSION} | ({"x-api-key": key} if key else {})
        # Other servers read one header or the other.
        return headers if self._endpoint.is_vendor else headers | super()._api_headers(key)
