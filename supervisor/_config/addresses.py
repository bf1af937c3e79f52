"""HTTP addresses in a config. An error never quotes one, since it may be a secret."""

from urllib.parse import urlsplit

from supervisor._validation import is_http_address
from supervisor.errors import ConfigError


def read_address(text: str, where: str, example: str) -> str:
    address = text.strip()
    if not is_http_address(address) or "<" in address or ">" in address:
        raise ConfigError(f"{where}: not an HTTP address; write it like {example}")
    return address


def read_base(text: str, where: str, example: str) -> str:
    """Read a base URL. A path will be appended, so it may have no query or fragment."""
    address = read_address(text, where, example)
    if "?" in address or "#" in address or "@" in urlsplit(address).netloc:
        raise ConfigError(f"{where}: it has a query, a fragment or a password; write it like {example}")
    return address.rstrip("/")
