"""Starts each server on loopback, and reads what it has used. Linux only."""

import http.client
import json
import os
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
_START_SECONDS = 90
_ENVIRONMENT = {
    "PATH": os.defpath,
    "PYTHONPATH": str(Path(__file__).parents[2]),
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


def upstream(folder: Path, stories: int) -> Started:
    return _running([sys.executable, "-m", "benchmarks.gateway.upstream", "PORT", str(stories)], folder)


def bare(folder: Path, base: str, kind: str) -> Started:
    return _running([sys.executable, "-m", "benchmarks.gateway.bare", kind, "PORT", base], folder)


def gateway(folder: Path, base: str) -> Started:
    options = ["--upstream", f"{base}/v1", "--port", "PORT", "--journal", "runs.db"]
    return _running([sys.executable, "-m", "supervisor", "serve", *options], folder)


def litellm(folder: Path, base: str, program: Path) -> Started:
    route = {"model": "openai/bench", "api_base": f"{base}/v1", "api_key": "none"}
    config = {"model_list": [{"model_name": "bench", "litellm_params": route}]}
    (folder / "litellm.yaml").write_text(json.dumps(config | {"litellm_settings": {"telemetry": False}}))
    options = ["--config", "litellm.yaml", "--host", "127.0.0.1", "--port", "PORT", "--telemetry", "False"]
    return _running([str(program.absolute()), *options], folder, "/health/liveliness")


@contextmanager
def _running(command: Sequence[str], folder: Path, health: str = "/healthz") -> Iterator[Server]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command, log = [str(port) if word == "PORT" else word for word in command], folder / f"{port}.log"
    began = time.perf_counter()
    with log.open("wb") as output:
        process = subprocess.Popen(command, cwd=folder, env=_ENVIRONMENT, stdout=output, stderr=output)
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
