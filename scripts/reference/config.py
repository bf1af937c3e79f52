"""The page of the config's tables and keys."""

import inspect
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, get_type_hints

import msgspec

from scripts.reference import source
from scripts.reference.markdown import paragraph, table
from scripts.reference.values import TOML, type_words
from supervisor import Agent, policy
from supervisor._config import agents, checklist, loading, providers, tools
from supervisor._config.gateway import GatewayTable
from supervisor._config.otel import OtelConfig
from supervisor._config.stop import StopTable
from supervisor._config.temporal import TemporalConfig
from supervisor._config.tokens import KeyTable
from supervisor._telemetry.webhook import WebhookTable
from supervisor.checks import Command
from supervisor.providers import Price
from supervisor.providers._kinds import KINDS
from supervisor.tools import MCP, Tool, workspace

_REQUIRED = "Required"


class Key(NamedTuple):
    name: str
    type: str
    default: str
    meaning: str


def blocks() -> Iterator[str]:
    yield "# Config keys"
    yield paragraph(
        "Every table and key of a config file. [The config file](../configuration.md) has a worked example. "
        "Paths are relative to the file. A key with no default shown is unset or empty, unless its meaning "
        "says otherwise."
    )
    yield from _section("Top level", loading.ConfigFile, "journal.md")
    yield from _section("`[providers.NAME]`", providers.ProviderTable, "providers.md", _provider_keys())
    yield "### Kinds of provider"
    yield table(["Kind", "Is"], ((f"`{kind}`", _summary(cls)) for kind, cls in KINDS.items()))
    yield from _section("`[providers.NAME.price]`", Price, "limits.md")
    yield from _section("`[agents.NAME]`", agents.AgentTable, "configuration.md", _agent_keys())
    yield from _section("`[agents.NAME.workspace]`", workspace, "workspace.md", argument_keys(workspace))
    yield from _section("`[[agents.NAME.checklist]]`", checklist.CheckTable, "checklist.md", _check_keys())
    tool_keys = argument_keys(Tool, tools.TOOL_KEYS)
    yield from _section("`[tools.NAME]`", source.variable_doc(tools, "TOOL_KEYS"), "tools.md", tool_keys)
    yield from _section("`[mcp.NAME]`", MCP, "mcp.md", argument_keys(MCP))
    yield from _section("`[stop]`", StopTable, "limits.md")
    yield from _section("`[policy]`", policy.Policy, "policy.md")
    yield from _section("`[policy.stream]`", policy.StreamPolicy, "stream-monitor.md")
    yield from _section("`[policy.turn]`", policy.TurnPolicy, "step-monitors.md")
    yield from _section("`[policy.signature]`", policy.SignaturePolicy, "step-monitors.md")
    yield from _section("`[policy.signature.tools.NAME]`", policy.ToolPolicy, "step-monitors.md")
    yield from _section("`[policy.progress]`", policy.ProgressPolicy, "step-monitors.md")
    yield from _section("`[gateway]`", GatewayTable, "gateway.md")
    yield from _section("`[gateway.keys.NAME]`", KeyTable, "access.md")
    yield from _section("`[[webhooks]]`", WebhookTable, "monitoring.md")
    yield from _section("`[otel]`", OtelConfig, "monitoring.md")
    yield from _section("`[temporal]`", TemporalConfig, "fleet.md")


def _section(heading: str, owner: Any, page: str, keys: Iterable[Key] | None = None) -> Iterator[str]:
    """`owner` is the class or function that describes the table, or else the description itself."""
    yield f"## {heading}"
    yield owner if isinstance(owner, str) else source.description(owner)
    rows = [(f"`{key.name}`", *key[1:]) for key in (attribute_keys(owner) if keys is None else keys)]
    yield table(["Key", "Type", "Default", "Meaning"], rows)
    yield f"See also [{page}](../{page})."


def attribute_keys(cls: Any) -> Iterator[Key]:
    """Return the keys of a struct or a TypedDict."""
    if issubclass(cls, msgspec.Struct):
        fields = msgspec.structs.fields(cls)
        annotations = {field.name: field.type for field in fields}
        defaults = {field.name: _REQUIRED if field.required else _written(field.default) for field in fields}
    else:
        annotations, defaults = get_type_hints(cls), dict.fromkeys(cls.__required_keys__, _REQUIRED)
    meanings = source.attributes(cls)
    for name, annotation in annotations.items():
        meaning = source.required(meanings.get(name), f"{cls.__name__}.{name}")
        yield Key(name, type_words(annotation, TOML), defaults.get(name, ""), meaning)


def argument_keys(function: Any, names: Iterable[str] | None = None) -> Iterator[Key]:
    """Return the keys of a table that is passed to a function or a constructor."""
    parameters, meanings = inspect.signature(function).parameters, source.arguments(function)
    for name in parameters if names is None else names:
        parameter = parameters[name]
        default = _REQUIRED if parameter.default is parameter.empty else _written(parameter.default)
        meaning = source.required(meanings.get(name), f"the argument {name} of {function.__name__}")
        yield Key(name, type_words(parameter.annotation, TOML), default, meaning)


def _provider_keys() -> Iterator[Key]:
    yield from attribute_keys(providers.ProviderTable)
    key_file = Key(providers.KEY_FILE, "string", "", source.variable_doc(providers, "KEY_FILE"))
    kinds_with = defaultdict[Key, list[str]](list)
    for kind, constructor in KINDS.items():
        for key in argument_keys(constructor):
            kinds_with[key_file if key.name == "api_key" else key].append(kind)
    names = [key.name for key in kinds_with]
    for key in sorted(kinds_with, key=lambda key: names.index(key.name)):
        yield _limited(key, kinds_with[key], list(KINDS))


def _agent_keys() -> Iterator[Key]:
    return _with_defaults(attribute_keys(agents.AgentTable), Agent, agents._RESTART_KEYS)


def _check_keys() -> Iterator[Key]:
    shared = ("shell", "timeout_seconds", "max_output_chars")
    for key in _with_defaults(attribute_keys(checklist.CheckTable), Command, shared):
        kinds = [kind for kind, settings in checklist._SETTINGS.items() if key.name in settings]
        yield _limited(key, kinds, list(checklist._SETTINGS)) if kinds else key


def _with_defaults(keys: Iterable[Key], constructor: type, names: Iterable[str]) -> Iterator[Key]:
    """The keys with these names get their defaults from a constructor."""
    defaults = {name: _written(inspect.signature(constructor).parameters[name].default) for name in names}
    return (key._replace(default=defaults.get(key.name, key.default)) for key in keys)


def _limited(key: Key, kinds: list[str], every_kind: list[str]) -> Key:
    """Add to a key's meaning which kinds of table have it."""
    others = [kind for kind in every_kind if kind not in kinds]
    if not others:
        return key
    words, named = ("Only for", kinds) if len(kinds) <= len(others) else ("Not for", others)
    return key._replace(meaning=f"{key.meaning} {words} {', '.join(f'`{kind}`' for kind in named)}.")


def _written(default: object) -> str:
    """Return a default as TOML, or nothing if it is unset or empty."""
    if default in (None, msgspec.NODEFAULT, "", ()):
        return ""
    return f"`{json.dumps(default).removesuffix('.0')}`"


def _summary(cls: type) -> str:
    return source.description(cls).partition("\n\n")[0]
