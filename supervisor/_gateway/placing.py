"""The history that one provider gets: the client's own messages wherever they can go unchanged."""

from collections.abc import Sequence

from msgspec.structs import replace

from supervisor._gateway.conversation import GatewayConversation, is_ours, notes_on
from supervisor._guard.markers import without_markers
from supervisor._turn.transcript import GO_ON, NO_RESULT
from supervisor._wire.history import make_portable
from supervisor._wire.served import Api, Entry, Incoming, Placed
from supervisor._wire.types import Json
from supervisor.messages import Message, Reasoning, Text


def place(
    conversation: GatewayConversation, request: Incoming, api: Api, origin: str | None, first: bool
) -> list[Placed]:
    """`origin` is the provider's, if it speaks the client's API. `first` says that the client chose it."""
    entries = {end - 1: entry for end, entry in zip(conversation.sync.ends, request.entries, strict=True)}
    offered = {tool.name for tool in request.tools}
    placed: list[Placed] = []
    used: set[str] = set()
    unchanged = first
    renamed: dict[str | None, str] = {}
    plain = _signed_prefix(request.entries) if first and origin else 0
    for each in request.entries[:plain]:
        placed.append(Placed(each.message, each, (), each.source))
        used.update(call.id for call in each.message.tool_calls)
    start = conversation.sync.ends[plain - 1] if plain else 0
    for position, message in enumerate(conversation.session.transcript.messages[start:], start):
        unchanged = unchanged and is_unchanged(placed[-1:])
        entry = entries.get(position)
        source = entry.source if entry else None
        if message.role == "assistant":
            renamed, ids = {}, [call.id for call in message.tool_calls]
            # Two servers that number their calls give the same ids, which a client alone would never mix.
            clashes = not used.isdisjoint(ids) and not unchanged
            if entry and not clashes and _goes_unchanged(entry, message, origin, first):
                placed.append(Placed(message, entry, (), source))
                used.update(ids)
                continue
            if origin:
                own = message if message.origin == origin else replace(message, origin=None)
                portable = make_portable(own, origin, api.valid_id, used, offered)
                pairs = zip(message.tool_calls, portable.tool_calls, strict=True)
                renamed, message = {old.id: new.id for old, new in pairs if old.id != new.id}, portable
            placed.append(Placed(message, None, (), source))
        elif message.tool_call_id in renamed:
            placed.append(
                Placed(replace(message, tool_call_id=renamed[message.tool_call_id]), None, (), source)
            )
        elif entry:
            placed.append(_input(entry, message))
        elif not (message.content in (GO_ON, NO_RESULT) and placed and placed[-1].entry):
            placed.append(Placed(message))  # What is missing from the client's own history stays missing.
    return placed


def without_ours(api: Api, body: Json, entries: Sequence[Entry]) -> Json:
    """A body that holds these entries, less the markers, aborted text and signatures of the gateway's."""
    placed = []
    for entry in entries:
        if is_ours(entry):
            parts = (part for part in without_markers(entry.message).parts if not isinstance(part, Reasoning))
            placed.append(Placed(Message("assistant", tuple(parts))))
        else:
            placed.append(Placed(entry.message, entry, (), entry.source))
    api.write_history(written := dict(body), placed, None)
    api.fit_options(written, reversed(written[api.history_key]))
    return written


def set_prefill_aside(api: Api, request: Incoming) -> None:
    """A final reply is there to be continued, so notes go before it."""
    if not request.entries or request.entries[-1].message.role != "assistant":
        return
    entry = request.entries.pop()
    request.prefill = [entry.source] if entry.source else entry.raw
    if is_ours(entry):
        before = request.body[api.history_key][: -len(request.prefill)]
        request.prefill = without_ours(api, {}, [entry])[api.history_key]
        request.body = request.body | {api.history_key: [*before, *request.prefill]}


def is_unchanged(placed: Sequence[Placed]) -> bool:
    return all(each.entry and not each.notes for each in placed)


def _signed_prefix(entries: Sequence[Entry]) -> int:
    """How many entries an upstream's own signature binds as they are.

    Two users can get the same reply to the same history, and then share a node whose notes only one had.
    """
    count = 0
    for at, entry in enumerate(entries):
        if is_ours(entry):
            break
        if entry.message.role == "assistant" and any(block.get("signature") for block in entry.raw):
            count = at + 1
    return count


def _goes_unchanged(entry: Entry, reply: Message, origin: str | None, first: bool) -> bool:
    if origin is None or is_ours(entry):
        return False
    if (
        reply.origin
    ):  # It may be another model's, as it would be without the gateway, but not another server's.
        return reply.origin.partition(" ")[0] == origin.partition(" ")[0]
    signed = any(isinstance(part, Reasoning) for part in entry.message.parts)
    return first or not (signed or any(call.opaque for call in entry.message.tool_calls))


def _input(entry: Entry, sent: Message) -> Placed:
    given = entry.message
    notes = notes_on(sent, given)
    if sent.role == "tool" and sent is not given and sent.parts[: len(given.parts)] != given.parts:
        edited = replace(sent, content=sent.parts[: len(sent.parts) - len(notes)])
        if edited.text != given.text:  # It was clipped, or something in it looked like a note.
            return Placed(sent, None, (), entry.source)
    noted = replace(given, content=(*given.parts, *map(Text, notes))) if notes else given
    return Placed(noted, entry, notes, entry.source)
