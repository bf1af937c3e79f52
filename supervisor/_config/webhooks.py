"""The `[[webhooks]]` tables."""

import base64
import os
import re
from collections.abc import Collection
from typing import Annotated, Literal, get_args
from urllib.parse import urlsplit

from msgspec import Meta, Struct

from supervisor._config.addresses import read_address, read_base
from supervisor._config.tables import read_struct, suggest
from supervisor._telemetry.interventions import PART_TYPES
from supervisor._telemetry.webhook import Webhook
from supervisor.errors import ConfigError
from supervisor.events import _TYPES, Action, Status
from supervisor.providers._endpoint import looks_like_a_key

_EXAMPLE = "https://example.com/hook"
_PREFIX = "whsec_"


class _Table(Struct, frozen=True):
    url: str | None = None
    url_env: str | None = None
    secret_env: str | None = None
    format: Literal["json", "slack"] = "json"
    events: tuple[str, ...] | None = None
    actions: tuple[str, ...] | None = None
    statuses: tuple[str, ...] | None = None
    agents: tuple[str, ...] | None = None
    dashboard_url: str | None = None
    timeout_seconds: Annotated[float, Meta(gt=0, le=300)] = 10.0


def read_webhooks(tables: object) -> tuple[Webhook, ...]:
    if not isinstance(tables, list):
        raise ConfigError("webhooks: not an array of tables; put each under a [[webhooks]] heading")
    return tuple(_read(table, f"webhooks[{at}]") for at, table in enumerate(tables))


def _read(table: object, where: str) -> Webhook:
    if isinstance(table, dict) and "secret" in table:
        raise ConfigError(
            f"{where}.secret: secrets do not belong in this file; "
            "put it in an environment variable, and name that in secret_env"
        )
    given = read_struct(table, _Table, where)
    url = _url(given, where)
    secret = (
        None if given.secret_env is None else _variable(given.secret_env, f"{where}.secret_env", "secret")
    )
    dashboard = given.dashboard_url
    if dashboard is not None:
        dashboard = read_base(dashboard, f"{where}.dashboard_url", "http://127.0.0.1:8787")
    events, actions, statuses = _filters(given, where)
    return Webhook(
        name=where,
        url=url,
        key=None if secret is None else _key(secret, f"{where}.secret_env"),
        secrets=_secrets(given, url, secret),
        format=given.format,
        events=events,
        actions=actions,
        statuses=statuses,
        agents=_names(given.agents, None, f"{where}.agents"),
        dashboard_url=dashboard,
        timeout_seconds=given.timeout_seconds,
    )


def _url(given: _Table, where: str) -> str:
    if given.url is not None and given.url_env is not None:
        raise ConfigError(f"{where}.url_env: url is given too; keep one of them")
    if given.url is not None:
        return read_address(given.url, f"{where}.url", _EXAMPLE)
    if given.url_env is None:
        raise ConfigError(f"{where}.url: missing; add it, or name a variable that holds it in url_env")
    where = f"{where}.url_env"
    return read_address(_variable(given.url_env, where, "address"), f"{where}: its value", _EXAMPLE)


def _variable(name: str, where: str, what: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name) or name.startswith(_PREFIX):
        raise ConfigError(f"{where}: not a variable's name; give the name, not the {what} itself")
    if not (value := os.environ.get(name, "").strip()):
        # Some secrets would pass for a name, but names are in capitals.
        named = name if name.isupper() else "that variable"
        raise ConfigError(f"{where}: {named} is not set; export it with the {what}")
    return value


def _key(secret: str, where: str) -> bytes:
    if not secret.startswith(_PREFIX):
        return os.fsencode(secret)
    encoded = secret.removeprefix(_PREFIX).rstrip("=")
    try:
        key = base64.b64decode(encoded + "=" * (-len(encoded) % 4), validate=True)
    except ValueError:
        key = b""
    if not key:
        raise ConfigError(f"{where}: what follows {_PREFIX} is not base64; use `openssl rand -base64 32`")
    return key


def _secrets(given: _Table, url: str, secret: str | None) -> tuple[str, ...]:
    """Return the values to redact. Those that do not look like keys may occur in ordinary text."""
    parts = urlsplit(url)
    private = given.url_env is not None or given.format == "slack"
    keyed = parts.password or looks_like_a_key(parts.path + parts.query)
    return (*([url] if private and keyed else ()), *([secret] if secret and looks_like_a_key(secret) else ()))


def _filters(
    given: _Table, where: str
) -> tuple[frozenset[str], frozenset[str] | None, frozenset[str] | None]:
    events = _names(given.events, [name for name in _TYPES if name != "events_missed"], f"{where}.events")
    actions = _names(given.actions, get_args(Action), f"{where}.actions")
    statuses = _names(given.statuses, get_args(Status), f"{where}.statuses")
    if not (events or actions or statuses):
        return PART_TYPES | {"run_finished", "run_paused"}, None, frozenset({"halted", "failed"})
    if events is None:
        events = frozenset([*(PART_TYPES if actions else ()), *(["run_finished"] if statuses else ())])
    if actions and not events & PART_TYPES:
        raise ConfigError(f'{where}.actions: events lists no intervention; add "loop_detected" to it')
    if statuses and "run_finished" not in events:
        raise ConfigError(f'{where}.statuses: events lists no end of a run; add "run_finished" to it')
    return events, actions, statuses


def _names(given: tuple[str, ...] | None, known: Collection[str] | None, where: str) -> frozenset[str] | None:
    if given is None:
        return None
    if not given:
        raise ConfigError(f"{where}: it is empty, so nothing would be sent; list some, or remove it")
    for name in given:
        if known is not None and name not in known:
            raise ConfigError(f"{where}: {name!r} is unknown; {suggest(name, known)}")
    return frozenset(given)
