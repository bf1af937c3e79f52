from contextlib import ExitStack

import pytest

from tests.cli.conftest import command, project, run, spawn, start
from tests.telemetry.kit import receiving

__all__ = ["command", "project", "run", "spawn", "start"]


@pytest.fixture
def receiver():
    with ExitStack() as stack:
        yield lambda *answers: stack.enter_context(receiving(*answers))
