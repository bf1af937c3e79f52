"""The history that one provider gets: the client's own messages wherever they can go unchanged.

It is worked out for each block of the client's history, and kept for the next request.
"""

from collections.abc import Collection, Iterator, Sequence
from itertools import chain
from typing import Any

from msgspec import Raw, Struct
from msgspec.structs import replace

from supervisor._gateway import images
from supervisor._gateway.client_history import Block, ClientHistory, Span, is_ours, own_items, parse_items
from supervisor._gateway.pacing import Pace
from supervisor._guard.markers import without_markers
from supervisor._guard.notes import is_note
from supervisor._turn.transcript import GO_ON, NO_RESULT
from supervisor._wire.history import make_portable
from supervisor._wire.served import Api, Entry, Incoming, Placed
from supervisor._wire.text import dumps
from supervisor._wire.types import Json
from supervisor.messages import Message, Reasoning, Text


class Recipient(Struct, frozen=True):
    """`origin` is the provider's, if it speaks the client's API. `first` says that the client chose it."""

    api: Api
    origin: str | None
    first: bool
    dialect: Any
    offered: Collection[str]


class _Carried(Struct, frozen=True):
    """What the placing of a block needs to know of those before it."""

    unchanged: bool
    after_entry: bool = False
    renamed: dict[str | None, str] = {}


class _Given(Struct, frozen=True):
    """All that decides how a block is placed, except the call ids that earlier blocks have used.

    `sent` is the session's version of it, with notes and hidden turns. The first `plain` entries go as
    they are.
    """

    block: str
    sent: Sequence[Message]
    plain: int
    carried: _Carried


class _Part(Struct, frozen=True):
    """A placed block. It has `written` JSON only if that differs from the client's."""

    given: _Given
    messages: Sequence[Message]
    written: Sequence[Json] | None
    unchanged: bool
    ids: Collection[str]
    carried: _Carried


class Placement(Struct, frozen=True):
    spans: Sequence[Span]
    parts: Sequence[_Part]

    @property
    def unchanged(self) -> bool:
        return all(part.unchanged for part in self.parts)

    @property
    def messages(self) -> tuple[Message, ...]:
        return tuple(chain.from_iterable(part.messages for part in self.parts))

    def items(self) -> list[Json | Raw]:
        both = zip(self.spans, self.parts, strict=True)
        return list(chain.from_iterable(s.items if p.written is None else p.written for s, p in both))

    def newest_first(self) -> Iterator[Json]:
        for span, part in zip(reversed(self.spans), reversed(self.parts), strict=True):
            yield from reversed(parse_items(span.items) if part.written is None else part.written)


class Placer:
    """Places one branch's requests, and remembers how it placed the last."""

    def __init__(self) -> None:
        self.recipient: Recipient | None = None
        self._parts: Sequence[_Part] = ()

    def copy(self) -> "Placer":
        placer = Placer()
        placer.recipient, placer._parts = self.recipient, self._parts
        return placer

    async def place(
        self, history: ClientHistory, sent: Sequence[Message], ends: Sequence[int], to: Recipient
    ) -> Placement:
        """`sent` is the session's history, and `ends` its length after each of the client's messages."""
        known = self._parts if to == self.recipient else ()
        signed = _signed_prefix(history) if to.first and to.origin else 0
        parts: list[_Part] = []
        used: set[str] = set()
        carried, start, pace = _Carried(to.first), 0, Pace()
        for at, span in enumerate(history.spans):
            stop = len(sent) if span is history.spans[-1] else ends[span.stop - 1] if span.stop else 0
            plain = max(min(signed, span.stop) - span.start, 0)
            given = _Given(span.block.key, sent[start:stop], plain, carried)
            if given.block and at < len(known) and known[at].given == given:
                part = known[at]
            else:
                own_ends = [end - start for end in ends[span.start : span.stop]]
                part = _as_it_is(span.block, given, to) or _place(span, given, own_ends, used, to)
                if at < len(known) and known[at].ids != part.ids:
                    known = ()
                await pace()
            used.update(part.ids)
            parts.append(part)
            carried, start = part.carried, stop
        self.recipient = to
        self._parts = [_without_images(*each, to) for each in zip(history.spans, parts, strict=True)]
        return Placement(history.spans, parts)


