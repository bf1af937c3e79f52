import asyncio
import itertools
import subprocess
import sys
import tracemalloc
from types import SimpleNamespace

import anyio
import pytest

from supervisor.tools import _process
from supervisor.tools._process import run_process
from tests.tools.mcp_support import until

pytestmark = pytest.mark.anyio

# Leaves a child that ignores TERM and holds the pipe, and that writes its id once it is ready.
STUBBORN = "sh -c 'trap \"\" TERM; echo $$ > pid; exec sleep 600' & until [ -s pid ]; do sleep 0.01; done"


@pytest.fixture(autouse=True)
def short_grace(monkeypatch):
    monkeypatch.setattr(_process, "_TERM_SECONDS", 0.3)


async def run(command, folder, seconds=60, chars=1000):
    return await run_process(
        command,
        shell=isinstance(command, str),
        folder=folder,
        timeout_seconds=seconds,
        max_output_chars=chars,
    )


async def started(folder):
    with anyio.fail_after(60):
        while not ((folder / "pid").exists() and (text := (folder / "pid").read_text().strip())):
            await anyio.sleep(0.01)
    return text


def has_watcher(pid):
    """Whether a process has started the shell that ends its command's group if it dies."""
    listing = subprocess.check_output(["ps", "-A", "-ww", "-o", "ppid=", "-o", "args="])
    return any(line.split()[0] == b"%d" % pid and b"read _;" in line for line in listing.splitlines())


async def ended(pid):
    with anyio.move_on_after(60):
        while True:
            state = subprocess.run(["ps", "-o", "stat=", "-p", pid], capture_output=True, text=True).stdout
            if state.strip()[:1] in ("", "Z"):
                return True
            await anyio.sleep(0.01)
    return False


async def test_it_gives_the_code_and_both_streams_and_no_input(tmp_path):
    (tmp_path / "here").write_bytes(b"out \xff\n")
    assert await run("cat; cat here; echo err >&2; exit 3", tmp_path) == (3, "out \ufffd\nerr\n")


async def test_a_list_meets_no_shell(tmp_path):
    assert await run(["echo", "$HOME && *"], tmp_path) == (0, "$HOME && *\n")
    with pytest.raises(ValueError, match="shell=True"):
        await run_process("echo", folder=tmp_path, timeout_seconds=1, max_output_chars=100)


async def test_a_missing_program_raises(tmp_path):
    with pytest.raises(FileNotFoundError):
        await run(["no-such-program"], tmp_path)


async def test_a_signal_is_named(tmp_path):
    assert (await run("kill -9 $$", tmp_path)).ending == "was ended by signal 9"


async def test_a_flood_keeps_its_ends_in_little_memory(tmp_path):
    flood = "print('first'); [print('é' * 500_000) for _ in range(50)]; print('last')"
    tracemalloc.start()
    try:
        done = await run([sys.executable, "-X", "utf8", "-c", flood], tmp_path)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert done.output.startswith("first\né")
    assert done.output.endswith("é\nlast\n")
    assert "50,000,061 bytes" in done.output
    assert "\ufffd" not in done.output
    assert len(done.output) <= 1000
    assert peak < 2_000_000


async def test_a_time_out_sends_term_first_and_keeps_the_output(tmp_path, monkeypatch):
    def monotonic():
        """The time is up once the command is ready, and not before it has been given its limit."""
        return 600 * (next(readings) > 0 and (tmp_path / "ready").exists())

    readings = itertools.count()
    monkeypatch.setattr(_process, "time", SimpleNamespace(monotonic=monotonic))
    script = "trap 'echo bye; exit 0' TERM; echo hello; sh -c ': > ready; exec sleep 600' & wait"
    assert await run(script, tmp_path) == (None, "hello\nbye\n")


async def test_a_child_that_holds_the_pipe_is_ended_with_the_command(tmp_path):
    assert await run(f"{STUBBORN}; echo done", tmp_path) == (0, "done\n")
    assert await ended(await started(tmp_path))


async def test_a_child_that_left_the_group_cannot_hang_the_call(tmp_path):
    child = "['sh', '-c', 'while echo; do sleep 0.05; done']"  # It ends when the pipe closes.
    leave = f"import subprocess; subprocess.Popen({child}, start_new_session=True)"
    with anyio.fail_after(60):
        assert (await run([sys.executable, "-c", leave], tmp_path)).code == 0


async def test_a_cancelled_scope_ends_the_group(tmp_path):
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(run, f"{STUBBORN}; wait", tmp_path)
        pid = await started(tmp_path)
        tasks.cancel_scope.cancel()
    assert await ended(pid)


async def test_cancelling_the_clean_up_too_still_ends_the_group(tmp_path):
    task = asyncio.create_task(run(f"{STUBBORN}; wait", tmp_path))
    pid = await started(tmp_path)
    while task.cancel():
        await anyio.sleep(0)
    assert task.cancelled()
    assert await ended(pid)


@pytest.mark.parametrize(
    "start",
    [
        "Checklist([Command(SCRIPT, shell=True)]).review('', {}, ())",
        "Toolbox([MCP(['sh', '-c', SCRIPT])]).prepare()",
    ],
    ids=["command", "mcp"],
)
async def test_killing_the_supervisor_ends_the_group(tmp_path, start):
    script = f"{STUBBORN}; wait"
    code = f"""
import asyncio
from supervisor.checks import Command
from supervisor.checks._checklist import Checklist
from supervisor.tools import MCP, _mcp_stdio
from supervisor.tools._toolbox import Toolbox
_mcp_stdio._GRACE_SECONDS = 0
SCRIPT = {script!r}
asyncio.run({start})
"""
    with subprocess.Popen([sys.executable, "-c", code], cwd=tmp_path) as supervisor:
        try:
            pid = await started(tmp_path)
            await until(lambda: has_watcher(supervisor.pid))
        finally:
            supervisor.kill()
    assert await ended(pid)
