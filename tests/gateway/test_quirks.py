"""What real clients and servers do that the vendors' documentation does not lead one to expect."""

import json
from dataclasses import dataclass

import pytest

from tests.gateway.kit import ANSWER, LOOP, STYLES, User, gateway
from tests.servers import Call, Reply, serve
from tests.servers.replies import named_event

pytestmark = pytest.mark.anyio


@dataclass(frozen=True)
class Unnumbered(Reply):
    """Responses events as llama.cpp writes them: with no numbers or indexes, and every item closed last."""

    def events(self, api, serial=0):
        closing = []
        for event in super().events(api, serial):
            payload = json.loads(event.partition(b"data: ")[2])
            for key in ("sequence_number", "output_index", "content_index", "summary_index"):
                payload.pop(key, None)
            kind = payload.pop("type")
            if kind == "response.created":
                del payload["response"]["output"]
            if kind.endswith(".done"):
                closing.append(named_event(kind, **payload))
            else:
                yield from closing if kind == "response.completed" else ()
                yield named_event(kind, **payload)


@pytest.mark.parametrize("style", STYLES[::2])
@pytest.mark.parametrize("looping", [False, True])
async def test_responses_events_without_indexes_suit_the_sdks_helper(journal, style, looping):
    calls = [Call("read", {"path": name}) for name in ("dog.txt", "cat.txt")]
    script = [Unnumbered("Once. ", "A story.", loop=LOOP)] * looping + [Unnumbered(ANSWER, "Look.", calls)]
    async with serve(*script) as server, gateway(journal, server.provider("responses")) as running:
        said = await User("responses", style).say("Where is the dog?").ask(running)
    assert said.text.endswith(ANSWER)
    assert said.text.startswith("Once. ") == (looping and style != "whole")
    assert [made[2] for made in said.calls] == [call.arguments for call in calls]
