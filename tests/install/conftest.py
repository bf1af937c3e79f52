import shutil

import pytest

from tests.install.kit import ROOT, sh


@pytest.fixture(scope="session")
def repository(tmp_path_factory):
    """A new repository of the working tree, so that uncommitted changes are tested too."""
    copy = tmp_path_factory.mktemp("repository")
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, copy)
    shutil.copytree(ROOT / "supervisor", copy / "supervisor")
    settings = ("-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false")
    for command in (("init",), ("add", "."), ("commit", "-m", "Copy the working tree")):
        sh("git", *settings, *command, cwd=copy)
    return copy
