import io
import subprocess
import zipfile
from pathlib import Path

import pytest

FORMAT_1_COMMIT = "17a68c3056d611d52068ffd0ed4076e7168890a5"


@pytest.fixture(scope="session")
def released(tmp_path_factory):
    """A folder with the source of the release that wrote format 1."""
    git = ["git", "-C", Path(__file__).parents[2]]
    if subprocess.run([*git, "cat-file", "-e", FORMAT_1_COMMIT], capture_output=True).returncode:
        pytest.skip(f"this checkout's history lacks the released commit {FORMAT_1_COMMIT}; fetch all of it")
    folder = tmp_path_factory.mktemp("released")
    archive = subprocess.check_output([*git, "archive", "--format=zip", FORMAT_1_COMMIT, "supervisor"])
    with zipfile.ZipFile(io.BytesIO(archive)) as files:
        files.extractall(folder)
    return folder
