"""Reads docstrings, including those under attributes, which exist only in the source."""

import ast
import inspect
import sys
from collections.abc import Iterator, Sequence
from functools import cache
from importlib import import_module
from itertools import zip_longest
from types import ModuleType
from typing import Any, NamedTuple

from docstring_parser import google

from scripts.reference.public import is_ours


class Undocumented(Exception):
    """Something in the reference has no meaning in the code."""


class Assignment(NamedTuple):
    name: str
    node: ast.Assign | ast.AnnAssign
    doc: str


def required(text: str | None, what: str) -> str:
    if not (text and text.strip()):
        raise Undocumented(f"{what} has no meaning; give it a docstring, an entry under Args, or a help text")
    return text


def description(thing: Any) -> str:
    """Return the docstring of a class or function, without its `Args`. A base class's does not count."""
    text = inspect.cleandoc(thing.__doc__ or "").partition("\nArgs:\n")[0]
    return required(text, thing.__qualname__).strip()


def arguments(thing: Any) -> dict[str, str]:
    """Return the entries under `Args`. A class also has those of its bases."""
    owners = our_bases(thing) if inspect.isclass(thing) else [thing]
    entries = (entry for owner in owners for entry in google.parse(owner.__doc__ or "").params)
    return {entry.arg_name: entry.description or "" for entry in entries}


def attributes(cls: type) -> dict[str, str]:
    """Return the docstring under each attribute of a class and its bases."""
    found = (one for base in our_bases(cls) for one in assignments(class_node(base).body))
    return {one.name: one.doc for one in found if one.doc}


def our_bases(cls: type) -> list[type]:
    """Return the class, after those of its bases that are in the package."""
    return [*filter(is_ours, reversed(cls.__mro__[1:])), cls]


def assignments(body: Sequence[ast.stmt]) -> Iterator[Assignment]:
    for node, after in zip_longest(body, body[1:]):
        match node:
            case ast.AnnAssign(target=target) | ast.Assign(targets=[target]):
                name = ast.unparse(target).removeprefix("self.")
                yield Assignment(name, node, _docstring(after))


def find_assignment(module: ModuleType, name: str) -> tuple[ModuleType, Assignment] | None:
    """Find where a module's variable or type alias is defined, following imports within the package."""
    for one in assignments(module_node(module).body):
        if one.name == name:
            return module, one
    for node in module_node(module).body:
        if isinstance(node, ast.ImportFrom) and node.module and node.module.startswith("supervisor."):
            for alias in node.names:
                if (alias.asname or alias.name) == name:
                    return find_assignment(import_module(node.module), alias.name)
    return None


def variable_doc(module: ModuleType, name: str) -> str:
    found = find_assignment(module, name)
    return required(found[1].doc if found else None, f"{module.__name__}.{name}")


@cache
def module_node(module: ModuleType) -> ast.Module:
    return ast.parse(inspect.getsource(module))


def class_node(cls: type) -> ast.ClassDef:
    body = module_node(sys.modules[cls.__module__]).body
    return next(node for node in body if isinstance(node, ast.ClassDef) and node.name == cls.__name__)


def _docstring(node: ast.stmt | None) -> str:
    match node:
        case ast.Expr(value=ast.Constant(value=str(text))):
            return inspect.cleandoc(text).strip()
    return ""
