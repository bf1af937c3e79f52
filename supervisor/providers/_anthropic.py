"""Anthropic, and every server that speaks its Messages API."""

from collections.abc import Mapping
from typing import Any

from supervisor._wire.registry import APIS
from supervisor.errors import ConfigError
from supervisor.providers._http import HttpProvider
from supervisor.providers._price import Price


class Anthropic(HttpProvider):
    """A model behind the Messages API, at Anthropic or at `base_url`, which may or may not end in /v1.

    ANTHROPIC_API_KEY is read only for Anthropic's own host.
    """

    _api = APIS["anthropic"]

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
        super().__init__(
            model,
            base_url=base_url,
            api_key=api_key,
            api_key_env=api_key_env,
            headers=headers,
            options=options,
            retry_options=retry_options,
            stall_seconds=stall_seconds,
            max_concurrency=max_concurrency,
            context_window=context_window,
            price=price,
            spend_cap=spend_cap,
        )
        self.max_tokens = max_tokens

    def _settings(self) -> dict[str, Any]:
        return {"max_tokens": self.max_tokens}
