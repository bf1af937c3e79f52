"""The page of the public modules and their names."""

import ast
import inspect
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from msgspec import Struct

from scripts.reference import source
from scripts.reference.markdown import definitions, fenced, first_sentence, listed, paragraph, table
from scripts.reference.public import MADE_FOR_THE_USER, is_ours, public_modules
from scripts.reference.signatures import Function, Writer, call
from supervisor._journal.records import Quarantined

_FIELDS_ELSEWHERE = {
    "supervisor.events": "[Event types](events.md) says what each field means.",
    "supervisor.policy": "[Config keys](config.md#policy) says what each field means.",
}


def blocks() -> Iterator[str]:
    return _Page(list(public_modules())).blocks()


class _Page:
    def __init__(self, modules: list[ModuleType]) -> None:
        self._modules = modules
        self._homes = {id(getattr(module, name)): module for module in modules for name in module.__all__}
        """The module under which each is described: the last that exports it, so not the top one."""

    def blocks(self) -> Iterator[str]:
        yield "# Python reference"
        yield paragraph(
            "Every public module and name. [The Python API](../python.md) has worked examples. A module or "
            "name that begins with an underscore is private, and may change in any release."
        )
        yield table(["Module", "Has"], ((_link(m), first_sentence(_module_doc(m))) for m in self._modules))
        for module in self._modules:
            yield from self._module(module)
        yield "## Returned, but not importable"
        yield from self._class(Quarantined)

    def _module(self, module: ModuleType) -> Iterator[str]:
        yield f"## `{module.__name__}`"
        yield _module_doc(module)
        yield _FIELDS_ELSEWHERE.get(module.__name__, "")
        homes = {name: self._homes[id(getattr(module, name))] for name in sorted(module.__all__)}
        for other in self._modules:
            borrowed = [f"`{name}`" for name, home in homes.items() if home is other]
            if borrowed and other is not module:
                yield paragraph(f"From {_link(other)}, it also has {listed(borrowed, 'and')}.")
        for name in (name for name, home in homes.items() if home is module):
            thing = getattr(module, name)
            if inspect.isclass(thing):
                yield from self._class(thing, describes_fields=module.__name__ not in _FIELDS_ELSEWHERE)
            elif inspect.isfunction(thing):
                yield f"### `{name}`"
                yield from self._function(thing, source.module_node(sys.modules[thing.__module__]).body)
            else:
                yield from self._alias(module, name)

    def _alias(self, module: ModuleType, name: str) -> Iterator[str]:
        found = source.find_assignment(module, name)
        assert found
        home, alias = found
        assert alias.node.value
        yield f"### `{name}`"
        yield fenced("py", Writer(home, self._homes).alias(name, alias.node.value))
        yield source.variable_doc(module, name)

    def _function(self, function: Any, body: list[ast.stmt]) -> Iterator[str]:
        *overloads, implementation = _definitions(body, function.__name__)
        yield fenced("py", "\n".join(map(self._writer(function).function, overloads or [implementation])))
        yield source.description(function)
        yield definitions("Arguments", source.arguments(function))

    def _class(self, cls: type, *, describes_fields: bool = True) -> Iterator[str]:
        public_bases = [base for base in cls.__mro__[1:] if id(base) in self._homes]
        yield f"### `{cls.__name__}`"
        yield fenced("py", call(f"class {cls.__name__}", self._parameters(cls)).removesuffix("()"))
        yield source.description(cls)
        if bases := public_bases[:1] + [base for base in cls.__bases__ if issubclass(base, Exception)]:
            yield f"It is a subclass of {listed([f'`{b.__name__}`' for b in dict.fromkeys(bases)], 'and')}."
        meanings = source.arguments(cls) | source.attributes(cls) if describes_fields else {}
        inherited = source.arguments(public_bases[0]) if public_bases else {}
        own = {name: text for name, text in meanings.items() if name not in inherited and name[0] != "_"}
        yield definitions("Fields" if issubclass(cls, Struct) else "Arguments", own)
        yield from self._members(cls, public_bases)

    def _parameters(self, cls: type) -> list[str]:
        bases = source.our_bases(cls)
        if issubclass(cls, Struct):
            kinds = {parameter.kind for parameter in inspect.signature(cls).parameters.values()}
            fields = [
                self._writer(base).field(field)
                for base in bases
                for field in source.assignments(source.class_node(base).body)
                if field.name in cls.__struct_fields__ and not field.name.startswith("_")
            ]
            return ["*", *fields] if kinds == {inspect.Parameter.KEYWORD_ONLY} else fields
        owners = [base for base in bases if _definitions(source.class_node(base).body, "__init__")]
        if cls.__name__ in MADE_FOR_THE_USER or not owners:
            return []
        constructor = _definitions(source.class_node(owners[-1]).body, "__init__")[-1]
        return list(self._writer(owners[-1]).parameters(constructor))

    def _members(self, cls: type, public_bases: list[type]) -> Iterator[str]:
        """Leave out what is described under a public base, or only fills in another package's interface."""
        described = [*public_bases, *(base for base in cls.__mro__ if not is_ours(base))]
        owners = {name: base for base in source.our_bases(cls) for name in vars(base)}
        attributes: dict[str, str] = {}
        methods = []
        for base in source.our_bases(cls):
            for constructor in _definitions(source.class_node(base).body, "__init__"):
                attributes |= {one.name: one.doc for one in source.assignments(constructor.body) if one.doc}
        for name, owner in owners.items():
            nodes = _definitions(source.class_node(owner).body, name)
            if nodes and not name.startswith("_") and not any(hasattr(base, name) for base in described):
                if isinstance(member := getattr(cls, name), property):
                    returns = self._writer(owner).annotation(nodes[0].returns or ast.Name("Any"))
                    attributes[f"{name}: {returns}"] = source.description(member.fget)
                else:
                    methods.append((name, member, source.class_node(owner).body))
        yield definitions("Attributes", {name: text for name, text in attributes.items() if name[0] != "_"})
        for name, method, body in methods:
            yield f"#### `{cls.__name__}.{name}`"
            yield from self._function(method, body)

    def _writer(self, thing: Any) -> Writer:
        return Writer(sys.modules[thing.__module__], self._homes)


def _definitions(body: list[ast.stmt], name: str) -> list[Function]:
    """Return a function's overloads, and then its implementation."""
    return [node for node in body if isinstance(node, Function) and node.name == name]


def _module_doc(module: ModuleType) -> str:
    return inspect.cleandoc(source.required(module.__doc__, module.__name__)).strip()


def _link(module: ModuleType) -> str:
    return f"[`{module.__name__}`](#{module.__name__.replace('.', '')})"
