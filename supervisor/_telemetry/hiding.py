"""Keeps keys out of the text that leaves the process, whoever quotes them."""

from collections.abc import Iterable
from typing import TypeVar

from msgspec.structs import replace

from supervisor._agents.runtime import Runtime
from supervisor.events import Event

E = TypeVar("E", bound=Event)

CONTENT = ("text", "output", "note", "detail")
"""The fields that may quote a conversation."""


def without_secrets(event: E, runtime: Runtime, others: Iterable[str]) -> E:
    keys = (key for endpoint in runtime.registry.endpoints.values() for key in endpoint.provider._keys)
    secrets = sorted({*keys, *others}, key=len, reverse=True)
    for name in CONTENT:
        for secret in secrets:
            if secret in (text := getattr(event, name, None) or ""):
                event = replace(event, **{name: text.replace(secret, "[hidden]")})
    return event
