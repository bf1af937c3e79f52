"""Servers that start, die and hang."""

import asyncio
import json
import os
import signal
import sys
import time
from contextlib import aclosing
from functools import partial

import anyio
import pytest

from supervisor.errors import SupervisorError
from supervisor.tools import MCP, _mcp_link, _mcp_stdio
from supervisor.tools._mcp_connection import Connection
from supervisor.tools._toolbox import Toolbox
from tests.tools.mcp_support import (
    HTTPServer,
    alive,
    command,
    in_flight,
    kill_latest,
    lines,
    prepared,
    run,
    until,
)

pytestmark = pytest.mark.anyio

TOKEN = "tok-0123456789"


def script(folder, body, **settings):
    start = "import os, signal, sys, time; print(os.getpid(), file=open('starts', 'a'), flush=True)\n"
    return MCP([sys.executable, "-S", "-c", start + body], cwd=folder, name="broken", **settings)


async def test_a_process_killed_while_idle_is_replaced_unnoticed(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "the host's")
    monkeypatch.setenv("PASSED", "yes")
    server = MCP(command(tmp_path, "--legacy"), env={"GIVEN": "too"}, pass_env=["PASSED"], cwd=tmp_path)
    async with prepared(server) as box:
        schemas = box.schemas
        grandchild = int((await run(box, "spawn")).text)
        kill_latest(tmp_path)
        results = await asyncio.gather(*(run(box, "pid") for _ in range(5)))
        _, second = lines(tmp_path / "starts")
        assert [result.text for result in results] == [second] * 5
        await until(lambda: not alive(grandchild))

        async with prepared(server) as other:
            await box.prepare()
            assert box.schemas == other.schemas == schemas

        seen = json.loads((await run(box, "environment")).text)
        assert (seen["GIVEN"], seen["PASSED"], seen["cwd"]) == ("too", "yes", str(tmp_path.resolve()))
        assert "OPENAI_API_KEY" not in seen
        grandchild = int((await run(box, "spawn")).text)
    assert not alive(second)
    await until(lambda: not alive(grandchild))


async def test_a_process_killed_in_mid_call_gets_only_idempotent_calls_again(tmp_path, capfd):
    server = MCP(command(tmp_path), idempotent=["hold.safe"], env={"SERVICE_TOKEN": TOKEN})
    async with prepared(server) as box:
        unsafe = await in_flight(box, tmp_path, "hold")
        safe = await in_flight(box, tmp_path, "hold_safe")
        kill_latest(tmp_path)
        lost = await unsafe
        (tmp_path / "release").touch()
        assert (await safe).text == "hold.safe"
    assert lost.is_error
    assert lost.text.startswith("The outcome of hold is unknown")
    assert "killed by signal 9" in lost.text
    assert lost.text.endswith("holding  [hidden]")
    assert lines(tmp_path / "calls") == ["hold", "hold.safe", "hold.safe"]
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("flags", [(), ("--legacy",)], ids=["stateless", "sessions"])
async def test_an_http_server_that_restarts_is_reconnected(tmp_path, flags):
    with HTTPServer(tmp_path, *flags) as server:
        idle = MCP(url=server.url, prefix="idle_")
        async with prepared(MCP(url=server.url, idempotent=["hold.safe"]), idle) as box:
            unsafe = await in_flight(box, tmp_path, "hold")
            safe = await in_flight(box, tmp_path, "hold_safe")
            server.kill()
            assert (await unsafe).text.startswith("The outcome of hold is unknown")
            with pytest.raises(SupervisorError, match="cannot be reached: the connection failed"):
                async with prepared(MCP(url=server.url)):
                    pass
            (tmp_path / "release").touch()
            await asyncio.to_thread(server.start)
            assert (await safe).text == "hold.safe"
            assert (await run(box, "idle_pid")).text == str(server.process.pid)
    assert lines(tmp_path / "calls") == ["hold", "hold.safe", "hold.safe"]


def test_one_server_is_shared_and_can_be_used_again_in_another_loop(tmp_path):
    server = MCP(command(tmp_path), idempotent=["hold"])
    one, two = Toolbox([server]), Toolbox([server])

    async def share():
        first, *others = (asyncio.create_task(box.prepare()) for box in (one, one, two))
        await until(lambda: lines(tmp_path / "starts"))
        first.cancel()
        await asyncio.gather(*others)
        await asyncio.create_task(one.aclose())
        assert [(await run(two, "pid")).text] == lines(tmp_path / "starts")
        held = await in_flight(two, tmp_path, "hold")
        await two.aclose()
        assert (await held).text.startswith("The outcome of hold is unknown")
        (pid,) = lines(tmp_path / "starts")
        assert not alive(pid)
        assert asyncio.all_tasks() == {asyncio.current_task()}

    async def forget_to_close():
        await one.prepare()
        return (await run(one, "pid")).text

    asyncio.run(share())
    pid = asyncio.run(forget_to_close())
    assert pid == lines(tmp_path / "starts")[1]
    assert not alive(pid)


