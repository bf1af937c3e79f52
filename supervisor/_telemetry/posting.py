"""One HTTP request to a webhook, signed as Standard Webhooks says."""

import base64
import hmac
import os
import time
from urllib.parse import urlsplit

import aiohttp
import anyio
from msgspec import Struct
from yarl import URL

from supervisor._telemetry.webhook import Webhook
from supervisor.errors import ProviderError
from supervisor.providers._endpoint import proxy_for


class Fault(Struct, frozen=True):
    """A failed request. `cause` quotes neither the URL nor the response, which may hold secrets."""

    cause: str
    retryable: bool = True
    retry_after: float = 0.0


class Poster:
    """Posts to one webhook. It has its own connection pool, so it cannot starve other requests."""

    def __init__(self, webhook: Webhook) -> None:
        self._webhook = webhook
        self._session: aiohttp.ClientSession | None = None

    async def post(self, message_id: str, body: bytes) -> Fault | None:
        try:
            with anyio.fail_after(self._webhook.timeout_seconds):
                return await self._post(message_id, body)
        except TimeoutError:
            return Fault(f"no answer in {self._webhook.timeout_seconds:g} seconds")
        except ProviderError as error:
            return Fault(str(error), retryable=False)
        except Exception as error:
            return Fault(_cause(error))

    async def aclose(self) -> None:
        if self._session:
            with anyio.move_on_after(1, shield=True):
                await self._session.close()

    async def _post(self, message_id: str, body: bytes) -> Fault | None:
        url = self._webhook.url
        if self._session is None:
            self._session = aiohttp.ClientSession(
                proxy=proxy_for(urlsplit(url)),
                timeout=aiohttp.ClientTimeout(),
                cookie_jar=aiohttp.DummyCookieJar(),
            )
        async with self._session.post(
            URL(url, encoded=url.isascii()),  # A signed address must go exactly as it was written.
            data=body,
            headers=self._headers(message_id, body),
            allow_redirects=False,
        ) as response:
            status, wait = response.status, response.headers.get("retry-after", "")
        if 200 <= status < 300:
            return None
        cause = f"HTTP {status}{', and redirects are not followed' if 300 <= status < 400 else ''}"
        retryable = status in (408, 425, 429) or status >= 500
        return Fault(cause, retryable=retryable, retry_after=float(wait) if wait.isdecimal() else 0)

    def _headers(self, message_id: str, body: bytes) -> dict[str, str]:
        now = str(int(time.time()))
        headers = {
            "content-type": "application/json",
            "user-agent": "loop-supervisor",
            "webhook-id": message_id,
            "webhook-timestamp": now,
        }
        if key := self._webhook.key:
            digest = hmac.digest(key, f"{message_id}.{now}.".encode() + body, "sha256")
            headers["webhook-signature"] = f"v1,{base64.b64encode(digest).decode()}"
        return headers


def _cause(error: Exception) -> str:
    """Describe an error without its own text, which may hold the URL."""
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return "its certificate is not trusted"
    if isinstance(error, aiohttp.ClientSSLError):
        return "the TLS handshake failed"
    if isinstance(error, aiohttp.ClientConnectorDNSError):
        return "its host name did not resolve"
    if isinstance(error, OSError) and error.errno:
        return os.strerror(error.errno).lower()
    return f"the request failed with {type(error).__name__}"
