import http.client
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
GGUF = ROOT / ".cache" / "SmolLM2-135M.gguf"


def is_ready(port, path):
    try:
        with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=5)) as connection:
            connection.request("GET", path)
            with connection.getresponse() as response:
                return response.status == 200
    except OSError:
        return False


@pytest.fixture(scope="session")
def llama_server(tmp_path_factory):
    """The address, without /v1, of a llama-server with SmolLM2-135M-Instruct and a 2,048-token context."""
    with serving(tmp_path_factory) as url:
        yield url


@pytest.fixture(scope="session")
def uncached_llama_server(tmp_path_factory):
    """A cached prompt is rounded differently, so a greedy loop would depend on earlier tests."""
    with serving(tmp_path_factory, "--no-cache-prompt") as url:
        yield url


@pytest.fixture(scope="session")
def ollama_server(tmp_path_factory):
    """An Ollama of our own. It has SmolLM2-135M-Instruct as `smollm`, and under the ready config's names."""
    folder, port = tmp_path_factory.mktemp("ollama"), free_port()
    server = OllamaServer(program("ollama", "OLLAMA"), folder, f"http://127.0.0.1:{port}")
    with running([server.binary, "serve"], port, "/api/version", folder, server.environment(server.url)):
        modelfile = folder / "Modelfile"
        modelfile.write_text(f"FROM {gguf()}\n{Path(__file__).with_name('Modelfile').read_text()}")
        server.run("create", "smollm", "-f", modelfile).check_returncode()
        for name in ("qwen3.5:2b", "qwen3.5:9b"):
            server.run("cp", "smollm", name).check_returncode()
        yield server


@dataclass
class OllamaServer:
    binary: str
    home: Path
    url: str

    def environment(self, url):
        own = {"HOME": str(self.home), "OLLAMA_MODELS": str(self.home / "models")}
        return own | {"OLLAMA_HOST": url, "OLLAMA_NO_CLOUD": "1", "OLLAMA_NOHISTORY": "1"}

    def run(self, *arguments, url=None):
        """Run the `ollama` command, against this server or against `url`."""
        return subprocess.run(
            [self.binary, *arguments],
            env=self.environment(url or self.url),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=300,
        )


@contextmanager
def serving(tmp_path_factory, *more_flags):
    binary, port = program("llama-server", "LLAMA_SERVER"), free_port()
    # One thread: several spin against each other on a busy machine.
    flags = f"--host 127.0.0.1 --port {port} --jinja --ctx-size 2048 --parallel 1 --threads 1".split()
    with running(
        [binary, "-m", gguf(), *flags, *more_flags], port, "/health", tmp_path_factory.mktemp("llama")
    ):
        yield f"http://127.0.0.1:{port}"


@contextmanager
def running(command, port, health, folder, environment=None):
    """The server has a process group of its own, so that any runner that it starts ends with it."""
    log = folder / "server.log"
    with (
        log.open("wb") as out,
        subprocess.Popen(command, stdout=out, stderr=out, env=environment, start_new_session=True) as server,
    ):
        try:
            deadline = time.monotonic() + 120
            while not is_ready(port, health):
                if server.poll() is not None or time.monotonic() > deadline:
                    pytest.fail(f"{command[0]} did not start:\n{log.read_text(errors='replace')[-2000:]}")
                time.sleep(0.1)
            yield
        finally:
            with suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGKILL)


def program(name, variable):
    if not (binary := shutil.which(os.environ.get(variable) or name)):
        pytest.fail(f"{name} was not found; put it on PATH, or name it in {variable}", pytrace=False)
    return binary


def gguf():
    if not GGUF.exists():
        subprocess.run([sys.executable, ROOT / "scripts" / "make_gguf.py", GGUF], check=True)
    return GGUF


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
