import gc
import os
import shutil
import tempfile
from contextlib import nullcontext

import pytest

from tests.fleet import postgres
from tests.forking import forking

_IN_MEMORY = "/dev/shm"
_MOVED_FOLDERS = (
    "CLAUDE_CONFIG_DIR",
    "CODEX_HOME",
    "GEMINI_CLI_HOME",
    "OPENCODE_CONFIG_DIR",
    "QWEN_HOME",
    "QWEN_RUNTIME_DIR",
    "XDG_CONFIG_HOME",
    "XDG_DATA_HOME",
)


def _is_quick(config):
    """Whether the markers choose the tests of `make test`, and not those on real servers or models."""
    return config.option.markexpr.startswith("not ")


def _has_room_in_memory():
    if not os.access(_IN_MEMORY, os.W_OK) or os.statvfs(_IN_MEMORY).f_flag & os.ST_NOEXEC:
        return False
    return shutil.disk_usage(_IN_MEMORY).free > 2 * 2**30


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config):
    """Keep the tests' files in memory, where a journal's commit waits for no disk. --basetemp keeps them."""
    if _is_quick(config) and not config.option.basetemp and _has_room_in_memory():
        folder = tempfile.TemporaryDirectory(prefix="pytest-", dir=_IN_MEMORY, ignore_cleanup_errors=True)
        config.option.basetemp = folder.name
        config.add_cleanup(folder.cleanup)


def pytest_xdist_auto_num_workers():
    return min(os.cpu_count() or 1, 7) + 1  # Many tests wait for a process or a socket.


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Keep the garbage collector away from thousands of tests, and from the SDKs' types."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.fixture(scope="session", autouse=True)
def fresh_home(tmp_path_factory):
    """No test sees the coding CLIs, or the hooks' journal, of whoever runs it. Downloaded models are kept."""
    with pytest.MonkeyPatch.context() as patch:
        cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
        patch.setenv("HF_HOME", os.environ.get("HF_HOME") or f"{cache}/huggingface")
        patch.setenv("HOME", str(tmp_path_factory.mktemp("home")))
        for name in _MOVED_FOLDERS:
            patch.delenv(name, raising=False)
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.fixture(scope="session", autouse=True)
def quick_starts(pytestconfig):
    with pytest.MonkeyPatch.context() as patch, forking() if _is_quick(pytestconfig) else nullcontext():
        patch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")  # For the agents whose check is to run pytest.
        yield


@pytest.fixture
def cold_starts(monkeypatch):
    """Every process starts from nothing, for a test in which start-up itself matters."""
    monkeypatch.setenv("COLD_STARTS", "1")


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="session")
def postgres_server():
    with postgres.running(fsync="off") as server:
        yield server


@pytest.fixture
def database(postgres_server):
    """The URL of a new, empty one."""
    return postgres.new_database(postgres_server.url)
