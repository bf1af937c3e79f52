"""The gateway collects garbage rarely, so what holds a request must be freed without the collector."""

import gc

import pytest

from supervisor._turn.attempt import Attempt
from tests.gateway.kit import ANSWER, fetch, gateway
from tests.servers import serve

pytestmark = pytest.mark.anyio


def attempts():
    return sum(type(each) is Attempt for each in gc.get_objects())


async def test_a_finished_attempt_is_freed_at_once(tmp_path):
    async with serve(ANSWER) as server, gateway(tmp_path / "runs.db", server.provider("openai")) as running:
        gc.collect()
        gc.disable()
        try:
            before = attempts()
            for number in range(6):
                messages = [{"role": "user", "content": f"Where was dog {number}?"}]
                await fetch(running, "/v1/chat/completions", {"model": "m", "messages": messages})
            kept = attempts() - before
        finally:
            gc.enable()
    assert len(server.requests) == 6
    assert kept <= 1  # The last exchange may still be ending.
