import enum
import functools
import gc
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, TypedDict

import msgspec
import pydantic
import pytest

from supervisor.errors import ConfigError
from supervisor.messages import ToolCall
from supervisor.tools import Tool, tool
from supervisor.tools._toolbox import Toolbox

pytestmark = pytest.mark.anyio


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"


@dataclass
class Point:
    x: int
    title: str = ""


class Box(msgspec.Struct):
    corner: Point


class Tree(msgspec.Struct):
    children: "list[Tree]" = []


class Query(TypedDict):
    words: list[str]


class Address(pydantic.BaseModel):
    number: int = pydantic.Field(gt=0)


class Person(pydantic.BaseModel):
    address: Address


POINT = {
    "type": "object",
    "properties": {"x": {"type": "integer"}, "title": {"type": "string", "default": ""}},
    "required": ["x"],
}


def taking(kind):
    def function(value):
        return value

    function.__annotations__ = {"value": kind}
    return function


def parameters(function):
    return Toolbox([function]).schemas[0].parameters


async def call(function, arguments="{}"):
    box = Toolbox([function])
    return await box.run(ToolCall("1", box.schemas[0].name, arguments))


@pytest.mark.parametrize(
    ("kind", "schema"),
    [
        (int, {"type": "integer"}),
        ("list[int]", {"type": "array", "items": {"type": "integer"}}),
        (int | None, {"anyOf": [{"type": "integer"}, {"type": "null"}]}),
        (Literal["a", "b"], {"type": "string", "enum": ["a", "b"]}),
        (Colour, {"type": "string", "enum": ["blue", "red"]}),
        (Path, {"type": "string"}),
        (Annotated[int, "How many."], {"type": "integer", "description": "How many."}),
        (
            Annotated[int, msgspec.Meta(ge=1, description="N")],
            {"type": "integer", "minimum": 1, "description": "N"},
        ),
        (Point, POINT),
        (Box, {"type": "object", "properties": {"corner": POINT}, "required": ["corner"]}),
    ],
)
def test_an_annotation_gives_its_schema(kind, schema):
    assert parameters(taking(kind))["properties"] == {"value": schema}


@pytest.mark.parametrize(
    ("kind", "good", "value", "bad"),
    [
        (int, '"3"', 3, '"three"'),
        (Colour, '"red"', Colour.RED, '"green"'),
        ("Box", '{"corner": {"x": 1}}', Box(Point(1)), '{"corner": {}}'),
        (Query, '{"words": ["a"]}', {"words": ["a"]}, '{"words": [1]}'),
        (Tree, '{"children": [{}]}', Tree([Tree()]), '{"children": [1]}'),
        (Path | None, '"a/b"', Path("a/b"), "1"),
        (Annotated[int, msgspec.Meta(ge=1)], "1", 1, "0"),
        (
            Person,
            '{"address": {"number": 2}}',
            Person(address=Address(number=2)),
            '{"address": {"number": 0}}',
        ),
    ],
)
async def test_arguments_are_checked_and_converted(kind, good, value, bad):
    assert (await call(taking(kind), f'{{"value": {good}}}')).value == value
    refused = await call(taking(kind), f'{{"value": {bad}}}')
    assert refused.is_error
    assert "did not run: 'value': " in refused.text


def test_only_recursive_types_use_references():
    assert "$ref" not in str(parameters(taking(Person)))
    tree = parameters(taking(Tree))
    assert tree["properties"]["value"]["properties"]["children"]["items"] == {"$ref": "#/$defs/Tree"}
    assert tree["$defs"] == {"Tree": tree["properties"]["value"]}


@pytest.mark.parametrize(
    "section",
    [
        "Args:\n    path: Where it is.",
        ":param path: Where it is.",
        "Parameters\n---\npath : str\n    Where it is.",
    ],
)
def test_the_docstring_describes_the_tool_and_its_parameters(section):
    def read(path: str, lines: int = 10, anything=None) -> "NotImported": ...  # noqa: F821

    read.__doc__ = "Read a file.\n\nText only.\n\n" + section.replace("---", "-" * 10)
    (schema,) = Toolbox([read]).schemas
    assert (schema.name, schema.description) == ("read", "Read a file.\n\nText only.")
    assert schema.parameters == {
        "type": "object",
        "properties": {
            "path": {"type": "string", "description": "Where it is."},
            "lines": {"type": "integer", "default": 10},
            "anything": {"default": None},
        },
        "required": ["path"],
        "additionalProperties": False,
    }


