"""Where an HTTP provider's requests go, and the secrets that go with them."""

import os
import re
from collections.abc import Mapping
from urllib.parse import SplitResult, parse_qsl, urlsplit

from supervisor._secrets import looks_like_a_key
from supervisor._validation import http_headers, http_key, http_url, is_loopback, read_variable
from supervisor._wire.faults import LONG_SECRET, hide, one_line
from supervisor._wire.registry import KEY_HEADERS
from supervisor._wire.served import Vendor
from supervisor.errors import ConfigError, ProviderError

NO_KEY = "(none)"
"""Given as the key, it says that the host gets each client's own, and that no variable is to be read."""
_KEYED = re.compile("key|auth|token|secret|sig|cookie", re.IGNORECASE)
_EXAMPLE = "http://127.0.0.1:8080/v1"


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
        url = http_url("base_url", vendor.url if base_url is None else base_url, _EXAMPLE)
        self.url = url._replace(path=url.path.rstrip("/"), fragment="")
        self.host = self.url.hostname or ""
        is_plain_https = self.url.scheme == "https" and self.url.port in (None, 443)
        self.is_vendor = is_plain_https and self.host == urlsplit(vendor.url).hostname
        self.headers = http_headers(headers)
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
        self._secrets = {word for _, value in fields for word in value.split() if len(word) >= LONG_SECRET}
        words = {word for name, value in fields if _KEYED.search(name) for word in value.split()} | {self.key}
        self.keys = tuple(filter(looks_like_a_key, words))

    def without_keys(self, body: bytes) -> bytes:
        for key in self.keys:
            body = body.replace(key.encode(), b"[hidden]")
        return body

    def scrubbed(self, error: ProviderError, other_key: str = "") -> ProviderError:
        """The same fault, as one short printable line with no secret in it."""
        keys = {self.key, other_key} if len(other_key) >= LONG_SECRET else {self.key}
        text = one_line(hide(self._secrets | keys, str(error)))
        return ProviderError(error.kind, text, status=error.status, retry_after=error.retry_after)


def proxy_for(url: SplitResult) -> str | None:
    """Return the proxy that the environment names for this address. Loopback never has one."""
    from urllib.request import getproxies, proxy_bypass

    if is_loopback(url.hostname or "") or proxy_bypass(url.netloc.rpartition("@")[2]):
        return None
    proxies = getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy:
        return None
    proxy = proxy if "://" in proxy else f"http://{proxy}"
    if not proxy.startswith(("http://", "https://")):
        raise ProviderError("unavailable", "only an HTTP proxy can be used; set HTTPS_PROXY or NO_PROXY")
    return proxy


def _check_key(api_key: object, api_key_env: object) -> str:
    if api_key_env is None:
        return "" if api_key is None else http_key("api_key", api_key)
    if api_key is not None:
        raise ConfigError("api_key_env: api_key is given too; keep one of them")
    return read_variable("api_key_env", api_key_env, is_key=True)
