"""What the monitors make of the workspace's results."""

import itertools

import pytest

from supervisor.detect import ProgressDetector, Results
from supervisor.testing import Scripted, call
from supervisor.tools import workspace
from tests.runtime.kit import play
from tests.tools.test_workspace import Space

pytestmark = pytest.mark.anyio


async def progress(folder, calls):
    space, detector = Space(folder), ProgressDetector()
    results = [await space.run(name, **arguments) for name, arguments in calls]
    return [detector.observe(Results((result,))).progressed for result in results]


def edit(old, new, path="a.py"):
    return "edit_file", {"path": path, "old_text": old, "new_text": new}


def write(content, path="a.py"):
    return "write_file", {"path": path, "content": content}


@pytest.mark.parametrize("path", ["a.py", "error.py", "empty"])
async def test_each_real_change_is_progress(tmp_path, path):
    values = [f"value = {number}" for number in range(20)]
    calls = [write(values[0], path), *(edit(old, new, path) for old, new in itertools.pairwise(values))]
    assert await progress(tmp_path, calls) == [True] * 20


async def test_writes_that_change_nothing_are_news_only_once(tmp_path):
    names = [f"{letter}.py" for letter in "abcd"]
    for name in names:
        (tmp_path / name).write_text("same\n")
    before = (tmp_path / "a.py").stat().st_ino
    assert (await progress(tmp_path, [write("same\n", name) for name in names]))[1:] == [False] * 3
    assert (tmp_path / "a.py").stat().st_ino == before


async def test_edits_that_undo_each_other_are_not_progress(tmp_path):
    calls = [write("x = 1\n"), *[edit("1", "2"), edit("2", "1")] * 4]
    assert (await progress(tmp_path, calls))[3:] == [False] * 6


async def test_an_agent_that_flips_an_edit_is_caught(tmp_path):
    (tmp_path / "a.py").write_text("x = 1\n")
    flips = [call(name, **arguments) for name, arguments in (edit("1", "2"), edit("2", "1"))]
    played = await play(Scripted([*flips * 6, "Done."]), tools=workspace(tmp_path))
    assert played.of("loop_detected")
