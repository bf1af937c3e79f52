"""A client that keeps its own history, and reads a new file in each turn."""

import io

import aiohttp

from benchmarks.gateway.clients import ROUTE, Json, opening, reply_of, request_body
from benchmarks.gateway.texts import NOTES_HEADER, prose

RESULT_CHARS = 500
_REPEATS = 10


class Agent:
    def __init__(self, *, named: bool = False, first_turn: int = 1, system_chars: int = 1000) -> None:
        self.messages = opening(f"turn {first_turn}", system_chars)
        self.request_bytes = 0
        self.runs: set[str] = set()
        self.has_note = False
        """Whether the upstream found a note of the supervisor's in the last history."""
        self._turn = first_turn
        self._headers = {"x-supervisor-run": "bench"} if named else {}

    def body(self) -> bytes:
        return request_body(self.messages)

    async def send(self, session: aiohttp.ClientSession, body: bytes) -> bytes:
        async with session.post(ROUTE, data=io.BytesIO(body), headers=self._headers) as response:
            stream = await response.read()
        self.request_bytes = len(body)
        self.runs.add(response.headers["x-supervisor-run"])
        self.has_note = response.headers[NOTES_HEADER] != "0"
        return stream

    def take(self, stream: bytes, *, advance: bool = True) -> None:
        """Add a reply and its call's result to the history. The result says what the next call is."""
        self._turn += advance
        reply = reply_of(stream)
        text = f"{prose(f'result {self._turn}', RESULT_CHARS)} <turn {self._turn}>"
        result: Json = {"role": "tool", "tool_call_id": reply["tool_calls"][0]["id"], "content": text}
        self.messages += [reply, result]

    async def go_on(self, session: aiohttp.ClientSession, turns: int = 1) -> None:
        for _ in range(turns):
            self.take(await self.send(session, self.body()))

    async def earn_note(self, session: aiohttp.ClientSession) -> None:
        """Repeat one call until it is blocked. Later histories then differ from those sent upstream."""
        for _ in range(_REPEATS):
            stream = await self.send(session, self.body())
            self.take(stream, advance=self.has_note)
            if self.has_note:
                return
        raise AssertionError("the repeated call was never blocked")
