"""A policy, written as a config file."""

import json
from collections.abc import Iterator
from typing import Any

import msgspec

from supervisor._config.tables import key
from supervisor.policy import Policy


def policy_table(policy: Policy) -> dict[str, Any]:
    """The preset, and every setting that is not the default."""
    return {"preset": policy.preset} | _beyond(msgspec.to_builtins(policy), msgspec.to_builtins(Policy()))


def _beyond(table: dict[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
    return {
        name: _beyond(value, defaults.get(name, {})) if isinstance(value, dict) else value
        for name, value in table.items()
        if value != defaults.get(name)
    }


def policy_toml(policy: Policy) -> str:
    return "\n\n".join(_tables("policy", policy_table(policy)))


def _tables(heading: str, table: dict[str, Any]) -> Iterator[str]:
    inner = {name: value for name, value in table.items() if isinstance(value, dict)}
    lines = [f"{key('', name)} = {_value(value)}" for name, value in table.items() if name not in inner]
    if lines or not inner:
        yield "\n".join([f"[{heading}]", *lines])
    for name, value in inner.items():
        yield from _tables(key(heading, name), value)


def _value(value: object) -> str:
    """TOML spells a setting as JSON does, except for infinity and for DEL, which it must escape."""
    if isinstance(value, float):
        return repr(value)
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
