"""The file tools, called as a model calls them."""

import codecs
import json
import os

import anyio
import pytest

from supervisor.errors import ConfigError
from supervisor.messages import ToolCall
from supervisor.tools import _workspace_files, workspace
from supervisor.tools._toolbox import Toolbox

pytestmark = pytest.mark.anyio


class Space:
    def __init__(self, folder, **settings):
        self.toolbox = Toolbox(workspace(folder, **settings))

    async def run(self, name, /, **arguments):
        return await self.toolbox.run(ToolCall("1", name, json.dumps(arguments)))

    async def ok(self, name, /, **arguments):
        result = await self.run(name, **arguments)
        assert not result.is_error, result.text
        return result.text

    async def error(self, name, /, **arguments):
        result = await self.run(name, **arguments)
        assert result.is_error, result.text
        return result.text


FILE_CALLS = [
    ("read_file", {}),
    ("write_file", {"content": "changed"}),
    ("edit_file", {"old_text": "private", "new_text": "changed"}),
]


def test_the_set_and_its_flags(tmp_path):
    flags = {tool.name: tool.idempotent for tool in workspace(tmp_path)}
    assert flags == {
        "read_file": True,
        "write_file": True,
        "edit_file": False,
        "search": True,
        "run_command": False,
    }
    assert flags.keys() - {tool.name for tool in workspace(tmp_path, commands=False)} == {"run_command"}


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("folder", "no-such-folder"),
        ("folder", 0),
        ("commands", "no"),
        ("timeout_seconds", 0),
        ("pass_env", "KEY"),
        ("max_output_chars", 5),
        ("max_file_bytes", 1e6),
    ],
)
def test_a_bad_setting_is_named(tmp_path, key, value):
    with pytest.raises(ConfigError, match=f"^{key}: "):
        workspace(**{"folder": tmp_path, key: value})


@pytest.mark.parametrize("limit", [7, 500])
async def test_following_the_offsets_reads_every_line_once(tmp_path, limit):
    lines = [f"line {number} \f" + "x" * number for number in range(1, 101)]
    (tmp_path / "a").write_text("\n".join(lines) + "\n")
    space, offset, rows = Space(tmp_path, max_output_chars=1000), 1, []
    while "offset=" in (page := await space.ok("read_file", path="a", offset=offset, limit=limit)):
        rows += page.split("\n")[:-1]
        offset = int(page.rpartition("offset=")[2].rstrip(".]"))
    assert offset > 1
    assert rows + page.split("\n") == [f"{number}\t{line}" for number, line in enumerate(lines, 1)]
    assert "last line is 100" in await space.error("read_file", path="a", offset=101)


async def test_a_huge_line_is_cut_and_an_empty_file_says_so(tmp_path):
    (tmp_path / "a").write_text("x" * 5000 + "\nnext")
    (tmp_path / "b").touch()
    space = Space(tmp_path, max_output_chars=1000)
    text = await space.ok("read_file", path="a")
    assert "4,002 more characters" in text
    assert "offset=2" in text
    assert "empty" in await space.ok("read_file", path="b")


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("mark", "encoding"),
    [
        (b"", "utf-8"),
        (codecs.BOM_UTF8, "utf-8"),
        (codecs.BOM_UTF16_LE, "utf-16-le"),
        (codecs.BOM_UTF16_BE, "utf-16-be"),
        (codecs.BOM_UTF32_LE, "utf-32-le"),
    ],
)
async def test_encoding_and_line_endings_are_hidden_and_kept(tmp_path, mark, encoding, newline):
    def saved(text):
        return mark + text.replace("\n", newline).encode(encoding)

    file, space = tmp_path / "a", Space(tmp_path)
    file.write_bytes(saved("é\ntwo\nthree\n"))
    assert await space.ok("read_file", path="a") == "1\té\n2\ttwo\n3\tthree"
    await space.ok("edit_file", path="a", old_text="two\nthree", new_text="二\n2\n3")
    assert file.read_bytes() == saved("é\n二\n2\n3\n")
    await space.ok("write_file", path="a", content="all\nnew\n")
    assert file.read_bytes() == saved("all\nnew\n")


async def test_an_edit_leaves_mixed_endings_and_foreign_bytes_alone(tmp_path):
    file, space = tmp_path / "a", Space(tmp_path)
    file.write_bytes(b"caf\xe9\r\none\ntwo\r\nend")
    assert "not UTF-8" in await space.ok("read_file", path="a")
    assert "ASCII" in await space.error("edit_file", path="a", old_text="one", new_text="é")
    await space.ok("edit_file", path="a", old_text="two", new_text="2\n2")
    assert file.read_bytes() == b"caf\xe9\r\none\n2\r\n2\r\nend"


