import pytest

from tests.fleet import temporal


@pytest.fixture(scope="session")
def temporal_address():
    with temporal.running() as address:
        yield address


@pytest.fixture
def journal(database):
    return database