def without_ours(api: Api, request: Incoming, history: ClientHistory) -> Json:
    """Return a request's body, less the markers, aborted text and signatures that the gateway added."""
    if not any(span.block.ours for span in history.spans):
        return request.body
    items = [
        item
        for span in history.spans
        for item in (_items_without_ours(api, span.entries) if span.block.ours else parse_items(span.items))
    ]
    body = request.body | {api.history_key: items}
    api.fit_options(body, reversed(items))
    return body


def set_prefill_aside(api: Api, request: Incoming, history: ClientHistory) -> ClientHistory:
    """A final reply is there to be continued, so notes go before it. Return the history without it."""
    if history.messages[-1].role != "assistant":
        return history
    *spans, last = history.spans
    *entries, prefill = last.entries
    request.prefill = own_items([prefill])
    if is_ours(prefill):
        before = request.body[api.history_key][: -len(request.prefill)]
        request.prefill = _items_without_ours(api, [prefill])
        request.body = request.body | {api.history_key: [*before, *map(Raw, map(dumps, request.prefill))]}
    block = Block.of("", entries, history.keys[last.start - 1] if last.start else history.credential)
    rest = Span(api, block, last.start, last.items[: block.count], entries)
    return ClientHistory(history.credential, [*spans, rest], history.messages[-1])


def notes_on(sent: Message, given: Message) -> tuple[str, ...]:
    if sent is given or isinstance(sent.content, str):
        return ()
    return tuple(
        p.text for p in sent.parts if isinstance(p, Text) and is_note(p.text) and p not in given.parts
    )


def _as_it_is(block: Block, given: _Given, to: Recipient) -> _Part | None:
    """Place a block to which nothing was added, nor to any before it, without reading its items again."""
    sent = given.sent
    if block.ours or not (to.origin and given.carried.unchanged and 0 < len(sent) == len(block.messages)):
        return None
    for ours, theirs in zip(sent, block.messages, strict=True):
        if not (
            _is_from_server(ours, to.origin) and theirs.role == "assistant" if ours.origin else ours == theirs
        ):
            return None
    ids = [call.id for message in sent for call in message.tool_calls]
    return _Part(given, sent, None, True, ids, _Carried(True, after_entry=True))


def _place(span: Span, given: _Given, ends: Sequence[int], earlier: set[str], to: Recipient) -> _Part:
    """Place one block. `ends` count from its start. The call ids that it uses are added to `earlier`."""
    entries = {end - 1: entry for end, entry in zip(ends, span.entries, strict=True)}
    placed = [Placed(each.message, each, (), each.source) for each in span.entries[: given.plain]]
    earlier.update(call.id for each in placed for call in each.message.tool_calls)
    unchanged, renamed = given.carried.unchanged, given.carried.renamed
    start = ends[given.plain - 1] if given.plain else 0
    for position, message in enumerate(given.sent[start:], start):
        if span.block.has_images:
            message = images.restored(message, span.image_urls)
        entry = entries.get(position)
        source = entry.source if entry else None
        if message.role == "assistant":
            renamed, ids = {}, [call.id for call in message.tool_calls]
            earlier = earlier if to.api.needs_unique_ids else set()
            # Two servers that number their calls give the same ids, which a client alone would never mix.
            clashes = not unchanged and not earlier.isdisjoint(ids)
            if entry and not clashes and _goes_unchanged(entry, message, to):
                placed.append(Placed(message, entry, (), source))
                earlier.update(ids)
                continue
            if to.origin:
                own = message if message.origin == to.origin else replace(message, origin=None)
                portable = make_portable(own, to.origin, to.api.valid_id, earlier, to.offered)
                pairs = zip(message.tool_calls, portable.tool_calls, strict=True)
                renamed, message = {old.id: new.id for old, new in pairs if old.id != new.id}, portable
            placed.append(Placed(message, None, (), source))
        elif message.tool_call_id in renamed:
            message = replace(message, tool_call_id=renamed[message.tool_call_id])
            placed.append(Placed(message, None, (), source))
        elif entry:
            placed.append(_input(entry, message))
        elif message.content in (GO_ON, NO_RESULT) and _ends_with_entry(placed, given):
            continue  # What is missing from the client's own history stays missing.
        else:
            placed.append(Placed(message))
        unchanged = unchanged and _is_unchanged(placed[-1])

    messages, same = [each.message for each in placed], all(map(_is_unchanged, placed))
    written = None if same or not to.origin else _written(to.api, placed, to.dialect)
    used = [call.id for message in messages for call in message.tool_calls]
    return _Part(
        given, messages, written, same, used, _Carried(unchanged, _ends_with_entry(placed, given), renamed)
    )


