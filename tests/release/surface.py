"""What the project promises, as text, read from the code.

To rewrite surface.txt: python -m tests.release.surface
"""

import ast
import inspect
import re
import textwrap
from pathlib import Path
from typing import Literal, get_args, get_origin

import anyio
import msgspec
import typer.main

import supervisor.testing
from scripts.reference.public import (
    MADE_FOR_THE_USER,
    is_ours,
    model_routes,
    public_modules,
    with_subcommands,
)
from supervisor import Policy, Supervisor, events
from supervisor._cli.app import app
from supervisor._config import agents, checklist, gateway, loading, providers, stop, tokens, tools
from supervisor._config.otel import OtelConfig
from supervisor._config.temporal import TemporalConfig
from supervisor._journal.records import Quarantined
from supervisor._server import gateway as server
from supervisor._server.operations.routes import Operations
from supervisor._telemetry.metrics import Metrics
from supervisor._telemetry.webhook import WebhookTable
from supervisor.providers._kinds import KINDS
from supervisor.tools import MCP, workspace

PINNED = Path(__file__).with_name("surface.txt")

_PROTOCOLS = {
    *("__aenter__", "__aexit__", "__aiter__", "__anext__", "__enter__", "__exit__", "__iter__"),
    *("__call__", "__add__", "__and__", "__or__"),
}


def _shown(value):
    if isinstance(value, msgspec.Struct) and value == type(value)():
        return f"{type(value).__name__}()"
    return value.__name__ if callable(value) else repr(value)


class _Bare(str):
    __repr__ = str.__str__


def _signature(function):
    """Without annotations, which each Python version prints in its own way."""
    parameters = [
        one.replace(
            annotation=one.empty,
            default=one.empty if one.default is one.empty else _Bare(_shown(one.default)),
        )
        for one in inspect.signature(function).parameters.values()
        if one.name not in ("self", "cls")
    ]
    return str(inspect.Signature(parameters))


def _function(name, function):
    return f"{'async ' * inspect.iscoroutinefunction(function)}def {name}{_signature(function)}"


def _choices(kind):
    """The strings that a `Literal`, or a union with one in it, allows."""
    if get_origin(kind) is Literal:
        return list(get_args(kind))
    return [choice for member in get_args(kind) for choice in _choices(member)]


def _fields(struct):
    for field in (one for one in msgspec.structs.fields(struct) if not one.name.startswith("_")):
        default = field.default_factory() if callable(field.default_factory) else field.default
        choices = f": {' | '.join(sorted(found))}" if (found := _choices(field.type)) else ""
        yield field.name + choices + ("" if field.required else f" = {_shown(default)}")


def _attributes(cls):
    for node in ast.walk(ast.parse(textwrap.dedent(inspect.getsource(cls.__init__)))):
        stored = isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
        if stored and getattr(node.value, "id", None) == "self":
            yield node.attr


def _class(name, cls, exported):
    bases = [base.__name__ for base in cls.__mro__[1:] if base in exported or base.__module__ == "builtins"]
    ancestry = f" < {', '.join(bases[:-1])}" if bases[:-1] else ""
    if issubclass(cls, msgspec.Struct):
        kinds = {one.kind for one in inspect.signature(cls).parameters.values()}
        by_keyword = " (by keyword)" if kinds == {inspect.Parameter.KEYWORD_ONLY} else ""
        yield f"struct {name}{by_keyword}{ancestry}"
        yield from (f"    {field}" for field in _fields(cls))
    else:
        made = is_ours(cls.__init__) and name not in MADE_FOR_THE_USER
        yield f"class {name}{_signature(cls.__init__) if made else ''}{ancestry}"
    members = {}
    for base in filter(is_ours, reversed(cls.__mro__)):
        members |= dict.fromkeys(_attributes(base) if "__init__" in vars(base) else ()) | vars(base)
    for member, value in sorted(members.items()):
        hidden = member.startswith("_") and member not in _PROTOCOLS
        if not hidden and member not in getattr(cls, "__struct_fields__", ()):
            if member in _PROTOCOLS or not inspect.isroutine(value):
                yield f"    .{member}"
            else:
                yield f"    {_function(member, getattr(cls, member))}"


