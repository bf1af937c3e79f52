"""HTTP addresses in a config. An error never quotes one, since it may be a secret."""

from urllib.parse import urlsplit

from supervisor.errors import ConfigError


def read_address(text: str, where: str, example: str) -> str:
    address = text.strip()
    try:
        parts = urlsplit(address)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid or not address.isprintable() or any(mark in address for mark in " <>"):
        raise ConfigError(f"{where}: not an HTTP address; write it like {example}")
    return address


def read_base(text: str, where: str, example: str) -> str:
    """An address that a path is added to."""
    address = read_address(text, where, example)
    if "?" in address or "#" in address or "@" in urlsplit(address).netloc:
        raise ConfigError(f"{where}: it has a query, a fragment or a password; write it like {example}")
    return address.rstrip("/")
