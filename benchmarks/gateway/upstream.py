"""A Chat Completions server. The last `<kind number>` in a request says what to answer.

A `story` is paced. A `turn` is a sentence and a tool call, sent at once.
"""

import asyncio
import json
import re
import sys
from contextlib import suppress
from typing import Any

from benchmarks.gateway.texts import CHUNK_CHARS, CHUNK_SECONDS, prose, story

_HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
_CHUNK = {"id": "chatcmpl-0", "object": "chat.completion.chunk", "created": 1, "model": "bench"}


def _event(data: str) -> bytes:
    return b"%x\r\ndata: %b\n\n\r\n" % (len(data) + 8, data.encode())


def _delta(finish: str | None = None, **delta: Any) -> bytes:
    return _event(json.dumps({**_CHUNK, "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}))


def _pieces(text: str) -> list[bytes]:
    return [_delta(content=text[at : at + CHUNK_CHARS]) for at in range(0, len(text), CHUNK_CHARS)]


def _end(finish: str) -> bytes:
    usage = {"prompt_tokens": 100, "completion_tokens": 50, "total_tokens": 150}
    counted = _event(json.dumps({**_CHUNK, "choices": [], "usage": usage}))
    return _delta(finish) + counted + _event("[DONE]") + b"0\r\n\r\n"


def _turn(number: int) -> bytes:
    path = prose(f"path {number}", 30).lower().replace(" ", "/") + "txt"
    function = {"name": "read", "arguments": json.dumps({"path": path})}
    call = {"index": 0, "id": f"call_{number}", "type": "function", "function": function}
    return b"".join([*_pieces(prose(f"turn {number}", 100)), _delta(tool_calls=[call]), _end("tool_calls")])


async def serve(port: int, count: int) -> None:
    stories = [_pieces(story(number)) for number in range(count)]
    opening, loop = _HEAD + _delta(role="assistant", content=""), asyncio.get_running_loop()

    async def answer(body: bytes, writer: asyncio.StreamWriter) -> None:
        if not body:
            writer.write(b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n")
            return
        kind, number = body[body.rindex(b"<") + 1 : body.rindex(b">")].split()
        if kind == b"turn":
            writer.write(opening + _turn(int(number)))
            return
        writer.write(opening)
        start = loop.time()
        for sent, piece in enumerate(stories[int(number)], 1):
            writer.write(piece)
            await asyncio.sleep(start + sent * CHUNK_SECONDS - loop.time())
        writer.write(_end("stop"))

    async def converse(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(ConnectionError, asyncio.IncompleteReadError):
            while True:
                length = re.search(rb"(?i)content-length: *(\d+)", await reader.readuntil(b"\r\n\r\n"))
                await answer(await reader.readexactly(int(length[1]) if length else 0), writer)
        writer.close()

    await (await asyncio.start_server(converse, "127.0.0.1", port, backlog=1024)).serve_forever()


if __name__ == "__main__":
    asyncio.run(serve(int(sys.argv[1]), int(sys.argv[2])))
