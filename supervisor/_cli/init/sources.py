"""The servers that the environment names. Nothing here connects to one."""

import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from urllib.parse import urlsplit

from msgspec import Struct

from supervisor._config.gateway import GatewayTable
from supervisor._secrets import looks_like_a_key
from supervisor._validation import is_loopback, read_base
from supervisor._wire.registry import APIS
from supervisor.errors import ConfigError

_OLLAMA_PORT = 11434
_LOOPBACK_OF = {"0.0.0.0": "127.0.0.1", "::": "::1"}


class Service(Struct, frozen=True, kw_only=True):
    """A vendor, and the variables that its own SDK reads. Of each kind, the first that is set counts."""

    name: str
    kind: str
    key_variables: tuple[str, ...]
    url_variables: tuple[str, ...] = ()
    model_variables: tuple[str, ...] = ()
    base_url: str | None = None
    """None if this is the address that `kind` has by default."""
    model: str | None = None
    """A cheap model of the vendor's own."""


SERVICES = (
    Service(
        name="openai",
        kind="openai",
        key_variables=("OPENAI_API_KEY",),
        url_variables=("OPENAI_BASE_URL", "OPENAI_API_BASE"),
        model_variables=("OPENAI_MODEL",),
        model="gpt-6-luna",
    ),
    Service(
        name="anthropic",
        kind="anthropic",
        key_variables=("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
        url_variables=("ANTHROPIC_BASE_URL",),
        model_variables=("ANTHROPIC_MODEL",),
        model="claude-haiku-5-5",
    ),
    Service(
        name="gemini",
        kind="gemini",
        key_variables=("GEMINI_API_KEY", "GOOGLE_API_KEY"),
        url_variables=("GOOGLE_GEMINI_BASE_URL",),
        model_variables=("GEMINI_MODEL",),
        model="gemini-3-flash-preview",
    ),
    Service(
        name="openrouter",
        kind="openai",
        key_variables=("OPENROUTER_API_KEY",),
        base_url="https://openrouter.ai/api/v1",
    ),
    Service(
        name="deepseek",
        kind="openai",
        key_variables=("DEEPSEEK_API_KEY",),
        base_url="https://api.deepseek.com",
    ),
)
KEY_VARIABLES = ("OLLAMA_API_KEY", *(name for service in SERVICES for name in service.key_variables))


class Source(Struct, frozen=True, kw_only=True):
    """A server that may become a provider. `clue` says what named it, and `fault` why it cannot be asked."""

    name: str
    kind: str
    clue: str
    base_url: str | None = None
    key_variable: str | None = None
    chosen_model: str | None = None
    """The model that a variable names."""
    usual_model: str | None = None
    is_vendor: bool = False
    fault: str | None = None


def find_sources() -> list[Source]:
    """Return the user's own servers first, and then the vendors'."""
    sources = [*_ollama(), *filter(None, map(_source_of, SERVICES))]
    return sorted(sources, key=lambda source: source.is_vendor)


def _source_of(service: Service) -> Source | None:
    key_variable, url_variable = _first_set(service.key_variables), _first_set(service.url_variables)
    if not (key_variable or url_variable):
        return None
    base_url, fault = _read_url(url_variable, _value(url_variable)) if url_variable else (None, None)
    vendor_url = APIS[service.kind].vendor.url
    if base_url and base_url.removesuffix("/v1") == vendor_url.removesuffix("/v1"):
        base_url = None
    is_vendor = base_url is None and fault is None
    model_variable = _first_set(service.model_variables)
    return Source(
        name=service.name,
        # OpenAI's newer models need the Responses API to reason and call tools, and few servers have it.
        kind="responses" if is_vendor and service.name == "openai" else service.kind,
        clue=" and ".join(filter(None, (url_variable, key_variable))),
        base_url=base_url or service.base_url,
        key_variable=key_variable,
        chosen_model=_value(model_variable) if model_variable else None,
        usual_model=service.model if is_vendor else None,
        is_vendor=is_vendor,
        fault=f"it needs a key; set {service.key_variables[0]}" if is_vendor and not key_variable else fault,
    )


def _ollama() -> Iterator[Source]:
    if host := _value("OLLAMA_HOST"):
        base_url, fault = _read_url("OLLAMA_HOST", _ollama_url(host))
        key_variable = _first_set(("OLLAMA_API_KEY",))
        clue = " and ".join(filter(None, ("OLLAMA_HOST", key_variable)))
        yield Source(
            name="ollama", kind="ollama", clue=clue, base_url=base_url, key_variable=key_variable, fault=fault
        )
    elif shutil.which("ollama"):
        yield Source(name="ollama", kind="ollama", clue="ollama on PATH", base_url=APIS["ollama"].vendor.url)


def _ollama_url(host: str) -> str:
    """Ollama's variable may lack the scheme, the host or the port, and may be where its server listens."""
    host = host.strip("\"'")
    with suppress(ValueError):
        url = urlsplit(host if "://" in host else f"http://{host}")
        if "@" not in url.netloc:
            name = url.hostname or "0.0.0.0"
            name = _LOOPBACK_OF.get(name, name)
            port = url.port or (None if "://" in host else _OLLAMA_PORT)
            netloc = (f"[{name}]" if ":" in name else name) + (f":{port}" if port else "")
            return url._replace(netloc=netloc).geturl()
    return host


def _read_url(variable: str, text: str) -> tuple[str | None, str | None]:
    """Return an address that is safe to write in a file, or else what is wrong with it."""
    try:
        address = read_base(text, variable, "http://127.0.0.1:8080/v1")
    except ConfigError as error:
        return None, str(error)
    if holds_a_key(address):
        return None, f"{variable}: it holds a key, which does not belong in a config"
    url = urlsplit(address)
    if is_loopback(url.hostname or "") and url.port == GatewayTable().port:
        return None, f"{variable}: that is the address of `supervisor serve`; set it to the model's server"
    return address, None


def holds_a_key(text: str) -> bool:
    return any(key in text for key in filter(looks_like_a_key, map(_value, KEY_VARIABLES)))


def _first_set(variables: tuple[str, ...]) -> str | None:
    return next(filter(_value, variables), None)


def _value(variable: str) -> str:
    return os.environ.get(variable, "").strip()
