"""From Python 3.14, a class's annotations are evaluated late, when its own names hide those of the module."""

import ast
from pathlib import Path

SOURCE = Path(__file__).parents[1] / "supervisor"


def hidden_names(text):
    for kind in (node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.ClassDef)):
        fields = [each for each in kind.body if isinstance(each, ast.AnnAssign)]
        methods = [each for each in kind.body if isinstance(each, ast.FunctionDef | ast.AsyncFunctionDef)]
        own = {field.target.id for field in fields} | {method.name for method in methods}
        for field in fields:
            used = {node.id for node in ast.walk(field.annotation) if isinstance(node, ast.Name)}
            yield from (f"{kind.name}.{name}" for name in sorted(used & own))


def test_no_fields_type_is_hidden_by_a_name_in_its_class():
    assert list(hidden_names("class Stored:\n    events: list[events.Event]")) == ["Stored.events"]
    assert [name for path in SOURCE.rglob("*.py") for name in hidden_names(path.read_bytes())] == []
