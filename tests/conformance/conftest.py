import copy
import time

import pytest

from supervisor._turn import clock
from tests.conformance.client import Client


@pytest.fixture
def play(tmp_path, monkeypatch):
    """Play a conversation through each front end, and return the clients. Only they move the time."""

    async def play(world, conversation, front_ends, *, agree=True):
        clients = []
        for kind in front_ends:
            own = copy.copy(world)
            monkeypatch.setattr(time, "time", lambda own=own: own.now)
            monkeypatch.setattr(clock, "loop_time", lambda own=own: own.now)
            client = Client(front_end := kind(own, tmp_path))
            await front_end.start()
            try:
                await conversation(client)
            finally:
                await front_end.stop()
            clients.append(client)
        first, *others = clients
        for other in others if agree else ():
            assert other.front_end.verdicts == first.front_end.verdicts, other.front_end.name
            assert other.got == first.got, other.front_end.name
        return clients

    return play
