"""Reading a request without parsing or hashing again the part of its history that is known.

A history is split into its items without being parsed. Those are taken in blocks, and what was read from a
block is kept under a digest of its bytes and of the history before it. So a request costs one pass over its
bytes, and the parsing of its last few items.
"""

import hashlib
from bisect import bisect_left
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from supervisor._gateway.client_history import Block, ClientHistory, Span, read_items
from supervisor._gateway.pacing import Pace
from supervisor._gateway.sized_cache import SizedCache
from supervisor._wire.served import Api, Entry, Incoming
from supervisor._wire.text import dumps, loads
from supervisor._wire.types import ApiError, BadRequest, Json

KEPT_BYTES = 96 * 2**20
BLOCK_ITEMS = 32
BLOCK_BYTES = 64 * 2**10
_BYTES_PER_MESSAGE = 400
"""What the objects for one take, besides its text."""

_fields = msgspec.json.Decoder(dict[str, Raw]).decode
_items = msgspec.json.Decoder(list[Raw]).decode


async def parse_body(api: Api, body: bytes) -> Json:
    """Parse all but the history, which becomes a list of `Raw` items if it is a list."""
    try:
        try:
            fields = _fields(body)
        except ValueError:
            if not isinstance(value := loads(body), dict):
                raise ApiError(400, "invalid_json", "the body must be a JSON object") from None
            fields = _fields(dumps(value))
        await Pace.after(len(body))
        is_list = bytes(memoryview(fields.get(api.history_key, b""))[:1]) == b"["
        return {
            name: _items(raw) if is_list and name == api.history_key else _value(raw)
            for name, raw in fields.items()
        }
    except ValueError as error:
        raise ApiError(400, "invalid_json", f"the body is not usable JSON: {error}") from None


def history_items(api: Api, body: Json) -> list[Raw]:
    """Return the items of a body from `parse_body`, also where its history is given as one text."""
    if isinstance(given := body.get(api.history_key), list):
        return given
    return [Raw(dumps(item)) for entry in api.read(body).entries for item in entry.raw]


class HistoryReader:
    def __init__(self) -> None:
        self._blocks = SizedCache[Block](KEPT_BYTES)

    async def read(self, api: Api, body: Json, credential: str) -> tuple[Incoming, ClientHistory]:
        """The request's own `entries` are only those from outside its list, such as a system prompt."""
        items = history_items(api, body)
        request = api.read(body | {api.history_key: []})
        request.body = body
        history = await self.read_history(api, request.entries, items, credential)
        for span in history.spans:
            if span.block.extras:
                _add_extras(request, span.block.extras)
        return request, history

    async def read_history(
        self, api: Api, outside: Sequence[Entry], items: list[Raw], credential: str
    ) -> ClientHistory:
        opening = Block.of("", outside, credential)
        spans = [Span(api, opening, 0, (), outside)]
        ends, pace = list(accumulate(map(len, items), initial=0)), Pace()
        start, before = 0, opening.keys[-1] if opening.keys else credential
        while start < len(items):
            # One item more shows whether the one before it ends a block.
            size = min(bisect_left(ends, ends[start] + BLOCK_BYTES) - start, BLOCK_ITEMS) + 1
            while not (found := self._block(api, items, start, start + size, before))[0].count:
                size *= 2
            block, entries = found
            spans.append(Span(api, block, spans[-1].stop, items[start : start + block.count], entries))
            start, before = start + block.count, block.keys[-1]
            await pace()
        return ClientHistory(credential, spans)

    def _block(
        self, api: Api, items: list[Raw], start: int, stop: int, before: str
    ) -> tuple[Block, Sequence[Entry] | None]:
        """Return the first block of these items, and its entries if it is the last.

        The block is empty if none can end among them. The one that ends the history is not kept. The entries
        of the others are seldom needed, and those of a long history would take long to collect and to free.
        """
        is_last, data = stop >= len(items), b",".join(items[start:stop])
        hashed = hashlib.sha256(f"{api.name} {before} ".encode())
        hashed.update(b"" if is_last else data)
        key = "" if is_last else hashed.hexdigest()
        if known := self._blocks.get(key):
            return known, None

        read = _read_mended(api, items, start, stop)
        entries = read.entries if is_last else read.entries[: _last_boundary(read.entries)]
        extras = Incoming({}, [], read.tools, read.foreign, read.namespaces)
        block = Block.of(key, entries, before, extras if read.tools or read.foreign else None)
        if not is_last:
            block = replace(block, size=sum(map(len, items[start : start + block.count])))
            text = sum(len(each.text) for each in block.messages) if block.has_images else block.size
            self._blocks.put(key, block, text + _BYTES_PER_MESSAGE * (len(entries) + 1))
        return block, entries if is_last else None


def _read_mended(api: Api, items: list[Raw], start: int, stop: int) -> Incoming:
    """Read some items. Any that only a lenient parser takes are replaced by strict JSON."""
    try:
        try:
            return read_items(api, items[start:stop])
        except ValueError:
            items[start:stop] = [Raw(dumps(_value(item))) for item in items[start:stop]]
            return read_items(api, items[start:stop])
    except BadRequest:
        api.read(
            {api.history_key: [_value(item) for item in items[:stop]]}
        )  # It names the item's true place.
        raise


def _value(raw: Raw) -> Any:
    """Parse JSON, with U+FFFD for each lone surrogate and each byte that is not UTF-8."""
    try:
        return msgspec.json.decode(raw)
    except ValueError:
        try:
            return loads(dumps(loads(bytes(raw))))
        except ValueError as error:
            raise ApiError(400, "invalid_json", f"the body is not usable JSON: {error}") from None


def _last_boundary(entries: Sequence[Entry]) -> int:
    """Return the last position that parts no reply from its results, and no item in two; or 0."""
    for at in range(len(entries) - 1, 0, -1):
        before, entry = entries[at - 1], entries[at]
        same_item = entry.source is not None and entry.source is before.source
        if not (same_item or entry.message.role == "tool" or before.message.tool_calls):
            return at
    return 0


def _add_extras(request: Incoming, extras: Incoming) -> None:
    """An item at the edge of a block is read with both blocks, so a tool may come twice."""
    request.foreign += extras.foreign
    request.tools += (tool for tool in extras.tools if tool not in request.tools)
    for name, space in extras.namespaces.items():
        if request.namespaces.setdefault(name, space) != space:
            request.foreign.append(f"the tool name {name!r} in two namespaces")
