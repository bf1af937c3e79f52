"""pip, pipx and uv each give a command that works."""

import shutil
import sys
from pathlib import Path

import pytest

from tests.install.kit import ROOT, sh, smoke_test

pytestmark = pytest.mark.install


def test_pip_installs_a_wheel(repository, tmp_path):
    sh(sys.executable, "-m", "build", "--outdir", tmp_path / "dist", repository, cwd=tmp_path)
    (wheel,) = (tmp_path / "dist").glob("*.whl")
    python = tmp_path / "env/bin/python"
    sh(sys.executable, "-m", "venv", "env", cwd=tmp_path)
    shutil.copy(ROOT / "constraints.txt", tmp_path)
    sh(python, "-m", "pip", "install", "-c", "constraints.txt", wheel, cwd=tmp_path)
    package = Path(sh(python, "-c", "import supervisor; print(supervisor.__file__)", cwd=tmp_path))
    assert package.is_relative_to(tmp_path / "env")
    assert package.with_name("py.typed").exists()
    smoke_test(python.with_name("supervisor"), tmp_path)


def test_pipx_installs_a_git_url(repository, tmp_path):
    folders = {name: tmp_path / name for name in ("PIPX_HOME", "PIPX_BIN_DIR", "PIPX_MAN_DIR")}
    command = ["pipx", "install", "--backend", "pip", f"git+{repository.as_uri()}"]
    sh(sys.executable, "-m", *command, cwd=tmp_path, **folders)
    smoke_test(folders["PIPX_BIN_DIR"] / "supervisor", tmp_path)


def test_uv_installs_a_git_url(repository, tmp_path):
    folders = {name: tmp_path / name for name in ("UV_TOOL_DIR", "UV_TOOL_BIN_DIR")}
    command = ["uv", "tool", "install", "--python", sys.executable, f"git+{repository.as_uri()}"]
    sh(sys.executable, "-m", *command, cwd=tmp_path, **folders)
    smoke_test(folders["UV_TOOL_BIN_DIR"] / "supervisor", tmp_path)
