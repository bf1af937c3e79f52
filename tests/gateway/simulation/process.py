"""`supervisor serve` in a process of its own, which can be stopped, killed and started again."""

import asyncio
import json
import re
import subprocess
import sys
from contextlib import asynccontextmanager

from tests.servers import APIS

PROVIDERS = (*APIS, "escalating")
"""One for each API, named after it, and one with a fallback in another API."""


class GatewayProcess:
    def __init__(self, folder):
        self._folder, self._process, self._errors = folder, None, None
        self.url = ""
        self.killed = False

    async def start(self):
        self._process = await self._command("serve", "gateway.toml", "--port", "0", stdout=subprocess.DEVNULL)
        greeting = (await self._process.stderr.readline()).decode()
        self._errors = asyncio.create_task(self._process.stderr.read())
        address = re.search(r"listening on (\S+)", greeting)
        assert address, greeting
        self.url, self.killed = address[1], False

    def kill(self):
        if not self.killed and self._process.returncode is None:
            self.killed = True
            self._process.kill()

    async def stop(self):
        """End it with SIGTERM, unless it was killed. It must have logged nothing."""
        if not self.killed:
            self._process.terminate()
        assert await self.ended() == ("", -9 if self.killed else 0)

    async def ended(self):
        return (await self._errors).decode(), await self._process.wait()

    async def prune(self):
        """Delete every run that can be, and return their ids."""
        process = await self._command("prune", "--older-than", "0s", "--json", stdout=subprocess.PIPE)
        out, errors = await process.communicate()
        assert process.returncode == 0, errors
        return json.loads(out)["pruned"]

    async def _command(self, *arguments, stdout):
        return await asyncio.create_subprocess_exec(
            sys.executable,
            "-m",
            "supervisor",
            *arguments,
            cwd=self._folder,
            stdout=stdout,
            stderr=subprocess.PIPE,
        )


@asynccontextmanager
async def gateway_process(folder, upstream):
    def table(name, kind):
        return f'[providers.{name}]\nkind = "{kind}"\nmodel = "{name}"\nbase_url = "{upstream}/v1"\n'

    tables = [
        *(table(api, api) for api in APIS),
        table("escalating", "openai"),
        'fallbacks = ["anthropic"]\n',
    ]
    (folder / "gateway.toml").write_text("".join(tables))
    gateway = GatewayProcess(folder)
    try:
        await gateway.start()
        yield gateway
    finally:
        gateway.kill()
        await gateway.ended()
