"""The page of commands, from Typer."""

import inspect
from collections.abc import Iterator
from typing import Any

import typer.main

from scripts.reference.markdown import fenced, first_sentence, paragraph, table
from scripts.reference.public import with_subcommands
from scripts.reference.source import required
from supervisor._cli.app import app


def blocks() -> Iterator[str]:
    commands = dict(with_subcommands("supervisor", typer.main.get_command(app)))
    yield "# Commands and options"
    yield paragraph(
        "Every command, as its `--help` describes it. [The command line](../commands.md) has worked examples."
    )
    yield table(["Command", "Does"], (_index_row(*named) for named in commands.items() if " " in named[0]))
    for name, command in commands.items():
        yield from section(name, command)


def section(name: str, command: Any) -> Iterator[str]:
    yield f"## `{name}`"
    yield fenced("text", _usage(name, command))
    yield _help(name, command)
    yield table(["Argument or option", "Default", "Meaning"], (_row(name, one) for one in command.params))
    yield paragraph(command.epilog or "")


def _help(name: str, command: Any) -> str:
    return inspect.cleandoc(required(command.help, name)).strip()


def _index_row(name: str, command: Any) -> tuple[str, str]:
    summary = first_sentence(_help(name, command))
    return f"[`{name.removeprefix('supervisor ')}`](#{name.replace(' ', '-')})", summary


def _usage(name: str, command: Any) -> str:
    words = [name]
    if any(not (_is_argument(one) or one.required) for one in command.params):
        words.append("[OPTIONS]")
    for one in command.params:
        if one.required:
            words.append(_spelling(one))
        elif _is_argument(one):
            words.append(f"[{_spelling(one)}]")
    return " ".join([*words, "COMMAND"] if getattr(command, "commands", None) else words)


def _row(command: str, parameter: Any) -> tuple[str, str, str]:
    if parameter.required:
        default = "Required"
    elif parameter.secondary_opts:
        default = f"`{(parameter.opts if parameter.default else parameter.secondary_opts)[0]}`"
    else:
        is_unset = parameter.default is False or parameter.default in (None, "")
        default = "" if is_unset else f"`{parameter.default}`"
    spelling = _spelling(parameter)
    return f"`{spelling}`", default, required(parameter.help, f"{command} {spelling}")


def _spelling(parameter: Any) -> str:
    value: str = (parameter.metavar or parameter.name.upper()).strip("[]")
    if _is_argument(parameter):
        return value
    flags = ", ".join([*parameter.opts, *parameter.secondary_opts])
    return flags if parameter.is_flag else f"{flags} {value}"


def _is_argument(parameter: Any) -> bool:
    return bool(parameter.param_type_name == "argument")