def _without_images(span: Span, part: _Part, to: Recipient) -> _Part:
    """Return a part as it may be remembered. One that needs its images can never be used again."""
    if not span.block.has_images:
        return part
    if to.origin and part.written is None:
        return replace(part, messages=part.given.sent)  # The client's own items go, and these are not read.
    return replace(part, given=replace(part.given, block=""), messages=(), written=None)


def _is_unchanged(placed: Placed) -> bool:
    return placed.entry is not None and not placed.notes


def _ends_with_entry(placed: Sequence[Placed], given: _Given) -> bool:
    return placed[-1].entry is not None if placed else given.carried.after_entry


def _written(api: Api, placed: Sequence[Placed], dialect: Any) -> list[Json]:
    body: Json = {}
    api.write_history(body, placed, dialect)
    items: list[Json] = body[api.history_key]
    return items


def _items_without_ours(api: Api, entries: Sequence[Entry]) -> list[Json]:
    placed = []
    for entry in entries:
        if is_ours(entry):
            parts = (part for part in without_markers(entry.message).parts if not isinstance(part, Reasoning))
            placed.append(Placed(Message("assistant", tuple(parts))))
        else:
            placed.append(Placed(entry.message, entry, (), entry.source))
    return _written(api, placed, None)


def _signed_prefix(history: ClientHistory) -> int:
    """How many entries an upstream's own signature binds as they are.

    Two users can get the same reply to the same history, and then share a node whose notes only one had.
    """
    count = 0
    for span in history.spans:
        if span.block.signed:
            count = span.start + span.block.signed
        if span.block.ours:
            break
    return count


def _goes_unchanged(entry: Entry, reply: Message, to: Recipient) -> bool:
    if to.origin is None or is_ours(entry):
        return False
    theirs = entry.message
    if to.api.signs_calls and not to.first and any(not call.opaque for call in theirs.tool_calls[:1]):
        return False
    is_bare = not any(isinstance(part, Reasoning) for part in theirs.parts)
    is_bare = is_bare and not any(call.opaque for call in theirs.tool_calls)
    if not reply.origin:
        return to.first or is_bare
    return _is_from_server(reply, to.origin) or (
        to.first and _crosses_apis(theirs, reply.origin, to, is_bare)
    )


def _crosses_apis(theirs: Message, origin: str, to: Recipient, is_bare: bool) -> bool:
    """Whether a reply was given in another API, and the client's version of it will do in this one.

    A client may have translated it itself. Any server can refuse another's reasoning, and those with a
    dialect its calls too.
    """
    address, own = (each.partition(" ")[0] for each in (origin, to.origin or ""))
    is_same_server = address.startswith(own.removesuffix(to.api.route) + "/")
    if address.endswith(to.api.route) or not (is_bare or is_same_server):
        return False
    takes_calls = to.dialect is None or is_same_server
    return all(takes_calls and to.api.valid_id.fullmatch(call.id) for call in theirs.tool_calls)


def _is_from_server(reply: Message, origin: str) -> bool:
    """It may be another model's, as it would be without the gateway."""
    return (reply.origin or "").partition(" ")[0] == origin.partition(" ")[0]


def _input(entry: Entry, sent: Message) -> Placed:
    given = entry.message
    notes = notes_on(sent, given)
    if sent.role == "tool" and sent is not given and sent.parts[: len(given.parts)] != given.parts:
        edited = replace(sent, content=sent.parts[: len(sent.parts) - len(notes)])
        if edited.text != given.text:  # It was clipped, or something in it looked like a note.
            return Placed(sent, None, (), entry.source)
    noted = replace(given, content=(*given.parts, *map(Text, notes))) if notes else given
    return Placed(noted, entry, notes, entry.source)
