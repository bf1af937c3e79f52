"""Each page's examples run, in order, and print what the page shows."""

import fcntl
import tempfile
from pathlib import Path

import pytest

from tests.docs.examples import PAGES, Block, Reader, all_blocks, name_of

# test_pages.py and tests/supervise run the Python of these pages, against servers of their own.
PYTHON_RUNS_ELSEWHERE = {"fleet", "frameworks", "supervise"}


def runnable(page):
    languages = {"console"} if name_of(page) in PYTHON_RUNS_ELSEWHERE else {"console", "python", "output"}
    return [block for block in all_blocks(page) if block.title or block.language in languages]


def marker_for(blocks):
    real = any("Local(" in block.text or "configs/local.toml" in block.text for block in blocks)
    return pytest.mark.model if real else pytest.mark.docs


@pytest.mark.parametrize(
    "blocks",
    [
        pytest.param(blocks, id=name_of(page), marks=marker_for(blocks))
        for page in PAGES
        if not name_of(page).startswith("reference/") and (blocks := runnable(page))
    ],
)
def test_a_page_can_be_followed(blocks, tmp_path):
    with Path(tempfile.gettempdir(), "loop-supervisor-docs.lock").open("w") as lock:
        if any(" &\n" in block.text for block in blocks):
            fcntl.flock(lock, fcntl.LOCK_EX)  # Servers in the manual listen on their usual ports.
        with Reader(tmp_path) as reader:
            reader.follow(blocks)


@pytest.mark.docs
@pytest.mark.parametrize(
    "blocks",
    [
        [Block("console", "", "$ echo 1 2 3\n1 ... 4\n")],
        [Block("console", "", "$ true\n$ echo unexpected\n")],
        [Block("console", "", "$ echo stopped &\nlistening\n")],
        [Block("python", "", "print(1)"), Block("output", "", "2\n")],
        [Block("python", "", "raise SystemExit(1)")],
    ],
)
def test_a_wrong_example_fails(blocks, tmp_path):
    with Reader(tmp_path) as reader, pytest.raises(AssertionError):
        reader.follow(blocks)
