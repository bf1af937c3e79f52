from contextlib import closing

import pytest

from supervisor._journal.location import open_store


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.fleet)])
def path(request, tmp_path):
    return tmp_path / "runs.db" if request.param == "sqlite" else request.getfixturevalue("database")


@pytest.fixture
def store(path):
    with closing(open_store(path)) as store:
        yield store
