"""The `[[webhooks]]` tables."""

import base64
import hashlib
import os
import re
from collections import Counter
from typing import get_args
from urllib.parse import urlsplit

from msgspec.structs import asdict

from supervisor._config.tables import Table, check_choices, read_struct
from supervisor._journal.outbox import QUEUE_CHARS
from supervisor._secrets import looks_like_a_key
from supervisor._telemetry.interventions import PART_TYPES
from supervisor._telemetry.webhook import Webhook, WebhookTable
from supervisor._validation import read_address, read_base
from supervisor.errors import ConfigError
from supervisor.events import _TYPES, Action, Status

_EXAMPLE = "https://example.com/hook"
_DASHBOARD = "http://127.0.0.1:8787"
_PREFIX = "whsec_"
_BAD_ENDS = frozenset({"halted", "failed"})
_CHOICES = {
    "events": [name for name in _TYPES if name != "events_missed"],
    "actions": get_args(Action),
    "statuses": get_args(Status),
}


def read_webhooks(tables: object) -> tuple[Webhook, ...]:
    if not isinstance(tables, list):
        raise ConfigError("webhooks: not an array of tables; put each under a [[webhooks]] heading")
    seen = Counter[tuple[str, str]]()
    return tuple(_read(table, f"webhooks[{at}]", seen) for at, table in enumerate(tables))


def _read(table: object, where: str, seen: Counter[tuple[str, str]]) -> Webhook:
    if isinstance(table, dict) and "secret" in table:
        raise ConfigError(
            f"{where}.secret: secrets do not belong in this file; "
            "put it in an environment variable, and name that in secret_env"
        )
    given = read_struct(table, WebhookTable, where)
    settings = asdict(given) | _filters(given, where)
    settings["url"] = url = _url(given, where)
    secret = key = None
    if given.secret_env is not None:
        secret = _variable(given.secret_env, f"{where}.secret_env", "secret")
        key = _key(secret, f"{where}.secret_env")
    if given.dashboard_url is not None:
        settings["dashboard_url"] = read_base(given.dashboard_url, f"{where}.dashboard_url", _DASHBOARD)
    queue = _queue(url, given.format, seen)
    return Webhook(**settings, name=where, queue=queue, key=key, secrets=_secrets(given, url, secret))


def _queue(url: str, form: str, seen: Counter[tuple[str, str]]) -> str:
    """Name a queue so that it stays through new filters or secrets, and tells nothing of its address."""
    parts = urlsplit(url)
    seen[target := (parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl(), form)] += 1
    return hashlib.sha256(ascii((target, seen[target])).encode()).hexdigest()[:QUEUE_CHARS]


def _url(given: WebhookTable, where: str) -> str:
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


def _secrets(given: WebhookTable, url: str, secret: str | None) -> tuple[str, ...]:
    """Return the values to redact. Those that do not look like keys may occur in ordinary text."""
    parts = urlsplit(url)
    private = given.url_env is not None or given.format == "slack"
    keyed = parts.password or looks_like_a_key(parts.path + parts.query)
    return (*([url] if private and keyed else ()), *([secret] if secret and looks_like_a_key(secret) else ()))


def _filters(given: WebhookTable, where: str) -> Table:
    """Check the filters, and return the values that those which are absent stand for."""
    for setting in (*_CHOICES, "agents"):
        names, place = getattr(given, setting), f"{where}.{setting}"
        if names is not None and not names:
            raise ConfigError(f"{place}: it is empty, so nothing would be sent; list some, or remove it")
        if names and setting in _CHOICES:
            check_choices(sorted(names), _CHOICES[setting], place)
    events, actions, statuses = given.events, given.actions, given.statuses
    if not (events or actions or statuses):
        return {
            "events": PART_TYPES | {"run_finished", "run_paused", "approval_requested"},
            "statuses": _BAD_ENDS,
        }
    if events is None:
        events = frozenset([*(PART_TYPES if actions else ()), *(["run_finished"] if statuses else ())])
    if actions and not events & PART_TYPES:
        raise ConfigError(f'{where}.actions: events lists no intervention; add "loop_detected" to it')
    if statuses and "run_finished" not in events:
        raise ConfigError(f'{where}.statuses: events lists no end of a run; add "run_finished" to it')
    return {"events": events}
