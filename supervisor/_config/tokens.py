"""The server's tokens, and its `[gateway.keys.NAME]` tables."""

import os
import re
from collections.abc import Container, Mapping
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta, Struct

from supervisor._config.providers import ProviderEntry
from supervisor._config.secret_files import read_secret_file
from supervisor._config.tables import key
from supervisor._validation import read_variable
from supervisor.errors import ConfigError

Role = Literal["operator", "reader", "user"]
Mode = Literal["observe", "enforce"]

_SHORTEST_TOKEN = 16
_USER_NAME = re.compile(r"[A-Za-z0-9][\w.@+-]{0,63}", re.ASCII)
"""It has no colon, which parts it from the name of a run in that run's id."""


class KeyTable(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """One user's key to the gateway. It is good for models only. `NAME` is the user's name."""

    token_env: str | None = None
    """The environment variable that holds the key."""
    token_file: str | None = None
    """The file that holds the key, in place of `token_env`."""
    spend_cap: Annotated[float, Meta(ge=0)] | None = None
    """The most that the user may cost in any 24 hours, on all providers together."""
    requests_per_minute: Annotated[int, Meta(ge=1)] | None = None
    """The most requests that the user may make in any 60 seconds."""
    mode: Mode | None = None
    """Whether the user's loops are only reported or are stopped, whatever the policy or the request says."""


class TokenSettings(Struct, frozen=True, kw_only=True):
    """The part of the `[gateway]` table that says who may use the server."""

    token_env: str | None = None
    """The environment variable that holds the operator's token. The default is `SUPERVISOR_TOKEN`."""
    token_file: str | None = None
    """The file that holds the operator's token, in place of `token_env`."""
    read_token_env: str | None = None
    """The environment variable that holds the read-only token. The default is `SUPERVISOR_READ_TOKEN`."""
    read_token_file: str | None = None
    """The file that holds the read-only token, in place of `read_token_env`."""
    keys: dict[str, KeyTable] = {}
    """A key for each user, in a `[gateway.keys.NAME]` table."""


class Holder(Struct, frozen=True):
    """Who has a token. `where` is its place in the config, and `variable` the one that it was read from."""

    role: Role
    where: str = ""
    variable: str | None = None
    user: str | None = None


def read_tokens(given: TokenSettings, folder: Path | None) -> dict[str, Holder]:
    """Return the holder of each token. Files are found from `folder`."""
    holders: dict[str, Holder] = {}

    def add(role: Role, stem: str, variable: str | None, file: str | None, user: str | None = None) -> None:
        if variable is not None and file is not None:
            raise ConfigError(f"{stem}_file: {stem}_env is given too; keep one of them")
        if file is not None:
            token = read_secret_file(file, folder, where := f"{stem}_file")
        elif variable is not None:
            token = read_variable(where := f"{stem}_env", variable, is_key=True)
        else:
            raise ConfigError(f"{stem}_env: missing; name the variable with the key, or give token_file")
        keep(token, Holder(role, where, variable, user))

    def keep(token: str, holder: Holder) -> None:
        if len(token) < _SHORTEST_TOKEN or not (token.isascii() and token.isprintable()):
            fix = f"use {_SHORTEST_TOKEN} or more random ASCII characters"
            raise ConfigError(f"{holder.where}: the token is too weak; {fix}")
        if (other := holders.setdefault(token, holder)) is not holder:
            raise ConfigError(f"{holder.where}: {other.where} has the same token; give each its own")

    own: tuple[tuple[Role, str, str, str | None, str | None], ...] = (
        ("operator", "gateway.token", "SUPERVISOR_TOKEN", given.token_env, given.token_file),
        (
            "reader",
            "gateway.read_token",
            "SUPERVISOR_READ_TOKEN",
            given.read_token_env,
            given.read_token_file,
        ),
    )
    for role, stem, usual, variable, file in own:
        if variable or file is not None:
            add(role, stem, variable, file)
        elif token := os.environ.get(usual, "").strip():
            keep(token, Holder(role, usual, usual))
    for name, table in given.keys.items():
        where = key("gateway.keys", name)
        if not _USER_NAME.fullmatch(name):
            fix = "use up to 64 ASCII letters, digits and . _ @ + -, and start with a letter or a digit"
            raise ConfigError(f"{where:.100}: the name is not valid; {fix}")
        add("user", f"{where}.token", table.token_env, table.token_file, name)
    return holders


def check_caps(keys: Mapping[str, KeyTable], providers: Mapping[str, ProviderEntry]) -> None:
    """Refuse a cap that nothing could ever count against."""
    if (capped := _capped(keys)) and providers and len(_unpriced(providers)) == len(providers):
        raise ConfigError(
            f"{key('gateway.keys', capped[0])}.spend_cap: no provider has a price, so no cost can be "
            "known; add price = { input = ..., output = ... } to each [providers.NAME] table. An upstream "
            "can have none, so use such a table, with its base_url, in its place"
        )


def access_warnings(
    holders: Mapping[str, Holder],
    keys: Mapping[str, KeyTable],
    providers: Mapping[str, ProviderEntry],
    named: Container[str],
) -> list[str]:
    """Say what a valid config does that its author may not expect.

    Providers that are not `named` all stand for the one upstream.
    """
    roles, warnings = {holder.role for holder in holders.values()}, []
    if roles and "operator" not in roles:
        closed = "use the controls" if "reader" in roles else "use the dashboard, the API or /metrics"
        closed += " or a model" if providers and "user" not in roles else ""
        warnings.append(f"there is no operator's token, so no one can {closed}; set SUPERVISOR_TOKEN")
    names = dict.fromkeys(name if name in named else "upstream" for name in _unpriced(providers))
    if _capped(keys) and names:
        warnings.append(f"no key's spend_cap counts these providers, which have no price: {', '.join(names)}")
    return warnings


def _capped(keys: Mapping[str, KeyTable]) -> list[str]:
    return [name for name, table in keys.items() if table.spend_cap is not None]


def _unpriced(providers: Mapping[str, ProviderEntry]) -> list[str]:
    return [name for name, entry in providers.items() if entry.provider.price is None]
