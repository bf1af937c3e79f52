"""Settings, names and results."""

import asyncio
import re
import subprocess
import sys

import pytest

from supervisor.errors import ConfigError, SupervisorError
from supervisor.messages import Image, ToolCall
from supervisor.tools import MCP
from supervisor.tools._toolbox import Toolbox
from tests.tools.mcp_support import HTTPServer, in_flight, lines, prepared, run, until

pytestmark = pytest.mark.anyio

KEY = "sk-0123456789abcdef"
URL = "http://127.0.0.1:8000/mcp"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with HTTPServer(tmp_path_factory.mktemp("mcp"), "--key", KEY) as running:
        yield running


@pytest.fixture
def remote(server, monkeypatch):
    monkeypatch.setenv("TEST_MCP_KEY", KEY)
    return lambda **settings: MCP(url=server.url, api_key_env="TEST_MCP_KEY", **settings)


def pid() -> str:
    return "local"


def text(words):
    return {"type": "text", "text": words}


@pytest.mark.parametrize(
    ("key", "settings"),
    [
        ("command", {}),
        ("command", {"command": f"server --key {KEY}"}),
        ("command", {"command": []}),
        ("command", {"command": ["server", 1]}),
        ("url", {"command": ["server"], "url": URL}),
        ("url", {"url": f"ftp://127.0.0.1/{KEY}"}),
        ("url", {"url": f"http://me:{KEY}@127.0.0.1/"}),
        ("headers", {"command": ["server"], "headers": {"a": KEY}}),
        ("headers.a", {"url": URL, "headers": {"a": f"{KEY}\n"}}),
        ("env", {"url": URL, "env": {"A": KEY}}),
        ("env.A", {"command": ["server"], "env": {"A": 1}}),
        ("pass_env", {"command": ["server"], "pass_env": "PATH"}),
        ("pass_env", {"command": ["server"], "pass_env": ["TEST_MCP_UNSET"]}),
        ("api_key_env", {"url": URL, "api_key_env": KEY}),
        ("api_key_env", {"url": URL, "api_key_env": "TEST_MCP_UNSET"}),
        ("cwd", {"command": ["server"], "cwd": __file__}),
        ("name", {"url": URL, "name": ""}),
        ("only", {"url": URL, "only": []}),
        ("prefix", {"url": URL, "prefix": "a."}),
        ("idempotent", {"url": URL, "idempotent": True}),
        ("poll", {"url": URL, "only": ["a"], "poll": ["b"]}),
        ("timeout_seconds", {"url": URL, "timeout_seconds": 0}),
        ("start_seconds", {"url": URL, "start_seconds": "5"}),
        ("max_result_chars", {"url": URL, "max_result_chars": 5}),
    ],
)
def test_a_bad_setting_is_named_with_a_fix_and_no_key(key, settings):
    with pytest.raises(ConfigError, match=rf"^{key}: .+; ") as caught:
        MCP(**settings)
    assert KEY not in str(caught.value)


def test_repr_holds_only_the_name():
    assert repr(MCP(["bin/server", "--key", KEY], env={"A": KEY})) == "MCP(name='server')"
    assert repr(MCP(url=f"{URL}/{KEY}?key={KEY}", headers={"a": KEY})) == "MCP(name='127.0.0.1:8000')"


def test_the_package_is_needed_only_by_those_who_use_it():
    program = (
        "import sys, supervisor, supervisor.tools\n"
        "assert 'mcp' not in sys.modules\n"
        "sys.modules['mcp'] = None\n"
        "supervisor.tools.MCP(['server'])"
    )
    last = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr
    assert re.search(r"ConfigError: command: .*pip install \"\.\[mcp\]\"", last)


def test_nested_lists_are_flattened_and_declarations_need_no_server():
    box = Toolbox([[(pid,), [MCP(["server"], prefix="s_", poll=["job.state"], idempotent=["a/b"])]]])
    assert [schema.name for schema in box.schemas] == ["pid"]
    assert box.polls == ("s_job_state",)
    assert [box.is_idempotent(name) for name in ("s_a_b", "s_job_state", "pid")] == [True, False, False]