@pytest.mark.parametrize(
    ("old", "new", "text"),
    [
        ("", "x", "is empty"),
        ("def", "def", "the same"),
        ("return", "x", "at lines 2, 4."),
        ("aa", "x", "more than once"),
        ("2\t    return 1", "x", "line numbers"),
        ("def f():\n\treturn 1", "x", "indentation"),
        ("return 0", "return 1", "line 2, so the edit may already be made"),
        ("def g():\n    pass", "x", "first line is at line 3"),
        ("def f", "\0", "NUL"),
    ],
)
async def test_an_edit_that_cannot_be_made_says_why(tmp_path, old, new, text):
    source = "def f():\n    return 1\ndef g():\n    return 'aaa'\n"
    (tmp_path / "a").write_text(source)
    assert text in await Space(tmp_path).error("edit_file", path="a", old_text=old, new_text=new)
    assert (tmp_path / "a").read_text() == source


async def test_parallel_edits_by_any_name_all_land(tmp_path):
    (tmp_path / "a").write_text("".join(f"<{number}>\n" for number in range(30)))
    (tmp_path / "link").symlink_to("a")

    async def edit(number):
        path = ("a", "link")[number % 2]
        await Space(tmp_path).ok("edit_file", path=path, old_text=f"<{number}>", new_text="done")

    async with anyio.create_task_group() as tasks:
        for number in range(30):
            tasks.start_soon(edit, number)
    assert (tmp_path / "a").read_text() == "done\n" * 30
    assert (tmp_path / "link").is_symlink()


async def test_a_write_makes_folders_and_keeps_the_mode(tmp_path):
    file, space = tmp_path / "x/y/run.sh", Space(tmp_path)
    await space.ok("write_file", path="x/y/run.sh", content="")
    file.chmod(0o751)
    await space.ok("write_file", path=str(file), content="two")
    assert (file.read_text(), file.stat().st_mode & 0o777) == ("two", 0o751)
    file.chmod(0o444)
    assert "read-only" in await space.error("write_file", path="x/y/run.sh", content="three")


async def test_a_write_that_fails_leaves_the_old_file_and_nothing_else(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    (tmp_path / "a").write_text("old")
    monkeypatch.setattr(os, "fsync", full)
    assert "No space" in await Space(tmp_path).error("write_file", path="a", content="new")
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("a", "old")]


def fenced(top):
    """A workspace with links to the folder beside it, whose name starts with its own."""
    inside, outside = top / "work", top / "work2"
    inside.mkdir()
    outside.mkdir()
    (outside / "file").write_text("private")
    for name, target in {"link": "file", "parent": ".", "dangling": "new"}.items():
        (inside / name).symlink_to(outside / target)
    (inside / "loop").symlink_to("loop")
    return inside, outside


@pytest.mark.parametrize(("name", "arguments"), FILE_CALLS)
@pytest.mark.parametrize(
    "path",
    [
        "../work2/file",
        "new/../../work2/file",
        "{}/file",
        "link",
        "dangling",
        "parent/file",
        "parent/new/file",
        "loop/../link",
        "loop/../parent/file",
    ],
)
async def test_no_path_leads_outside(tmp_path, name, arguments, path):
    inside, outside = fenced(tmp_path)
    assert "Refused" in await Space(inside).error(name, path=path.format(outside), **arguments)
    assert [(file.name, file.read_text()) for file in outside.iterdir()] == [("file", "private")]


@pytest.mark.parametrize(("name", "arguments"), FILE_CALLS)
async def test_a_link_that_appears_after_the_check_is_not_followed(tmp_path, monkeypatch, name, arguments):
    inside, outside = fenced(tmp_path)
    locate = _workspace_files.locate

    def then_link(root, path):
        found = locate(root, path)
        (inside / "late").symlink_to(outside)
        return found

    monkeypatch.setattr(_workspace_files, "locate", then_link)
    await Space(inside).error(name, path="late/file", **arguments)
    assert (outside / "file").read_text() == "private"


@pytest.mark.parametrize(("name", "arguments"), FILE_CALLS)
@pytest.mark.parametrize(
    ("path", "text"),
    [("pipe", "not a regular file"), (".", "a folder"), ("a\0", "NUL"), ("a/" * 3000, "limit")],
    ids=["pipe", "folder", "nul", "long"],
)
async def test_what_is_not_a_file_is_refused(tmp_path, name, arguments, path, text):
    os.mkfifo(tmp_path / "pipe")
    assert text in await Space(tmp_path).error(name, path=path.rstrip("/"), **arguments)


async def test_binary_missing_oversized_and_gits_files_are_refused(tmp_path):
    (tmp_path / "image").write_bytes(b"\x89PNG\0\0")
    (tmp_path / "big").write_text("x" * 1001)
    space = Space(tmp_path, max_file_bytes=1000)
    assert "binary" in await space.error("read_file", path="image")
    assert "does not exist" in await space.error("read_file", path="no/such")
    assert "1,001 bytes" in await space.error("read_file", path="big")
    assert "1,001 characters" in await space.error("write_file", path="a", content="x" * 1001)
    assert "1,002 bytes" in await space.error("write_file", path="a", content="é" * 501)
    assert "belong to git" in await space.error("write_file", path=".git/config", content="x")
    assert sorted(os.listdir(tmp_path)) == ["big", "image"]
