"""Checks of common kinds of setting. Those that take a setting's name return its value, or raise."""

from urllib.parse import urlsplit

from supervisor.errors import ConfigError


def is_http_address(text: str) -> bool:
    try:
        parts = urlsplit(text)
        reachable = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
    return reachable and text.isprintable() and " " not in text


def boolean(setting: str, value: bool) -> bool:
    if not isinstance(value, bool):
        raise ConfigError(f"{setting}: {value!r} is not valid; use true or false")
    return value


def positive(setting: str, value: float) -> float:
    if type(value) not in (int, float) or not value > 0:
        raise ConfigError(f"{setting}: {value!r} is not valid; use a number above 0")
    return value


def at_least(minimum: int, setting: str, value: int) -> int:
    if type(value) is not int or value < minimum:
        raise ConfigError(f"{setting}: {value!r} is not valid; use a whole number from {minimum}")
    return value
