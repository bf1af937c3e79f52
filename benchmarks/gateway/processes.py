"""Starts each server on loopback, and reads what it has used. Linux only."""

import http.client
import json
import os
import resource
import secrets
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

KEY = f"sk-{secrets.token_hex(32)}"
"""Every client sends it. LiteLLM does not start without one."""
ROOT = Path(__file__).parents[2]
_START_SECONDS = 90
_ENVIRONMENT = {
    "PATH": os.defpath,
    "PYTHONPATH": str(ROOT),
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_LOCAL_BLOG_POSTS": "True",
    "LITELLM_LOCAL_AUTOROUTER_PRESETS": "True",
    "LITELLM_LOCAL_POLICY_TEMPLATES": "True",
    "LITELLM_MASTER_KEY": KEY,
    "LITELLM_TELEMETRY": "False",
    "LITELLM_MODE": "PRODUCTION",
    "LITELLM_LOG": "ERROR",
}
"""All that a server gets, so that no real key or proxy setting reaches it."""


@dataclass(frozen=True)
class Server:
    pid: int
    url: str
    start_seconds: float

    def cpu_seconds(self) -> float:
        """Of all its threads. The id is what `clock_getcpuclockid` gives, which Python lacks."""
        return time.clock_gettime(~self.pid << 3 | 2)

    def megabytes(self) -> float:
        pages = int(Path(f"/proc/{self.pid}/statm").read_text().split()[1])
        return pages * os.sysconf("SC_PAGE_SIZE") / 1e6


Started = AbstractContextManager[Server]


@dataclass(frozen=True)
class Bench:
    """What each part of the benchmark is given. The gateway runs from the tree at `source`."""

    folder: Path
    upstream: Server
    source: Path
    litellm: Path | None

    def gateway(self, journal: str = "runs") -> Started:
        options = ["--upstream", f"{self.upstream.url}/v1", "--port", "PORT", "--journal", f"{journal}.db"]
        return _running(
            [sys.executable, "-m", "supervisor", "serve", *options], self.folder, source=self.source
        )

    def stored_bytes(self, journal: str = "runs") -> int:
        """Of the journal, and of any file that SQLite keeps beside it."""
        return sum(file.stat().st_size for file in self.folder.glob(f"{journal}.db*"))


def allow_open_files() -> None:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def upstream(folder: Path) -> Started:
    return _running([sys.executable, "-m", "benchmarks.gateway.upstream", "PORT"], folder)


def bare(folder: Path, base: str, kind: str) -> Started:
    return _running([sys.executable, "-m", "benchmarks.gateway.bare", kind, "PORT", base], folder)


def litellm(folder: Path, base: str, program: Path) -> Started:
    route = {"model": "openai/bench", "api_base": f"{base}/v1", "api_key": "none"}
    config = {"model_list": [{"model_name": "bench", "litellm_params": route}]}
    (folder / "litellm.yaml").write_text(json.dumps(config | {"litellm_settings": {"telemetry": False}}))
    options = ["--config", "litellm.yaml", "--host", "127.0.0.1", "--port", "PORT", "--telemetry", "False"]
    return _running([str(program.absolute()), *options], folder, "/health/liveliness")


@contextmanager
def heavy_client(server: Server, kind: str) -> Iterator[list[bytes]]:
    """Enter once it has had its first answer. On leaving, the list gets an item for each later one."""
    command = [sys.executable, "-m", "benchmarks.gateway.heavy", kind, server.url]
    answered: list[bytes] = []
    with subprocess.Popen(command, env=_ENVIRONMENT, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout
            assert process.stdout.readline(), "the heavy client had no answer"
            yield answered
            assert process.poll() is None, "the heavy client stopped early"
        finally:
            process.kill()
        answered += process.stdout


@contextmanager
def _running(
    command: Sequence[str], folder: Path, health: str = "/healthz", source: Path = ROOT
) -> Iterator[Server]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command, log = [str(port) if word == "PORT" else word for word in command], folder / f"{port}.log"
    environment, began = _ENVIRONMENT | {"PYTHONPATH": str(source)}, time.perf_counter()
    with log.open("wb") as output:
        process = subprocess.Popen(command, cwd=folder, env=environment, stdout=output, stderr=output)
    try:
        while not _is_healthy(port, health):
            if process.poll() is not None or time.perf_counter() - began > _START_SECONDS:
                raise SystemExit(f"{' '.join(command)} did not start:\n{log.read_text()[-2000:]}")
            time.sleep(0.01)
        yield Server(process.pid, f"http://127.0.0.1:{port}", time.perf_counter() - began)
    finally:
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(10)
        process.kill()
        process.wait()


def _is_healthy(port: int, path: str) -> bool:
    with suppress(OSError), closing(http.client.HTTPConnection("127.0.0.1", port, timeout=5)) as connection:
        connection.request("GET", path)
        return connection.getresponse().status == 200
    return False
