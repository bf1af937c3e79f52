"""A Chat Completions server. The last `<kind number>` in a request says what to answer.

A `story` is paced. A `turn` is a sentence and a tool call, and an `answer` is a sentence; both are sent
at once. A `held` answer stops half way, until a request says `release`.
"""

import asyncio
import json
import re
import sys
from contextlib import suppress
from itertools import count
from typing import Any

from benchmarks.gateway.processes import allow_open_files
from benchmarks.gateway.texts import CHUNK_CHARS, CHUNK_SECONDS, NOTES_HEADER, STORIES, answer, prose, story

_HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n"
_EMPTY = b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n"
_NOTE = b"(Note "
_TAG = re.compile(rb"(?s).*<(story|turn|answer|held|release) (\d+)>")
_call_ids = count()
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
    call = {"index": 0, "id": f"call_{next(_call_ids)}", "type": "function", "function": function}
    return b"".join([*_pieces(prose(f"turn {number}", 100)), _delta(tool_calls=[call]), _end("tool_calls")])


async def serve(port: int) -> None:
    stories = [_pieces(story(number)) for number in range(STORIES)]
    loop, released = asyncio.get_running_loop(), asyncio.Event()

    async def respond(body: bytes, writer: asyncio.StreamWriter) -> None:
        tag = _TAG.match(body)
        if tag is None or tag[1] == b"release":
            if tag:
                released.set()
            writer.write(_EMPTY)
            return
        kind, number = tag[1], int(tag[2])
        notes = f"{NOTES_HEADER}: {body.count(_NOTE)}\r\n\r\n".encode()
        opening = _HEAD + notes + _delta(role="assistant", content="")
        if kind == b"turn":
            # A model that has just been given a note makes some other call.
            writer.write(opening + _turn(-number if _NOTE in body[tag.end() :] else number))
        elif kind == b"answer":
            writer.write(b"".join([opening, *_pieces(answer(number)), _end("stop")]))
        elif kind == b"held":
            pieces = _pieces(answer(number))
            half = len(pieces) // 2
            writer.write(b"".join([opening, *pieces[:half]]))
            await released.wait()
            writer.write(b"".join([*pieces[half:], _end("stop")]))
        else:
            writer.write(opening)
            start = loop.time()
            for sent, piece in enumerate(stories[number], 1):
                writer.write(piece)
                await asyncio.sleep(start + sent * CHUNK_SECONDS - loop.time())
            writer.write(_end("stop"))

    async def converse(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(ConnectionError, asyncio.IncompleteReadError):
            while True:
                length = re.search(rb"(?i)content-length: *(\d+)", await reader.readuntil(b"\r\n\r\n"))
                await respond(await reader.readexactly(int(length[1]) if length else 0), writer)
        writer.close()

    await (await asyncio.start_server(converse, "127.0.0.1", port, backlog=1024)).serve_forever()


if __name__ == "__main__":
    allow_open_files()
    asyncio.run(serve(int(sys.argv[1])))