async def test_a_frozen_process_is_killed_and_a_failed_restart_is_reported(tmp_path, monkeypatch):
    monkeypatch.setattr(_mcp_stdio, "_GRACE_SECONDS", 0.2)
    once = ["sh", "-c", 'test -e starts && { echo "no more" >&2; exit 4; }; exec "$@"', "sh"]
    server = MCP([*once, *command(tmp_path)], cwd=tmp_path)
    async with prepared(server) as box:
        # A start may be slow, so the limit is low only until the next one: for the probe and the retries.
        limit = partial(object.__setattr__, server._server._settings, "start_seconds")
        limit(0.2)
        monkeypatch.setattr(_mcp_link, "Connection", lambda *given: limit(60) or Connection(*given))
        (pid,) = lines(tmp_path / "starts")
        os.kill(int(pid), signal.SIGSTOP)
        result = await run(box, "pid")
        assert not alive(pid)
    assert result.is_error
    assert result.text.startswith("pid did not run. MCP server 'sh' did not start: it exited with status 4.")


async def test_a_crashing_server_is_explained_and_started_ever_more_slowly(tmp_path, monkeypatch):
    delays, connect = [], _mcp_link.Connection

    def without_waiting(settings, delay, previous):
        delays.append(delay)
        return connect(settings, 0, previous)

    monkeypatch.setattr(_mcp_link, "Connection", without_waiting)
    monkeypatch.setattr(_mcp_link, "_BACKOFF_SECONDS", (0, 1000, 2000))
    body = "sys.stderr.write('noise\\n' * 50000 + 'bad token ' + os.environ['TOKEN']); sys.exit(3)"
    box = Toolbox([script(tmp_path, body, env={"TOKEN": TOKEN})])
    for _ in range(5):
        for error in await asyncio.gather(box.prepare(), box.prepare(), return_exceptions=True):
            assert str(error).startswith("MCP server 'broken' did not start: it exited with status 3.")
            assert str(error).endswith("noise\n  bad token [hidden]")
            assert len(str(error)) < 2000
    await box.aclose()
    assert [round(delay, -3) for delay in delays] == [0, 0, 1000, 2000, 2000]
    assert len(lines(tmp_path / "starts")) == 5


async def test_a_server_that_prints_rubbish_and_never_answers_is_explained(
    tmp_path, capfd, caplog, monkeypatch
):
    body = "os.write(1, b'Usage: \\xff\\x1b]0;x\\n'); os.write(2, b'waiting')"
    body += "; open('said', 'w'); time.sleep(600)"
    monkeypatch.setattr(_mcp_stdio, "_GRACE_SECONDS", 0.2)
    async with aclosing(Toolbox([script(tmp_path, body, start_seconds=600)])) as box:
        starting = asyncio.create_task(box.prepare())
        await until((tmp_path / "said").exists)
        await anyio.wait_all_tasks_blocked()
        monkeypatch.setattr(asyncio.get_running_loop(), "time", lambda: time.monotonic() + 600)
        with pytest.raises(SupervisorError) as caught:
            await starting
    first, *rest = str(caught.value).splitlines()
    assert "did not start: it gave no answer in 600 s" in first
    assert rest == [
        "It wrote this to stdout, which is not MCP:",
        "  Usage: \ufffd ]0;x",
        "Its stderr ends:",
        "  waiting",
    ]
    assert not alive(*lines(tmp_path / "starts"))
    assert (capfd.readouterr(), caplog.text) == (("", ""), "")


async def test_closing_during_the_start_ends_a_process_that_ignores_sigterm(tmp_path, monkeypatch):
    monkeypatch.setattr(_mcp_stdio, "_GRACE_SECONDS", 0.2)
    body = "signal.signal(signal.SIGTERM, signal.SIG_IGN); open('deaf', 'w'); time.sleep(60)"
    box = Toolbox([script(tmp_path, body)])
    starting = asyncio.create_task(box.prepare())
    await until((tmp_path / "deaf").exists)
    await box.aclose()
    assert not alive(*lines(tmp_path / "starts"))
    with pytest.raises(SupervisorError, match="it was closed"):
        await starting


async def test_a_missing_program_is_explained(tmp_path):
    with pytest.raises(SupervisorError, match=r"'absent' did not start: No such file.*check command"):
        async with prepared(MCP([tmp_path / "absent"])):
            pass
