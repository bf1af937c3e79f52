"""A policy, written as a config file."""

from typing import Any

import msgspec
import tomli_w

from supervisor.policy import Policy


def policy_table(policy: Policy) -> dict[str, Any]:
    """The preset, and every setting that is not the default."""
    return {"preset": policy.preset} | _without_defaults(
        msgspec.to_builtins(policy), msgspec.to_builtins(Policy())
    )


def _without_defaults(table: dict[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
    return {
        name: _without_defaults(value, defaults.get(name, {})) if isinstance(value, dict) else value
        for name, value in table.items()
        if value != defaults.get(name)
    }


def policy_toml(policy: Policy) -> str:
    return tomli_w.dumps({"policy": policy_table(policy)})
