"""Checks of common kinds of setting. Those that take a setting's name return its value, or raise.

No error quotes an address, a header's value or a key, since any of them may be a secret.
"""

import ipaddress
import os
import re
from collections.abc import Collection, Mapping
from urllib.parse import SplitResult, urlsplit

from supervisor.errors import ConfigError

VARIABLE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,127}")
_HEADER_NAME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")
_HEADER_VALUE = re.compile(r"[ -~]*")
_FRAMING = ("content-length", "transfer-encoding")


def _is_http_address(text: str) -> bool:
    try:
        parts = urlsplit(text)
        reachable = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
    return reachable and text.isprintable() and " " not in text


def is_loopback(host: str) -> bool:
    """Whether a connection to `host` stays on this machine, and so needs no proxy."""
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host.rstrip(".").rpartition(".")[2] == "localhost"
    address = getattr(address, "ipv4_mapped", None) or address
    return address.is_loopback or address.is_unspecified


def boolean(setting: str, value: bool) -> bool:
    if not isinstance(value, bool):
        raise ConfigError(f"{setting}: {value!r} is not valid; use true or false")
    return value


def positive(setting: str, value: float) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not value > 0:
        raise ConfigError(f"{setting}: {value!r} is not valid; use a number above 0")
    return value


def at_least(minimum: int, setting: str, value: int) -> int:
    if type(value) is not int or value < minimum:
        raise ConfigError(f"{setting}: {value!r} is not valid; use a whole number from {minimum}")
    return value


def http_url(setting: str, value: object, example: str) -> SplitResult:
    if not isinstance(value, str) or not _is_http_address(value.strip(" ")):
        raise ConfigError(f"{setting}: not an HTTP address; write it like {example}")
    url = urlsplit(value.strip())
    if "@" in url.netloc:
        raise ConfigError(f"{setting}: holds a user name or password; use api_key_env or headers")
    return url


def read_address(text: str, where: str, example: str) -> str:
    address = text.strip()
    if not _is_http_address(address) or "<" in address or ">" in address:
        raise ConfigError(f"{where}: not an HTTP address; write it like {example}")
    return address


def read_base(text: str, where: str, example: str) -> str:
    """Read a base URL. A path will be appended, so it may have no query or fragment."""
    address = read_address(text, where, example)
    if "?" in address or "#" in address or "@" in urlsplit(address).netloc:
        raise ConfigError(f"{where}: it has a query, a fragment or a password; write it like {example}")
    return address.rstrip("/")


def http_headers(headers: object, reserved: Collection[str] = ()) -> dict[str, str]:
    """Return `headers` with their names in lower case. `reserved` names more that the client sets itself."""
    if headers is None:
        return {}
    if not isinstance(headers, Mapping):
        raise ConfigError("headers: not a mapping; give header names with their values")
    for name, value in headers.items():
        if not isinstance(name, str) or not _HEADER_NAME.fullmatch(name):
            raise ConfigError("headers: a name is not valid; use letters, digits and hyphens")
        if not isinstance(value, str) or not _HEADER_VALUE.fullmatch(value):
            raise ConfigError(f"headers.{name}: the value is not valid; use one line of ASCII text")
        if name.lower() in (*_FRAMING, *reserved):
            raise ConfigError(f"headers.{name}: the HTTP client sets this header; remove it")
    return {name.lower(): value.strip() for name, value in headers.items()}


def http_key(setting: str, value: object) -> str:
    if not isinstance(value, str) or not _HEADER_VALUE.fullmatch(value.strip()):
        raise ConfigError(f"{setting}: the key is not valid; use one line of ASCII text")
    return value.strip()


def read_variable(setting: str, name: object, *, is_key: bool = False) -> str:
    """Return the value of the environment variable `name`. A key must be fit for a header, and not empty."""
    if not isinstance(name, str) or not VARIABLE_NAME.fullmatch(name):
        raise ConfigError(f"{setting}: not a variable's name; give the name, not the value")
    value = os.environ.get(name)
    if value is None or (is_key and not value.strip()):
        # Some keys would pass for a name, but names are short or in capitals.
        named = name if len(name) <= (64 if name.isupper() else 15) else "the variable"
        raise ConfigError(f"{setting}: {named} is not set; export it{' with the key' if is_key else ''}")
    return http_key(setting, value) if is_key else value
