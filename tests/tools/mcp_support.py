import asyncio
import json
import os
import signal
import subprocess
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import anyio

from supervisor.messages import ToolCall
from supervisor.tools._toolbox import Toolbox


def command(folder, *flags):
    return [sys.executable, str(Path(__file__).with_name("mcp_server.py")), str(folder), *flags]


def lines(file):
    return file.read_text().split() if file.exists() else []


def alive(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout
    return state.strip()[:1] not in ("", "Z")


def kill_latest(folder):
    os.kill(int(lines(folder / "starts")[-1]), signal.SIGKILL)


async def until(condition):
    with anyio.fail_after(60):
        while not condition():
            await anyio.sleep(0.01)


async def run(box, name, /, **arguments):
    with anyio.fail_after(60):
        return await box.run(ToolCall("1", name, json.dumps(arguments)))


async def in_flight(box, folder, name):
    """The task of a call that the server has begun."""
    before = len(lines(folder / "calls"))
    task = asyncio.create_task(run(box, name))
    await until(lambda: len(lines(folder / "calls")) > before)
    return task


@asynccontextmanager
async def prepared(*tools):
    box = Toolbox(tools)
    try:
        with anyio.fail_after(60):
            await box.prepare()
        yield box
    finally:
        await box.aclose()


class HTTPServer:
    def __init__(self, folder, *flags):
        self.folder, self.flags, self.port = folder, flags, 0

    def __enter__(self):
        self.start()
        self.url = f"http://127.0.0.1:{self.port}/mcp"
        return self

    def __exit__(self, *error):
        self.kill()

    def start(self):
        argv = command(self.folder, "--port", str(self.port), *self.flags)
        self.process = subprocess.Popen(argv, stdout=subprocess.PIPE)
        with self.process.stdout as output:
            self.port = int(output.readline())

    def kill(self):
        self.process.kill()
        self.process.wait()