def _python():
    names = [(m.__name__, name, getattr(m, name)) for m in public_modules() for name in sorted(m.__all__)]
    exported = [thing for _, _, thing in names]
    homes = {id(thing): module for module, _, thing in names}
    heading = None
    for module, name, thing in names:
        if module != heading:
            yield f"\n## {(heading := module)}\n"
        if homes[id(thing)] != module:
            yield f"{name}, as in {homes[id(thing)]}"
        elif inspect.isclass(thing):
            yield from _class(name, thing, exported)
        elif inspect.isfunction(thing):
            yield _function(name, thing)
        else:
            members = _choices(thing) or [(get_origin(one) or one).__name__ for one in get_args(thing)]
            yield f"type {name} = {' | '.join(sorted(members))}"
    yield "\n## Returned, but not importable\n"
    yield from _class("Quarantined", Quarantined, exported)


def _parameters(function):
    return list(inspect.signature(function).parameters)


def _config():
    """Keys without a default here have that of the Python argument."""
    tables = {
        "top level": _fields(loading.ConfigFile),
        **{
            f'[providers.NAME], kind = "{kind}"': ["fallbacks", *providers.setting_names(constructor)]
            for kind, constructor in KINDS.items()
        },
        "[agents.NAME]": _fields(agents.AgentTable),
        "[agents.NAME.workspace]": _parameters(workspace),
        **{f"[[agents.NAME.checklist]], with {kind}": keys for kind, keys in checklist._SETTINGS.items()},
        "[stop]": stop._KEYS,
        "[policy]": Policy.__struct_fields__,
        "[tools.NAME]": tools.TOOL_KEYS,
        "[mcp.NAME]": _parameters(MCP),
        "[gateway]": _fields(gateway.GatewayTable),
        "[gateway.keys.NAME]": _fields(tokens.KeyTable),
        "[[webhooks]]": _fields(WebhookTable),
        "[otel]": _fields(OtelConfig),
        "[temporal]": _fields(TemporalConfig),
    }
    for table, keys in tables.items():
        yield table
        yield from (f"    {key}" for key in sorted(keys))


def _commands():
    for name, command in with_subcommands("supervisor", typer.main.get_command(app)):
        yield name
        for one in command.params:
            words = " ".join(one.opts + one.secondary_opts)
            words = words.upper() if one.param_type_name == "argument" else words
            many = " ..." if one.multiple or one.nargs < 0 else ""
            yield f"    {words}{many}{'' if one.required else f' = {one.default!r}'}"


def _routes():
    for method, pattern, _ in Operations(Supervisor(), None, (), None, None, None, None)._routes:
        path = re.sub(r"\(\[0-9[^)]*\)", "{number}", pattern.replace("([^/]+)", "{id}"))
        yield f"{method} {path}"
    yield f"GET {server._HEALTH}"
    yield from dict.fromkeys(f"{route.method} {route.path}" for route in model_routes())


def _events():
    return (f"{name}: {kind.__name__}" for name, kind in sorted(events._TYPES.items()))


async def _metrics():
    class Receiver:
        waiting, outcomes = 0, {"delivered": 0}

    sup = Supervisor()
    sup.register_provider("any", supervisor.testing.Scripted([""]))
    registry = Metrics(sup, receivers=[Receiver()])._registry
    found = []
    for collector in registry._collector_to_names:
        for metric in collector.collect():
            if metric.name.startswith("supervisor_"):
                labels = getattr(collector, "_labelnames", None) or metric.samples[0].labels
                found.append(f"{metric.type} {metric.name}{{{', '.join(labels)}}}")
    return sorted(found)


def surface():
    parts = {
        "Python": _python(),
        "Config keys": _config(),
        "Commands": _commands(),
        "HTTP routes": _routes(),
        "Event types": _events(),
        "Metrics": anyio.run(_metrics),
    }
    texts = {title: "\n".join(lines).strip() for title, lines in parts.items()}
    return "\n".join(f"# {title}\n\n{text}\n" for title, text in texts.items())


if __name__ == "__main__":
    PINNED.write_text(surface(), encoding="utf-8")
