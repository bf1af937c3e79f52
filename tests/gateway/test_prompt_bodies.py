"""Whatever is in a field of a request to Ollama's routes or /v1/completions, it is answered or refused."""

import pytest

from tests.gateway.kit import ANSWER, SCHEMA, fetch, gateway
from tests.servers import Reply, serve
from tests.wire.mutations import ABSENT, mutated, paths

pytestmark = pytest.mark.anyio

VALUES = (ABSENT, None, True, 7, "x", [7], {"a": [7]})
OLLAMA = {"model": "p0", "stream": False, "think": True, "keep_alive": 0, "format": {"type": "object"}}
OLLAMA |= {"options": {"seed": 1, "stop": ["END"], "num_predict": 9}}
CALL = {"id": "c", "function": {"name": "read", "arguments": {"path": "a"}}}
BODIES = {
    "/api/chat": OLLAMA
    | {
        "messages": [
            {"role": "user", "content": "Look.", "images": ["AAAA"]},
            {"role": "assistant", "content": "", "thinking": "Hm.", "tool_calls": [CALL]},
            {"role": "tool", "content": "A dog.", "tool_name": "read", "tool_call_id": "c"},
        ],
        "tools": [{"function": {"name": "read", "parameters": SCHEMA}}],
    },
    "/api/generate": OLLAMA | {"prompt": "Hi", "system": "Be brief.", "images": ["AAAA"], "suffix": ""},
    "/v1/completions": {"model": "p0", "prompt": ["Hi"], "n": 1, "stop": ["END"], "stream_options": {}},
}


@pytest.mark.parametrize("kind", ["ollama", "anthropic"])
@pytest.mark.parametrize("route", BODIES)
async def test_no_field_makes_the_gateway_fail(journal, route, kind):
    def every_other_reply_is_empty(request):
        """So that the history is rewritten with a note, too."""
        return Reply(ANSWER * (len(server.requests) % 2))

    async with (
        serve(every_other_reply_is_empty) as server,
        gateway(journal, server.provider(kind)) as running,
    ):
        server.checking = False
        cases = [(path, value) for path in paths(BODIES[route]) for value in VALUES]
        statuses = [(await fetch(running, route, mutated(BODIES[route], *case))).status for case in cases]
    assert [case for case, status in zip(cases, statuses, strict=True) if status not in (200, 400)] == []
    assert {200, 400} == set(statuses)
