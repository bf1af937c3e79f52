import os
import subprocess
import sys

import pytest

from supervisor import Supervisor
from supervisor.checks import Command, FilesAbsent, FilesChanged, FilesExist, GitClean
from supervisor.checks._checklist import Checklist

pytestmark = pytest.mark.anyio


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(tmp_path.parent))
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)


async def missing(check, baseline=None):
    return "".join(unmet.text for unmet in await Checklist([check]).review("", baseline or {}, ()))


def put(path, text="text"):
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    with open(path, "w") as file:
        file.write(text)


def git(*words):
    subprocess.run(["git", "-c", "user.name=T", "-c", "user.email=t@example.com", *words], check=True)


async def test_a_pytest_run_is_unmet_until_it_passes():
    check = Command([sys.executable, "-B", "-m", "pytest", "-q"])
    put("test_it.py", "def test_sum(): assert 1 + 1 == 3")
    text = await missing(check)
    assert "exited with code 1" in text
    assert "FAILED test_it.py::test_sum" in text
    put("test_it.py", "def test_sum(): assert 1 + 1 == 2")
    assert await missing(check) == ""


async def test_a_shell_runs_a_command_only_when_asked():
    put("a && b")
    assert await missing(Command("test -f 'a && b'")) == ""
    assert "code 1" in await missing(Command("test -f a*"))
    assert await missing(Command("true && test -f a*", shell=True)) == ""


async def test_a_command_that_cannot_finish_says_why():
    assert "timed out after 0.05 s" in await missing(Command("sleep 600", timeout_seconds=0.05))
    assert "could not start: No such file or directory: nope" in await missing(Command("nope"))
    assert len(await missing(Command("seq 99999; false", shell=True, max_output_chars=200))) < 300


async def test_the_folder_is_fixed_at_construction(monkeypatch):
    put("sub/a")
    checks = [Command("test -f a", folder="sub"), FilesExist("a", folder="sub")]
    monkeypatch.chdir("sub")
    assert await Checklist(checks).review("", {}, ()) == []


async def test_git_is_clean_once_all_is_committed(monkeypatch):
    git("init", "-q")
    git("config", "status.showUntrackedFiles", "no")
    put(".gitignore", "*.log")
    put("sub/kept")
    git("add", ".")
    git("commit", "-qm", "Start")
    put("ignored.log")
    monkeypatch.setenv("GIT_DIR", "elsewhere")
    assert await missing(GitClean()) == ""
    put(".gitignore", "*.log\n")
    put("né.txt")
    assert (await missing(GitClean())).splitlines()[1:] == [" M .gitignore", "?? né.txt"]
    assert await missing(GitClean("sub")) == ""
    for number in range(100):
        put(f"{number}.txt")
    assert (await missing(GitClean())).endswith("... and 72 more")


async def test_no_repository_and_no_git_are_unmet(monkeypatch):
    assert "not in a git repository" in await missing(GitClean())
    assert "No such file" in await missing(GitClean("gone"))
    monkeypatch.setenv("PATH", "")
    assert "git is not installed" in await missing(GitClean())


async def test_each_pattern_must_match(tmp_path):
    put("docs/deep/a.md")
    put("[id].tsx")
    os.symlink("nowhere", "link")
    check = FilesExist("docs", "**/*.md", "[id].tsx", tmp_path / "docs/**", "*.rst", "link")
    assert await missing(check) == "The check did not find *.rst, link."


async def test_files_that_should_be_gone_are_listed():
    put(".git/x.orig")
    check = FilesAbsent("**/*.orig", "tmp")
    assert await missing(check) == ""
    put("src/.a.orig")
    assert await missing(check) == "The check found src/.a.orig, which must not exist."
    assert "No such file" in await missing(FilesAbsent("tmp", folder="mistyped"))


@pytest.mark.parametrize("pattern", ["docs", "docs/**", "**/*.md"])
@pytest.mark.parametrize(
    "change",
    [
        lambda: put("docs/a.md", "next"),
        lambda: put("docs/new/b.md", ""),
        lambda: os.remove("docs/a.md"),
        lambda: os.rename("docs/a.md", "docs/b.md"),
    ],
)
async def test_only_a_change_of_content_counts(pattern, change):
    put("docs/a.md")
    os.mkfifo("docs/pipe.md")
    os.symlink(".", "docs/loop")
    check = FilesChanged(pattern, "never.txt")
    before = await Checklist([check]).baseline()
    put("docs/a.md")
    put("other.py")
    put("docs/__pycache__/conf.pyc")
    assert "None of these has changed" in await missing(check, before)
    change()
    later = await Checklist([check]).baseline()
    assert await missing(check, before) == ""
    assert "None of these has changed" in await missing(check, later)


async def test_a_baseline_that_is_missing_or_failed_never_passes(monkeypatch):
    put("a")
    check = FilesChanged("a")
    assert "not recorded" in await missing(check)
    with monkeypatch.context() as patch:
        patch.setattr("hashlib.file_digest", lambda *_: os.stat("gone"))
        failed = await Checklist([check]).baseline()
    assert "when the run began: FileNotFoundError" in await missing(check, failed)


@pytest.mark.parametrize("journal", ["runs.db", "my state/[kept] é"])
async def test_a_journal_is_no_part_of_the_work(journal):
    git("init", "-q")
    put("notes-wal")
    git("add", ".")
    git("commit", "-qm", "start")
    changed = FilesChanged("**")
    baseline = await Checklist([changed]).baseline()
    async with Supervisor(journal=journal):
        assert await missing(GitClean()) == ""
        assert await missing(FilesAbsent("**/*-shm")) == ""
        assert "None of these has changed" in await missing(changed, baseline)
    assert await missing(GitClean()) == ""
    put("notes-wal", "edited")
    put("other.db", "x" * 4096)
    assert (await missing(GitClean())).splitlines()[1:] == [" M notes-wal", "?? other.db"]
