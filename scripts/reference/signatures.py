"""Writes signatures from the source, since each version of Python prints annotations in its own way."""

import ast
from collections.abc import Collection, Iterator, Sequence
from copy import deepcopy
from operator import attrgetter
from types import ModuleType

from scripts.reference.source import Assignment, find_assignment

Function = ast.FunctionDef | ast.AsyncFunctionDef
_WIDTH = 100


class Writer(ast.NodeTransformer):
    """Writes one module's code. A type alias is replaced by its definition, unless its `id` is `kept`."""

    def __init__(self, module: ModuleType, kept: Collection[int]) -> None:
        self._module, self._kept = module, kept

    def function(self, node: Function) -> str:
        keyword = "async def" if isinstance(node, ast.AsyncFunctionDef) else "def"
        returns = f" -> {self.annotation(node.returns)}" if node.returns else ""
        decorators = [f"@{name}" for name in map(ast.unparse, node.decorator_list) if name != "overload"]
        return "\n".join([*decorators, call(f"{keyword} {node.name}", list(self.parameters(node)), returns)])

    def parameters(self, node: Function) -> Iterator[str]:
        given = node.args
        positional = [*given.posonlyargs, *given.args]
        defaults = [*[None] * (len(positional) - len(given.defaults)), *given.defaults]
        for parameter, default in zip(positional, defaults, strict=True):
            if parameter.arg not in ("self", "cls"):
                yield self._declaration(parameter.arg, parameter.annotation, default)
                if parameter in given.posonlyargs[-1:]:
                    yield "/"
        if given.vararg:
            yield self._declaration(f"*{given.vararg.arg}", given.vararg.annotation, None)
        elif given.kwonlyargs:
            yield "*"
        for parameter, default in zip(given.kwonlyargs, given.kw_defaults, strict=True):
            yield self._declaration(parameter.arg, parameter.annotation, default)
        if given.kwarg:
            yield self._declaration(f"**{given.kwarg.arg}", given.kwarg.annotation, None)

    def field(self, field: Assignment) -> str:
        assert isinstance(field.node, ast.AnnAssign)
        return self._declaration(field.name, field.node.annotation, field.node.value)

    def alias(self, name: str, node: ast.expr) -> str:
        """Unlike a signature, this is valid Python, so `make lint` wants it as Ruff would write it."""
        match self.visit(deepcopy(node)):
            case ast.Subscript(value=kind, slice=ast.Tuple(elts=members)):
                text = call(f"{name} = {ast.unparse(kind)}", list(map(ast.unparse, members)), brackets="[]")
            case other:
                text = f"{name} = {ast.unparse(other)}"
        return text.replace("'", '"')

    def annotation(self, node: ast.expr) -> str:
        return ast.unparse(self.visit(deepcopy(node)))

    def _declaration(self, name: str, annotation: ast.expr | None, default: ast.expr | None) -> str:
        typed = f"{name}: {self.annotation(annotation)}" if annotation else name
        return f"{typed} = {self._default(default)}" if default else typed

    def _default(self, node: ast.expr) -> str:
        match node:
            case ast.Call(keywords=[ast.keyword(arg="default_factory", value=factory)]):
                return f"{ast.unparse(factory)}()"
            case ast.Name() | ast.Attribute():
                value = attrgetter(ast.unparse(node))(self._module) if self._defines(node) else None
                if isinstance(value, str | int | float):
                    return repr(value)
        return ast.unparse(node)

    def _defines(self, node: ast.expr) -> bool:
        return hasattr(self._module, ast.unparse(node).partition(".")[0])

    def visit(self, node: ast.AST) -> ast.AST:
        changed: ast.AST = super().visit(node)
        return changed

    def visit_Constant(self, node: ast.Constant) -> ast.AST:
        is_quoted_type = isinstance(node.value, str)
        return self.visit(ast.parse(str(node.value), mode="eval").body) if is_quoted_type else node

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        match node:
            case ast.Subscript(value=ast.Name(id="Literal")):
                return node
            case ast.Subscript(value=ast.Name(id="Annotated"), slice=ast.Tuple(elts=[kind, *_])):
                return self.visit(kind)
        return self.generic_visit(node)

    def visit_Name(self, node: ast.Name) -> ast.AST:
        if found := find_assignment(self._module, node.id):
            module, alias = found
            identity = id(getattr(module, alias.name))
            if identity not in self._kept and isinstance(alias.node.value, ast.Subscript | ast.BinOp):
                # An alias may refer to itself, so it keeps its name inside its own definition.
                return Writer(module, {*self._kept, identity}).visit(deepcopy(alias.node.value))
        return node

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        """Flatten a union, which may now hold others, so that it is written with no brackets."""
        members = dict.fromkeys(map(ast.unparse, _members(self.generic_visit(node))))
        return ast.parse(" | ".join(members), mode="eval").body


def call(name: str, parameters: Sequence[str], ending: str = "", brackets: str = "()") -> str:
    start, end = name + brackets[0], brackets[1] + ending
    line = f"{start}{', '.join(parameters)}{end}"
    if len(line) <= _WIDTH:
        return line
    return "\n".join([start, *(f"    {parameter}," for parameter in parameters), end])


def _members(node: ast.AST) -> list[ast.AST]:
    return [*_members(node.left), *_members(node.right)] if isinstance(node, ast.BinOp) else [node]
