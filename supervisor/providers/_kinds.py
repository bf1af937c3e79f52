"""The provider class of each wire API, and the table of them by their `kind` in a config.

A new API starts in `supervisor/_wire/registry.py`, and gets its `kind` here without further work.
"""

from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any, get_args

from supervisor._validation import at_least
from supervisor._wire.chat.request import Dialect, dialect_asked_for
from supervisor._wire.registry import API_KINDS, APIS
from supervisor._wire.types import Chunk, Json, Request
from supervisor.errors import ConfigError, ProviderError
from supervisor.providers._base import Provider
from supervisor.providers._endpoint import Endpoint
from supervisor.providers._http import HttpProvider
from supervisor.providers._local.provider import Local
from supervisor.providers._ollama import Ollama
from supervisor.providers._price import Price

_OLLAMA_PORT = 11434
_DOMAINS: dict[str, Dialect] = {
    "api.openai.com": "openai",
    "openai.azure.com": "openai",
    "openrouter.ai": "openrouter",
    "deepseek.com": "deepseek",
    "googleapis.com": "gemini",
    "ollama.com": "ollama",
}


class OpenAI(HttpProvider):
    """A model behind the Chat Completions API, at OpenAI or at `base_url`.

    OPENAI_API_KEY is read only for OpenAI's own host.

    Args:
        dialect: The kind of server to write requests for. By default it is guessed from the address or from a
            refusal. Replies are understood in every dialect.
    """

    _api = APIS["openai"]

    def __init__(
        self,
        model: str,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        api_key_env: str | None = None,
        headers: Mapping[str, str] | None = None,
        dialect: Dialect | None = None,
        options: Mapping[str, Any] | None = None,
        retry_options: Mapping[str, Any] | None = None,
        stall_seconds: float = 120.0,
        max_concurrency: int = 1024,
        context_window: int | None = None,
        price: Price | Mapping[str, float] | None = None,
        spend_cap: float | None = None,
    ) -> None:
        if dialect is not None and dialect not in get_args(Dialect):
            raise ConfigError(f"dialect: {dialect!r} is unknown; use one of {', '.join(get_args(Dialect))}")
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
        self.dialect = dialect or _guess(self._endpoint)
        self._may_learn = dialect is None and self.dialect == "generic"

    @asynccontextmanager
    async def stream(self, request: Request) -> AsyncIterator[AsyncIterator[Chunk]]:
        async with AsyncExitStack() as stack:
            written_in = self.dialect
            try:
                chunks = await stack.enter_async_context(super().stream(request))
            except ProviderError as error:
                # A gateway's address hides who is behind it, but the refusal names the missing field.
                asked = dialect_asked_for(error) if self._may_learn else None
                if asked is None or asked == written_in or (request._proxy and request._proxy.body):
                    raise
                self.dialect = asked
                try:
                    chunks = await stack.enter_async_context(super().stream(request))
                except ProviderError:
                    self.dialect = written_in
                    raise
            yield chunks

    def _settings(self) -> dict[str, Any]:
        return {"dialect": self.dialect}

    @property
    def _formats_with_tools(self) -> bool:
        return self.dialect == "openai"


class Responses(HttpProvider):
    """A model behind the Responses API, at OpenAI or at `base_url`.

    OPENAI_API_KEY is read only for OpenAI's own host. Each request holds the whole history, and asks that
    nothing be stored.
    """

    _api = APIS["responses"]


class Completions(HttpProvider):
    """A model behind /v1/completions, which writes the rest of a text. A reply ends before any loop."""

    _api = APIS["completions"]


class Anthropic(HttpProvider):
    """A model behind the Messages API, at Anthropic or at `base_url`, which may or may not end in /v1.

    ANTHROPIC_API_KEY is read only for Anthropic's own host.

    Args:
        max_tokens: The longest reply, in tokens. The API requires a limit.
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
        self.max_tokens = at_least(1, "max_tokens", max_tokens)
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

    def _settings(self) -> dict[str, Any]:
        return {"max_tokens": self.max_tokens}


class Gemini(HttpProvider):
    """A model behind Gemini's own API, at Google or at `base_url`, which may end in a version such as /v1.

    GEMINI_API_KEY is read only for Google's own host.
    """

    _api = APIS["gemini"]

    def _flat(self, options: Json) -> Json:
        return dict(self._api.options_in(options))


def _guess(endpoint: Endpoint) -> Dialect:
    for domain, dialect in _DOMAINS.items():
        if f".{endpoint.host}".endswith(f".{domain}"):
            return dialect
    return "ollama" if endpoint.url.port == _OLLAMA_PORT else "generic"


_PUBLIC = {public._api.name: public for public in (OpenAI, Responses, Anthropic, Ollama, Completions, Gemini)}

# An API needs a class of its own only for arguments of its own, or to be imported by users.
HTTP_KINDS: dict[str, type[HttpProvider]] = {
    name: _PUBLIC.get(name) or type(name.title(), (HttpProvider,), {"_api": APIS[name]}) for name in API_KINDS
}
KINDS: dict[str, type[Provider]] = {**HTTP_KINDS, "local": Local}
