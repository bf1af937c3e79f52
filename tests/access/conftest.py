import pytest

from tests.access.kit import VARIABLES


@pytest.fixture
def journal(tmp_path):
    return tmp_path / "runs.db"


@pytest.fixture(autouse=True)
def _tokens(monkeypatch):
    for name, token in VARIABLES.items():
        monkeypatch.setenv(name, token)
