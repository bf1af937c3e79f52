"""Resolves `previous_response_id` and `item_reference` from the responses that the gateway delivered."""

from supervisor._events.recorder import Recorder
from supervisor._gateway.call import Call
from supervisor._gateway.conversations import Taken
from supervisor._guard.keys import digest
from supervisor._journal.codec import decode
from supervisor._journal.journal import Journal
from supervisor._journal.records import StoredResponse
from supervisor._journal.store import Store
from supervisor._wire.responses.api import input_items
from supervisor._wire.types import BadRequest, Json


async def expand(journal: Journal, identity: str, body: Json) -> tuple[Json, str | None, int]:
    """Put the earlier items before the request's own. Return that body, the id, and how many they are.

    An id that the gateway never gave stays in the body, for the upstream to resolve.
    """
    body = await _resolve_references(journal, identity, body)
    if (previous := body.get("previous_response_id")) is None:
        return body, None, 0
    if not isinstance(previous, str):
        raise BadRequest("previous_response_id: expected a string")

    def walk(store: Store) -> tuple[list[StoredResponse], str | None]:
        chain: dict[str, StoredResponse] = {}
        wanted: str | None = previous
        while wanted and wanted not in chain:
            if not (found := store.links([key := digest(identity, "response", wanted)])):
                break
            chain[wanted] = decode(found[key], StoredResponse)
            wanted = chain[wanted].previous
        return list(chain.values())[::-1], None if wanted in chain else wanted

    chain, unknown = await journal.call(walk)
    earlier = [item for response in chain for item in response.items]
    expanded = body | {"input": [*earlier, *input_items(body)], "previous_response_id": unknown}
    if unknown is None:
        del expanded["previous_response_id"]
    return expanded, previous, len(earlier)


async def _resolve_references(journal: Journal, identity: str, body: Json) -> Json:
    """Replace each reference to an item that the gateway delivered with that item."""
    items = input_items(body)
    keys = {
        at: digest(identity, "item", item["id"])
        for at, item in enumerate(items)
        if isinstance(item.get("id"), str) and (item.get("type") == "item_reference" or len(item) == 1)
    }
    if not keys:
        return body
    found = await journal.call(lambda store: store.links(list(keys.values())))
    known = {at: decode(found[key], Json) for at, key in keys.items() if key in found}
    return body | {"input": [known.get(at, item) for at, item in enumerate(items)]}


def is_wanted(call: Call) -> bool:
    return call.api.stores_responses and call.request.body.get("store") is not False


def keep(recorder: Recorder, call: Call, response: Json, taken: Taken) -> str | None:
    """Store what this response adds to the last one that was stored, and return its id."""
    if not is_wanted(call) or not isinstance(response_id := response.get("id"), str):
        return None
    request, identity, conversation = call.request, call.client.identity, taken.conversation
    previous, known = request.previous, request.inherited
    if previous is None and conversation.stored_as and conversation.head in taken.keys:
        # A client that sends its whole history each time would otherwise have it stored each time.
        entries = request.entries[: taken.keys.index(conversation.head) + 1]
        previous, known = conversation.stored_as, sum(len(entry.raw) for entry in entries)
    if previous == response_id:
        previous, known = request.body.get("previous_response_id"), 0
    items = [*input_items(request.body)[known:], *(response.get("output") or ())]
    recorder.link(digest(identity, "response", response_id), StoredResponse(previous, items))
    for item in response.get("output") or ():
        if isinstance(item.get("id"), str):
            recorder.link(digest(identity, "item", item["id"]), item)
    return response_id
