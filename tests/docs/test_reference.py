"""The generated reference is current and complete, and nothing gets into it without a meaning."""

import re
from typing import TypedDict

import pytest
import typer
from msgspec import Struct

from scripts.reference import DOCS, commands, config, events, generate, routes
from scripts.reference.source import Undocumented
from supervisor._server.operations.asking import Route
from tests.release.surface import PINNED

pytestmark = pytest.mark.docs


def page(name):
    return (DOCS / "reference" / f"{name}.md").read_text(encoding="utf-8")


def sections(name):
    """The text under each heading of a page, by the heading without its backticks."""
    parts = re.split(r"^#+ (.*)\n", page(name), flags=re.MULTILINE)
    return {heading.replace("`", ""): text for heading, text in zip(parts[1::2], parts[2::2], strict=True)}


def pinned(part):
    """Each line of one part of the pinned surface, with the first word of each line indented under it."""
    text = re.search(rf"^# {part}\n(.*?)^# ", PINNED.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)[1]
    entries = re.findall(r"^([^#\s].*)\n((?:    .*\n)*)", text, re.MULTILINE)
    assert entries
    return [
        (line, re.findall(r"^    (?:async |def )*([\w.-]+)", more, re.MULTILINE)) for line, more in entries
    ]


def test_the_committed_pages_are_current():
    stale = [path.name for path, text in generate().items() if path.read_text(encoding="utf-8") != text]
    assert not stale, "run python -m scripts.reference"


def test_every_public_name_has_a_section():
    names = {re.match(r"(?:(?:class|struct|type|def|async) )*(\w+)", line)[1] for line, _ in pinned("Python")}
    assert names - set(sections("python")) == set()


def test_every_config_key_is_in_its_table():
    tables = {heading.lower(): text for heading, text in sections("config").items()}
    for line, keys in pinned("Config keys"):
        table = tables[line.partition(",")[0].lower()]
        assert [key for key in keys if f"| `{key}` |" not in table] == [], line


def test_every_option_is_under_its_command():
    for command, words in pinned("Commands"):
        text = sections("commands")[command]
        assert [word for word in words if word.startswith("--") and f"| `{word}" not in text] == [], command


def test_every_event_and_route_is_there():
    assert {line.partition(":")[0] for line, _ in pinned("Event types")} <= set(sections("events"))
    listed = page("routes").replace("`, `/", "|")
    for route, _ in pinned("HTTP routes"):
        assert f"`{route.replace('(', '').replace(')', '')}`" in listed


def test_users_keys_are_shown_as_good_for_models_and_nothing_else():
    own, gateway = page("routes").split("## The gateway")
    assert "user's key" not in own
    rows = [line for line in gateway.splitlines() if line.startswith("| `")]
    assert {row.split(" | ")[2] for row in rows} == {"The operator's token or a user's key"}


class Settings(Struct):
    explained: int = 1
    """It has a meaning."""
    bare: int = 2


class Table(TypedDict):
    bare: int


def constructor(explained: int, bare: int):
    """It takes two.

    Args:
        explained: It has a meaning.
    """


def bare_command():
    app = typer.Typer(add_completion=False)

    @app.command()
    def command(bare: bool = False):
        """It has a meaning."""

    return typer.main.get_command(app)


async def bare(request): ...


@pytest.mark.parametrize(
    "describe",
    [
        pytest.param(lambda: config.attribute_keys(Settings), id="key of a struct"),
        pytest.param(lambda: config.attribute_keys(Table), id="key of a TypedDict"),
        pytest.param(lambda: config.argument_keys(constructor), id="key that is an argument"),
        pytest.param(lambda: events.field_table(Settings), id="field"),
        pytest.param(lambda: commands.section("command", bare_command()), id="option"),
        pytest.param(lambda: routes.section(Route("GET", "/", bare), "anyone"), id="route"),
    ],
)
def test_something_with_no_meaning_is_refused_by_name(describe):
    with pytest.raises(Undocumented, match=r"bare\b.* has no meaning"):
        list(describe())
