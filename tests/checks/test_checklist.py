import asyncio
import functools
import sys

import anyio
import pytest

from supervisor.checks import Command, FilesExist, GitClean, Marked
from supervisor.checks._checklist import Checklist, Unmet
from supervisor.errors import ConfigError
from supervisor.tools import tool

pytestmark = pytest.mark.anyio


async def review(*checks, satisfied=()):
    return await Checklist(checks).review("answer", {}, satisfied)


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize(
    ("value", "text"),
    [
        (True, None),
        (None, None),
        (False, "The check did not pass."),
        ("", "The check did not pass."),
        ("Cite a source.", "Cite a source."),
        (1, "The check returned 1, and not True, False, None or a string."),
    ],
)
async def test_a_function_gives_a_verdict(value, text, is_async):
    def plain(output):
        return {"answer": value}[output]

    async def awaited(output):
        return plain(output)

    check = awaited if is_async else plain
    assert await review(check) == ([Unmet(check.__name__, text)] if text else [])


@pytest.mark.parametrize("error", [KeyError("k"), SystemExit(0), asyncio.CancelledError()])
async def test_a_crash_is_unmet_and_later_checks_still_run(error):
    async def broken(output):
        raise error

    first, second = await review(broken, lambda output: "next")
    assert type(error).__name__ in first.text
    assert second == Unmet("check", "next")


async def test_a_function_that_hangs_is_unmet():
    async def hang(output):
        await anyio.sleep_forever()

    slow = tool(hang, name="slow", timeout_seconds=0.01)
    assert await review(slow) == [Unmet("slow", "The check timed out after 0.01 s.")]


async def test_the_callers_cancellation_is_raised():
    async def cancel(output):
        scope.cancel()
        await anyio.sleep_forever()

    with anyio.CancelScope() as scope:
        await review(cancel)
    assert scope.cancelled_caught


async def test_a_long_text_is_clipped():
    [unmet] = await review(lambda output: "x" * 100_000)
    assert len(unmet.text) == 8000


async def test_names_are_distinct_and_a_mark_keeps_its_own():
    def signed(output):
        return False

    checks = [signed, functools.partial(signed), Marked("signed")]
    assert Checklist(checks).marks == {"signed"}
    assert [unmet.name for unmet in await review(*checks)] == ["signed (2)", "signed (3)", "signed"]
    assert len(await review(*checks, satisfied={"signed", "signed (2)"})) == 2


def test_only_an_empty_checklist_is_false():
    assert not Checklist([])
    assert Checklist([Marked("a")])


@pytest.mark.parametrize(
    ("checks", "text"),
    [
        ("pytest", "is not a list"),
        (Marked("a"), "is not a list"),
        (["pytest"], r"use Command\('pytest'\)"),
        ([GitClean], "call it"),
        ([lambda: True], "one parameter"),
        ([Marked("a"), Marked("a")], "twice"),
    ],
)
def test_a_bad_item_is_refused(checks, text):
    with pytest.raises(ConfigError, match=f"^checklist: .*{text}"):
        Checklist(checks)


@pytest.mark.parametrize(
    ("make", "text"),
    [
        (lambda: Command(" "), "command: it is empty"),
        (lambda: Command([]), "command: it is empty"),
        (lambda: Command(["a", 1]), "command: .*list of strings"),
        (lambda: Command("a 'b"), "command: .*quotes"),
        (lambda: Command("a&&b"), "command: '&&' .*shell=True"),
        (lambda: Command("a | b"), "command: .*shell=True"),
        (lambda: Command("a\nb"), "command: .*shell=True"),
        (lambda: Command("CI=1 a"), "command: .*shell=True"),
        (lambda: Command(["a", "&&", "b"]), "command: .*shell=True"),
        (lambda: Command(["a"], shell=True), "command: .*one string"),
        (lambda: Command("a", shell="no"), "shell: "),
        (lambda: Command("a", timeout_seconds=float("nan")), "timeout_seconds: "),
        (lambda: Command("a", max_output_chars=1), "max_output_chars: "),
        (lambda: Command([sys.executable], name=""), "name: "),
        (lambda: GitClean(3), "folder: "),
        (lambda: FilesExist(), "patterns: "),
        (lambda: FilesExist(["a", "b"]), "patterns: .*of its own"),
        (lambda: FilesExist("**.md"), "patterns: .*alone"),
        (lambda: Marked(None), "name: "),
    ],
)
def test_a_bad_argument_is_named(make, text):
    with pytest.raises(ConfigError, match=f"^{text}"):
        make()
