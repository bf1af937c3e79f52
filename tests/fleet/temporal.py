"""A real Temporal server on loopback, from $TEMPORAL or PATH."""

import os
import shutil
import subprocess
import time
from contextlib import contextmanager

from tests.fleet.postgres import free_port


@contextmanager
def running(port=None, file=None):
    """Yields its address. With a `file`, it keeps its state there."""
    program = os.environ.get("TEMPORAL") or shutil.which("temporal")
    assert program, "the temporal command was not found; `make test-all` installs it"
    address = f"127.0.0.1:{(port := port or free_port())}"
    start = [program, "server", "start-dev", "--headless", "--ip", "127.0.0.1", "--port", str(port)]
    start += ["--db-filename", str(file)] if file else []
    ready = [program, "operator", "namespace", "describe", "--namespace", "default", "--address", address]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(start, **quiet) as server:
        try:
            deadline = time.monotonic() + 60
            while subprocess.run(ready, check=False, **quiet).returncode:
                assert server.poll() is None
                assert time.monotonic() < deadline
                time.sleep(0.2)
            yield address
        finally:
            server.kill()
