"""The gateway's and the API's tests again, on PostgreSQL. The journal's own run on both where they are."""

import inspect
import re

import pytest

from tests.gateway import test_conversations, test_histories, test_sdks
from tests.gateway.test_conversations import memory
from tests.operations import test_controls, test_events, test_reading
from tests.operations.test_controls import worker

__all__ = ["memory", "worker"]
pytestmark = [pytest.mark.anyio, pytest.mark.fleet]
_NEEDS_A_FILE = re.compile(r"journal\.[a-z]|SqliteStore|sqlite3")

for module in (test_conversations, test_histories, test_sdks, test_controls, test_events, test_reading):
    for name, test in vars(module).items():
        if name.startswith("test_") and not _NEEDS_A_FILE.search(inspect.getsource(test)):
            globals()[name] = test
