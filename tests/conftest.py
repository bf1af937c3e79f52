import pytest

from tests.fleet import postgres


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
