"""OpenAI, and every server that speaks its Responses API."""

from collections.abc import Mapping
from typing import Any

from supervisor._wire.decoder import Decoder
from supervisor._wire.responses.request import encode_request
from supervisor._wire.responses.stream import ResponsesDecoder
from supervisor._wire.types import Request
from supervisor.providers._endpoint import Endpoint
from supervisor.providers._http import HttpProvider
from supervisor.providers._price import Price


class Responses(HttpProvider):
    """A model behind the Responses API, at OpenAI or at `base_url`.

    OPENAI_API_KEY is read only for OpenAI's own host. Each request holds the whole history, and asks that
    nothing be stored.
    """

    _api, _route = "responses", "/responses"

    def __init__(
        self,
        model: str,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        api_key_env: str | None = None,
        headers: Mapping[str, str] | None = None,
        options: Mapping[str, Any] | None = None,
        retry_options: Mapping[str, Any] | None = None,
        stall_seconds: float = 120.0,
        max_concurrency: int = 1024,
        context_window: int | None = None,
        price: Price | Mapping[str, float] | None = None,
        spend_cap: float | None = None,
    ) -> None:
        endpoint = Endpoint(
            base_url=base_url,
            api_key=api_key,
            api_key_env=api_key_env,
            headers=headers,
            vendor_url="https://api.openai.com/v1",
            vendor_env="OPENAI_API_KEY",
        )
        super().__init__(
            model,
            endpoint,
            root=(endpoint.url.path or "/v1").removesuffix(self._route),
            options=options,
            retry_options={"temperature": 0.7}
            if retry_options is None
            else retry_options,  # It has no penalties.
            stall_seconds=stall_seconds,
            max_concurrency=max_concurrency,
            context_window=context_window,
            price=price,
            spend_cap=spend_cap,
        )

    def _encode(self, request: Request, origin: str) -> tuple[dict[str, Any], Decoder]:
        return encode_request(request, model=self.model, origin=origin), self._decoder(origin)

    def _decoder(self, origin: str) -> Decoder:
        return ResponsesDecoder(origin)
