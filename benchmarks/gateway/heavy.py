"""Sends 10 MB histories without pause: python -m benchmarks.gateway.heavy growing|new URL

A `growing` history gains a turn with each request. In a `new` one, every message differs from all earlier
ones. It prints a line for each answer. The bodies are made from bytes, so that it takes little CPU.
"""

import sys
import time
import urllib.request
from itertools import count

import msgspec

from benchmarks.gateway.clients import ROUTE, Json, reply_of, request_body
from benchmarks.gateway.processes import KEY
from benchmarks.gateway.texts import prose

HISTORY_BYTES = 10_000_000
_LONGEST_SECONDS = 600
_STAMP = "@@@@@@"


def _turn(reply: Json, result: str) -> bytes:
    message = {"role": "tool", "tool_call_id": reply["tool_calls"][0]["id"], "content": result}
    return b",%b,%b" % (msgspec.json.encode(reply), msgspec.json.encode(message))


def _history() -> bytes:
    """About 40,000 messages of 250 bytes, with commas between them, and a stamp in each."""
    history = bytearray(msgspec.json.encode({"role": "user", "content": f"Read the files of {_STAMP}."}))
    numbers = count()
    while len(history) < HISTORY_BYTES:
        number = next(numbers)
        text = prose(f"heavy {number}", 260)
        function = {"name": "read", "arguments": f'{{"path": "{_STAMP}/{number}.txt"}}'}
        call = {"id": f"old_{number}", "type": "function", "function": function}
        reply = {"role": "assistant", "content": text[:60], "tool_calls": [call]}
        history += _turn(reply, f"{_STAMP} {text[60:]}")
    return bytes(history[:-2]) + b' <turn 0>"}'


def main(kind: str, url: str) -> None:
    history, deadline = _history(), time.monotonic() + _LONGEST_SECONDS
    headers = {"content-type": "application/json", "authorization": f"Bearer {KEY}"}
    for number in count(1):
        messages = history.replace(_STAMP.encode(), b"%06d" % number) if kind == "new" else history
        request = urllib.request.Request(url + ROUTE, request_body(msgspec.Raw(b"[%b]" % messages)), headers)
        with urllib.request.urlopen(request, timeout=_LONGEST_SECONDS) as response:
            reply = reply_of(response.read())
        print(number, flush=True)
        if kind == "growing":
            history += _turn(reply, f"{prose(f'result {number}', 200)} <turn {number}>")
        if time.monotonic() > deadline:
            return


if __name__ == "__main__":
    main(*sys.argv[1:])