async def test_every_page_is_listed_under_names_that_providers_accept(remote):
    async with prepared(pid, remote(prefix="s_")) as box:
        names = [schema.name for schema in box.schemas]
        assert len(set(names)) == 11
        assert all(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name) for name in names)
        assert [(await run(box, name)).text for name in names[-3:]] == ["x" * 70, "書く", "読む"]
        assert box.schemas[1].parameters == {"type": "object", "properties": {}}
        assert not box.is_idempotent("s_hold")


async def test_only_hides_the_other_tools(remote):
    async with prepared(remote(only=["pid"])) as box:
        assert (await run(box, "reply")).text == "There is no tool named 'reply'. The tools are: pid."


async def test_faults_in_names_are_explained(remote):
    for tools, message in [
        ([pid, remote(name="a")], "two are named 'pid', from a function and from MCP server 'a'; .*prefix"),
        ([remote(name="a"), remote(name="b")], "from MCP server 'a' and from MCP server 'b'"),
        ([remote(idempotent=["pdi"])], "^idempotent: .* no tool 'pdi'; its tools are 'pid', "),
        ([remote()] * 2, "listed twice"),
    ]:
        with pytest.raises(ConfigError, match=message):
            async with prepared(*tools):
                pass


async def test_each_kind_of_result(remote):
    png = {"type": "image", "mimeType": "image/png", "data": "AAAA"}
    async with prepared(remote(max_result_chars=200)) as box:
        result = await run(box, "reply", content=[text("a"), png, text("b")])
        assert (result.text, result.images) == ("a\nb", (Image("data:image/png;base64,AAAA"),))

        result = await run(box, "reply", content=[], structuredContent={"n": 1})
        assert (result.text, result.value, result.is_error) == ('{"n":1}', {"n": 1}, False)
        result = await run(box, "reply", content=[text("one")], structuredContent={"n": 1})
        assert (result.text, result.value) == ("one", {"n": 1})

        others = [
            png | {"mimeType": "image/svg+xml"},
            png | {"data": "?"},
            {"type": "resource", "resource": {"uri": "file:///a", "text": "inside"}},
            {"type": "resource_link", "uri": "file:///b", "name": "b"},
        ]
        result = await run(box, "reply", content=others)
        assert not result.images
        assert result.text.splitlines() == [
            "[image/svg+xml content that cannot be shown]",
            "[image/png content that cannot be shown]",
            "inside",
            "[resource b: file:///b]",
        ]

        result = await run(box, "reply", content=[text("<" + "x" * 2_000_000 + ">")])
        assert len(result.text) == 200
        assert re.fullmatch(r"<x+\n.*clipped.*\nx+>", result.text)


async def test_errors_are_results_with_no_key(remote):
    async with prepared(remote()) as box:
        result = await run(box, "reply", content=[text(f"bad key {KEY}")], isError=True)
        assert (result.text, result.is_error) == ("bad key [hidden]", True)
        result = await run(box, "refuse", why=f"bad key {KEY}")
        assert result.is_error
        assert result.text.startswith("refuse failed: bad key [hidden]")
        for arguments in ("[1]", "{"):
            assert "pid did not run" in (await box.run(ToolCall("1", "pid", arguments))).text
        assert not (await box.run(ToolCall("1", "pid", ""))).is_error


async def test_a_refused_key_is_explained(server):
    with pytest.raises(SupervisorError, match=r"cannot be reached: .*HTTP 401.*check api_key_env"):
        async with prepared(MCP(url=server.url, headers={"Authorization": "Bearer wrong"})):
            pass


async def test_a_time_out_and_a_cancellation_reach_the_server(remote, server):
    async with prepared(remote(), remote(prefix="quick_", timeout_seconds=0.3)) as box:
        task = await in_flight(box, server.folder, "hold")
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        await until(lambda: lines(server.folder / "cancels") == ["hold"])

        result = await run(box, "quick_hold")
        assert result.is_error
        assert result.text.startswith("quick_hold timed out after 0.3 s")
        await until(lambda: lines(server.folder / "cancels") == lines(server.folder / "calls"))
        assert (await run(box, "pid")).text == str(server.process.pid)
