"""The upstream that plays a recording, and the gateway in front of it."""

import asyncio
import json
import re
import sys
import tempfile
from contextlib import asynccontextmanager, suppress
from typing import NamedTuple

from aiohttp import web


class Asked(NamedTuple):
    path: str
    body: dict


class Upstream:
    """Answers every request with one recording. An unstreamed one is a stream of one event, if need be."""

    url = ""

    def play(self, record):
        self._record, self.asked = record, []

    async def _handle(self, request):
        self.asked.append(asked := Asked(request.raw_path, json.loads(await request.content.read())))
        record = self._record
        body, headers = record["body"], record["headers"]
        if (
            record["status"] == 200
            and is_streamed(*asked)
            and not is_streamed(record["path"], record["request"])
        ):
            line = json.dumps(json.loads(body))
            if record["api"] == "gemini":
                body, headers = f"data: {line}\r\n\r\n", {"content-type": "text/event-stream"}
            else:
                body, headers = f"{line}\n", {"content-type": "application/x-ndjson"}
        return web.Response(status=record["status"], body=body.encode(), headers=headers)

    @asynccontextmanager
    async def serving(self):
        runner = web.ServerRunner(web.Server(self._handle, access_log=None))
        await runner.setup()
        try:
            await web.TCPSite(runner, "127.0.0.1", 0).start()
            self.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
            yield self
        finally:
            await runner.cleanup()


def is_streamed(path, request):
    return request.get("stream", True) if path.startswith("/api/") else ":streamGenerateContent" in path


@asynccontextmanager
async def gateway(upstream_url, events):
    """Run `supervisor serve`, and yield its URL. Once it has stopped, `events` has all of its events."""

    async def collect():
        events.extend([json.loads(line) async for line in process.stdout])

    with tempfile.TemporaryDirectory() as folder:
        process = await asyncio.create_subprocess_exec(
            *(
                sys.executable,
                "-m",
                "supervisor",
                "serve",
                "--upstream",
                upstream_url,
                "--port",
                "0",
                "--json",
            ),
            *("--journal", f"{folder}/runs.db"),
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.PIPE,
            limit=2**26,
        )
        readers = [asyncio.create_task(collect())]
        try:
            said = (await process.stderr.readline()).decode()
            if not (address := re.search(r"listening on (http://[\d.:]+)", said)):
                raise RuntimeError(
                    f"the gateway did not start: {said}{(await process.stderr.read()).decode()}"
                )
            readers.append(asyncio.create_task(process.stderr.read()))
            yield address[1]
        finally:
            with suppress(ProcessLookupError):
                process.terminate()
            await asyncio.gather(*readers, process.wait())