async def test_every_kind_of_parameter_is_passed():
    def function(a: int = 1, b: int = 2, /, c: int = 3, *, d: int = 4, **rest: float):
        return a, b, c, d, rest

    assert (await call(function, '{"b": 5, "c": null, "d": 6, "e": 7}')).value == (1, 5, 3, 6, {"e": 7.0})


async def test_what_a_partial_binds_is_hidden_and_cannot_be_overridden():
    @tool(name="find", poll=True)
    async def search(client: Counter, query: str, *, key: str, **rest):
        """Search."""
        return client, query, key

    bound = functools.partial(search, "client", key="secret")
    box = Toolbox([bound])
    assert (box.polls, box.schemas[0].description) == (("find",), "Search.")
    assert "secret" not in str(box.schemas)
    assert (await call(bound, '{"query": "q"}')).value == ("client", "q", "secret")
    assert "'key' is not a parameter" in (await call(bound, '{"query": "q", "key": "mine"}')).text


class Counter:
    """Counts."""

    def __init__(self, start):
        self.count = start

    @tool(name="add", description="Adds.", poll=True)
    def increase(self, by: int):
        self.count += by
        return self.count

    async def __call__(self, by: int):
        return self.count * by

    @classmethod
    @tool(name="kind")
    def which(cls):
        return cls.__name__


async def test_methods_and_callable_objects_keep_their_own_instance():
    one, two = Counter(1), Counter(20)
    assert one.increase(1) == 2
    assert (await call(one.increase, '{"by": 3}')).value == 5
    assert (await call(two.increase, '{"by": 3}')).value == 23
    assert (await call(two, '{"by": 2}')).value == 46
    assert (await call(Counter.which)).value == "Counter"
    box = Toolbox([one.increase, one, one.which])
    assert [(s.name, s.description) for s in box.schemas] == [
        ("add", "Adds."),
        ("Counter", "Counts."),
        ("kind", ""),
    ]
    assert box.polls == ("add",)


def test_a_function_is_read_once_and_not_kept_alive():
    assert parameters(Counter(1).increase) is parameters(Counter(2).increase)
    function = taking(int)
    assert parameters(function) is parameters(function)
    reference = weakref.ref(function)
    del function
    gc.collect()
    assert reference() is None


def spread(*paths): ...


def lines():
    yield "one"


@pytest.mark.parametrize(
    ("tools", "cause"),
    [
        ([spread], r"cannot fill \*paths"),
        ([lines], "generator"),
        ([lambda: 1], "'<lambda>' cannot name a tool"),
        ([Counter.increase], "no instance"),
        ([Counter], "cannot be a tool"),
        (["read"], "'read' cannot be a tool"),
        (spread, "not a list"),
        ([taking(int), taking(str)], "two are named 'function'"),
        ([taking("Missing")], "annotation of 'value' cannot be resolved"),
        ([taking(Counter)], "parameter 'value' cannot come from JSON"),
        ([taking(Callable[[], int])], "parameter 'value' cannot come from JSON"),
    ],
)
def test_an_unusable_tool_is_refused_at_once(tools, cause):
    with pytest.raises(ConfigError, match=cause):
        Toolbox(tools)


@pytest.mark.parametrize(
    "setting",
    [
        {"name": "a b"},
        {"name": "a\n"},
        {"poll": "yes"},
        {"timeout_seconds": 0},
        {"max_result_chars": 5},
        {"description": 1},
    ],
)
def test_a_bad_setting_is_named(setting):
    with pytest.raises(ConfigError, match=f"^{next(iter(setting))}: "):
        Tool(taking(int), **setting)
