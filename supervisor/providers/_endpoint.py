"""Where an HTTP provider's requests go, and the secrets that go with them."""

import ipaddress
import os
import re
from collections.abc import Mapping
from urllib.parse import SplitResult, parse_qsl, urlsplit

from supervisor._wire.registry import KEY_HEADERS
from supervisor._wire.served import Vendor
from supervisor.errors import ConfigError, ProviderError

_HEADER_NAME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")
_HEADER_VALUE = re.compile(r"[ -~]*")
_FRAMING = ("content-length", "transfer-encoding")
_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,63}")
_USERINFO = re.compile(r"(?<=://)[^/\s@]+@")
_MAX_ERROR_CHARS = 600
NO_KEY = "(none)"
"""Given as the key, it says that the host gets each client's own, and that no variable is to be read."""
_KEYED = re.compile("key|auth|token|secret|sig|cookie", re.IGNORECASE)
_PLACEHOLDERS = ("lm-studio", "not-needed")


class Endpoint:
    """The checked address, key and headers. The vendor's key variable is read only for the vendor's host."""

    def __init__(
        self,
        vendor: Vendor,
        base_url: str | None,
        *,
        api_key: str | None,
        api_key_env: str | None,
        headers: Mapping[str, str] | None,
    ) -> None:
        self.url = _check_url(vendor.url if base_url is None else base_url)
        self.host = self.url.hostname or ""
        is_plain_https = self.url.scheme == "https" and self.url.port in (None, 443)
        self.is_vendor = is_plain_https and self.host == urlsplit(vendor.url).hostname
        self.headers = _check_headers({} if headers is None else headers)
        has_key_header = any(name in self.headers for name in KEY_HEADERS)
        if self.is_vendor and api_key is None and api_key_env is None:
            if os.environ.get(vendor.key_variable):
                api_key_env = vendor.key_variable
            elif not has_key_header:
                fix = f"set {vendor.key_variable}, or give api_key_env"
                raise ConfigError(f"api_key: {self.host} needs a key; {fix}")
        self.key = "" if api_key == NO_KEY else _check_key(api_key, api_key_env)
        self.has_key = bool(self.key) or has_key_header
        fields = [*self.headers.items(), *parse_qsl(self.url.query)]
        secrets = {word for _, value in fields for word in value.split() if len(word) >= 8} | {self.key}
        words = {word for name, value in fields if _KEYED.search(name) for word in value.split()} | {self.key}
        self.keys = tuple(filter(looks_like_a_key, words))
        self._secrets = [
            re.escape(secret) if len(secret) >= 8 else rf"(?<!\w){re.escape(secret)}(?!\w)"
            for secret in sorted(filter(None, secrets), key=len, reverse=True)
        ]

    @property
    def base_url(self) -> str:
        """The address without its query, which may hold a key."""
        return self.url._replace(query="").geturl()

    def without_keys(self, body: bytes) -> bytes:
        for key in self.keys:
            body = body.replace(key.encode(), b"[hidden]")
        return body

    def scrubbed(self, error: ProviderError, other_key: str = "") -> ProviderError:
        """The same fault, as one short printable line with no secret in it."""
        text = _USERINFO.sub("", str(error))
        if len(other_key) >= 8:
            text = text.replace(other_key, "[hidden]")
        for secret in self._secrets:
            text = re.sub(secret, "[hidden]", text)
        text = " ".join(text.split())
        text = "".join(c if c.isprintable() else "?" for c in text[:_MAX_ERROR_CHARS])
        return ProviderError(error.kind, text, status=error.status, retry_after=error.retry_after)


def proxy_for(url: SplitResult) -> str | None:
    """Return the proxy that the environment names for this address. Loopback never has one."""
    from urllib.request import getproxies, proxy_bypass

    if _is_loopback(url.hostname or "") or proxy_bypass(url.netloc.rpartition("@")[2]):
        return None
    proxies = getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy:
        return None
    proxy = proxy if "://" in proxy else f"http://{proxy}"
    if not proxy.startswith(("http://", "https://")):
        raise ProviderError("unavailable", "only an HTTP proxy can be used; set HTTPS_PROXY or NO_PROXY")
    return proxy


def looks_like_a_key(word: str) -> bool:
    """A placeholder such as "ollama" may turn up in honest text, and must not be hidden there."""
    return len(word) >= 16 or (len(word) >= 8 and word not in _PLACEHOLDERS and not word.isalpha())


def _check_url(base_url: object) -> SplitResult:
    # The value is never quoted, because it may hold a password.
    try:
        if not isinstance(base_url, str) or not base_url.isprintable() or " " in base_url.strip():
            raise ValueError
        url = urlsplit(base_url.strip())
        if url.scheme not in ("http", "https") or not url.hostname or url.port == 0:
            raise ValueError
    except ValueError:
        raise ConfigError("base_url: not an HTTP address; write it like http://127.0.0.1:8080/v1") from None
    if "@" in url.netloc:
        raise ConfigError("base_url: holds a user name or password; use api_key_env or headers")
    return url._replace(path=url.path.rstrip("/"), fragment="")


def _check_headers(headers: object) -> dict[str, str]:
    if not isinstance(headers, Mapping):
        raise ConfigError("headers: not a mapping; give header names with their values")
    for name, value in headers.items():
        if not isinstance(name, str) or not _HEADER_NAME.fullmatch(name):
            raise ConfigError("headers: a name is not valid; use letters, digits and hyphens")
        if not isinstance(value, str) or not _HEADER_VALUE.fullmatch(value):
            raise ConfigError(f"headers.{name}: the value is not valid; use one line of ASCII text")
        if name.lower() in _FRAMING:
            raise ConfigError(f"headers.{name}: the HTTP client sets this header; remove it")
    return {name.lower(): value for name, value in headers.items()}


def _check_key(api_key: object, api_key_env: object) -> str:
    setting = "api_key" if api_key_env is None else "api_key_env"
    if api_key_env is not None:
        if api_key is not None:
            raise ConfigError("api_key_env: api_key is given too; keep one of them")
        if not isinstance(api_key_env, str) or not _VARIABLE.fullmatch(api_key_env):
            raise ConfigError("api_key_env: not a variable's name; give the name, not the key itself")
        api_key = os.environ.get(api_key_env, "").strip()
        if not api_key:
            # Some keys would pass for a name, but names are in capitals.
            named = api_key_env if api_key_env.isupper() or len(api_key_env) < 24 else "the variable"
            raise ConfigError(f"api_key_env: {named} is not set; export it with the key")
    if api_key is None:
        return ""
    if not isinstance(api_key, str) or not _HEADER_VALUE.fullmatch(api_key.strip()):
        raise ConfigError(f"{setting}: the key is not valid; use one line of ASCII text")
    return api_key.strip()


def _is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host.rstrip(".").rpartition(".")[2] == "localhost"
    address = getattr(address, "ipv4_mapped", None) or address
    return address.is_loopback or address.is_unspecified
