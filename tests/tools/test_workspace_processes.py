import os

import anyio
import pytest

from supervisor.tools import _process, _workspace_processes
from tests.tools.test_process import STUBBORN, ended, started
from tests.tools.test_workspace import Space, fenced

pytestmark = pytest.mark.anyio


@pytest.fixture
def space(tmp_path):
    files = {
        "a.py": b"x = f(1)\n",
        "src/b.py": b"\nX = F(2)\r\n",
        "src/[id]/c.txt": "f(1) é".encode("utf-16"),
        "image": b"\0f(1)",
        ".git/config": b"f(1)",
        "env/pyvenv.cfg": b"f(1)",
    }
    for name, data in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(data)
    os.mkfifo(tmp_path / "pipe")
    return Space(tmp_path)


@pytest.mark.parametrize(
    ("arguments", "rows"),
    [
        ({"pattern": "f(1)"}, ["a.py:1:x = f(1)", "src/[id]/c.txt:1:f(1) é"]),
        ({"pattern": r"f\(2\)$", "regex": True, "ignore_case": True}, ["src/b.py:2:X = F(2)"]),
        ({"pattern": "absent"}, ["No matches."]),
        ({}, ["a.py", "image", "src/b.py", "src/[id]/c.txt"]),
        ({"glob": "*.py"}, ["a.py", "src/b.py"]),
        ({"glob": "./*.py"}, ["a.py"]),
        ({"glob": "src"}, ["src/b.py", "src/[id]/c.txt"]),
        ({"glob": "src/*"}, ["src/b.py"]),
        ({"glob": "src/[id]/c.txt"}, ["src/[id]/c.txt"]),
        ({"glob": "src/**/*.{py,txt,p?}"}, ["src/b.py", "src/[id]/c.txt"]),
        ({"glob": "env"}, ["env/pyvenv.cfg"]),
        ({"glob": "gone/*"}, ["No files found."]),
    ],
)
async def test_search_finds_and_lists(space, arguments, rows):
    assert (await space.ok("search", **arguments)).split("\n") == rows


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        ({"pattern": "(", "regex": True}, "not a valid regex"),
        ({"pattern": "x" * 3000}, "limit"),
        ({"pattern": "a\nb"}, "line break"),
        ({"glob": "{a,b}" * 30}, "alternatives"),
        ({"glob": ".git"}, "not searched"),
    ],
)
async def test_a_bad_search_says_why(space, arguments, text):
    assert text in await space.error("search", **arguments)


async def test_search_is_bounded_and_says_what_it_left_out(tmp_path):
    (tmp_path / "big").write_text("hit" * 9000)
    (tmp_path / "many").write_text("hit\n" * 500)
    (tmp_path / "wide").write_text("x" * 5000 + "needle" + "x" * 5000)
    space = Space(tmp_path, max_output_chars=1000, max_file_bytes=20_000)
    text = await space.ok("search", pattern="hit", limit=3)
    assert text.count("many:") == 3
    assert "Only the first 3" in text
    assert "not searched: 1, such as big" in text
    assert "Only the first 84" in await space.ok("search", pattern="hit", limit=1000)
    assert "xneedlex" in await space.ok("search", pattern="needle")


async def test_search_stays_inside(tmp_path):
    inside, outside = fenced(tmp_path)
    space = Space(inside)
    for glob in ["**", "*/file", "link"]:
        assert await space.ok("search", pattern="private", glob=glob) == "No matches."
    for glob in ["..", "../work2/*", "parent", "parent/*", "./link", f"{outside}/*", "*/../../work2/*"]:
        assert "Refused" in await space.error("search", pattern="private", glob=glob)


async def test_a_catastrophic_regex_is_stopped(tmp_path, monkeypatch):
    monkeypatch.setattr(_workspace_processes, "_SEARCH_SECONDS", 0.5)
    (tmp_path / "a").write_text("a" * 100 + "!")
    assert "timed out" in await Space(tmp_path).error("search", pattern="(a+)+$", regex=True)


async def test_a_command_gives_its_code_and_output(space):
    assert await space.ok("run_command", command="ls *.py | cat") == "The command exited with code 0.\na.py"
    assert (await space.error("run_command", command="echo no >&2; exit 2")).endswith("code 2.\nno")


@pytest.mark.parametrize(("usual", "asked"), [(0.05, None), (0.05, 900), (900, 0.05)])
async def test_the_shorter_time_limit_applies(tmp_path, usual, asked):
    space = Space(tmp_path, timeout_seconds=usual)
    text = await space.error("run_command", command="exec sleep 600", timeout_seconds=asked)
    assert "timed out after 0.05 s" in text


async def test_a_cancelled_command_leaves_no_process(space, tmp_path, monkeypatch):
    monkeypatch.setattr(_process, "_TERM_SECONDS", 0.1)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(lambda: space.run("run_command", command=f"{STUBBORN}; wait"))
        pid = await started(tmp_path)
        tasks.cancel_scope.cancel()
    assert await ended(pid)


async def test_secrets_are_inherited_only_when_named(tmp_path, monkeypatch):
    hidden = dict.fromkeys(["OPENAI_API_KEY", "HF_TOKEN", "PGPASSWORD", "my_secret"], "x")
    hidden |= {"DATABASE": "postgres://me:word@db/x", "MODEL": "sk-" + "x" * 20}
    kept = dict.fromkeys(["GH_TOKEN", "TOKENIZERS_PARALLELISM", "GIT_AUTHOR_NAME", "GIT_CONFIG_KEY_0"], "x")
    monkeypatch.setattr(os, "environ", {"PATH": os.defpath} | hidden | kept)
    text = await Space(tmp_path, pass_env=["GH_TOKEN"]).ok("run_command", command="env")
    assert {row.partition("=")[0] for row in text.split("\n")} & {*hidden, *kept} == {*kept}
