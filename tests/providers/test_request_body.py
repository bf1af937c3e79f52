import json

import msgspec
import pytest

from supervisor._wire.text import dumps
from supervisor.messages import Message
from supervisor.providers._request_body import write_body
from tests.providers.asking import ask
from tests.servers import APIS, serve

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize("count", [0, 1, 4096, 4097, 8192, 9000])
async def test_a_history_of_any_length_is_written_whole(count):
    items = [{"content": f"{number} \ud800" if number == 1 else number} for number in range(count)]
    mixed = [item if number % 2 else msgspec.Raw(dumps(item)) for number, item in enumerate(items)]
    written = await write_body({"user": "\udc00", "messages": mixed, "stream": True}, "messages")
    assert written == dumps({"user": "\udc00", "messages": items, "stream": True})
    assert len(json.loads(written)["messages"]) == count


@pytest.mark.parametrize("api", APIS)
async def test_a_very_long_history_reaches_the_server(api):
    history = [Message(("user", "assistant")[number % 2], f"Line {number}.") for number in range(5001)]
    async with serve("Done") as server:
        assert (await ask(server.provider(api), *history)).message.text == "Done"
    body = server.requests[0].body
    assert len(body.get("messages") or body["input"]) == len(history)
