"""Resolves `previous_response_id` and `item_reference` from the responses that the gateway delivered.

An upstream may give one id to several responses. So each is linked under its id, its run's name and a suffix
of its own, and an id that could mean more than one is refused.
"""

import hashlib
import secrets
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import takewhile

from msgspec import Raw

from supervisor._gateway import shared_account
from supervisor._gateway.call import Call, Client, Inherited
from supervisor._gateway.reading import history_items
from supervisor._gateway.run import GatewayRun
from supervisor._gateway.sized_cache import SizedCache
from supervisor._guard.keys import digest
from supervisor._journal.codec import decode
from supervisor._journal.journal import Journal
from supervisor._journal.lookup import Lookup
from supervisor._journal.records import Kept, StoredResponse
from supervisor._wire.served import Api
from supervisor._wire.text import dumps, loads
from supervisor._wire.types import ApiError, BadRequest, Json

KEPT_BYTES = 32 * 2**20
_LARGEST_KEPT = 128 * 2**10
"""A larger response is likely to hold an image."""
_REFERENCE_BYTES = 512

Responses = SizedCache[StoredResponse]
"""By the keys of their links, so that a long chain is not read from the journal for each request."""


async def expand(
    journal: Journal, cache: Responses, api: Api, body: Json, client: Client, name: str | None
) -> tuple[Json, Inherited]:
    """Put the earlier items before the request's own, and each item in the place of a reference to it.

    An id that the gateway never gave to this client stays in the body, for the upstream to resolve. From a
    user it is refused, since it may be another's.
    """
    identity = client.identity
    if not isinstance(previous := body.get("previous_response_id"), str | None):
        raise BadRequest("previous_response_id: expected a string")
    items = list(history_items(api, body))
    references = {at: id_ for at, item in enumerate(items) if (id_ := _referenced(item))}
    if client.user:
        shared_account.check_resolved(items, references)
    if not (references or previous):
        return body, Inherited()

    def read(lookup: Lookup) -> tuple[Json, Inherited]:
        for at, id_ in references.items():
            if found := _own(lookup, digest(identity, "item", id_), name):
                if len(set(found.values())) > 1:
                    raise _ambiguous(f"input[{at}].id", "item")
                items[at] = Raw(found.popitem()[1])
            elif client.user:
                raise shared_account.unknown_item(at)
        if not previous:
            return body | {"input": items}, Inherited()
        candidates = _own(lookup, digest(identity, "response", previous), name)
        if client.user and not candidates:
            raise unknown_response()
        chain = _chain(lookup, cache, identity, _choose(candidates, items))
        responses = list(chain.values())[::-1]
        earlier: list[Raw] = []
        for response in responses:
            earlier[max(len(earlier) - response.replaced, 0) :] = response.items
        opening = next((each.opening for each in chain.values() if each.opening), ())
        expanded = body | {"input": [*opening, *earlier[len(opening) :], *items]}
        expanded["previous_response_id"] = responses[0].previous if responses else previous
        if responses and responses[0].previous in (None, previous):
            del expanded["previous_response_id"]
        return expanded, Inherited(previous, next(iter(chain), None), len(earlier))

    return await journal.look(read)


def is_wanted(call: Call) -> bool:
    return call.api.stores_responses and call.request.body.get("store") is not False


def keep(run: GatewayRun, call: Call, response: Json) -> Kept | None:
    """Store what this response adds to the last one that was stored."""
    if not is_wanted(call) or not isinstance(response_id := response.get("id"), str):
        return None
    items, inherited, identity = (
        history_items(call.api, call.request.body),
        call.inherited,
        call.client.identity,
    )
    output = [Raw(dumps(item)) for item in response.get("output") or ()]
    stored = StoredResponse(inherited.previous, [*items[inherited.count :], *output], inherited.key)
    hashed = hashlib.sha256()
    if inherited.previous is None:
        # A client that sends its whole history each time would otherwise have it stored each time.
        system = sum(1 for _ in takewhile(lambda message: message.role == "system", call.history.messages))
        opening, last = system - len(call.request.entries), run.current.node and run.current.node.stored
        known = max(last.inputs if last else 0, opening)
        hashed.update(b"%d,%b" % (opening, b"".join(items[opening:known])))
        if last and hashed.hexdigest()[:32] == last.digest:
            stored = StoredResponse(
                last.id, [*items[known:], *output], last.key, items[:opening], last.outputs
            )
        hashed.update(b"".join(items[known:]))
    position, named = run.tree.length - 1, _name_key(call.name)
    key = digest(identity, "response", response_id) + named + secrets.token_hex(8)
    run.recorder.link(key, stored, position)
    for item, raw in zip(response.get("output") or (), output, strict=True):
        if isinstance(item.get("id"), str):
            content = hashlib.sha256(raw).hexdigest()[:16]
            run.recorder.link(digest(identity, "item", item["id"]) + named + content, raw, position)
    return Kept(response_id, key, len(items), len(output), hashed.hexdigest()[:32])


def _name_key(name: str | None) -> str:
    return digest(name or "")[:8]


def _own(lookup: Lookup, id_key: str, name: str | None) -> dict[str, bytes]:
    """Return what has that id. If any of it is from a run of the same name, return only that."""
    found = lookup.links_under(id_key)
    named = {key: body for key, body in found.items() if name and key.startswith(id_key + _name_key(name))}
    return named or found


def _choose(candidates: Mapping[str, bytes], items: Sequence[Raw]) -> str | None:
    """Return the key of the one response that a request can mean.

    A response that another with the same id went on from is not meant. Nor is one that lacks the calls
    which the request answers, if another has them.
    """
    responses = {key: decode(body, StoredResponse) for key, body in candidates.items()}
    keys = responses.keys() - {response.after for response in responses.values()}
    if len({dumps(responses[key]) for key in keys}) > 1:
        answered = _call_ids(items)
        keys = {key for key in keys if answered and answered <= _call_ids(_output_of(responses[key]))}
        if len(keys) != 1:
            raise _ambiguous("previous_response_id", "response")
    return next(iter(keys), None)


def _chain(lookup: Lookup, cache: Responses, identity: str, key: str | None) -> dict[str, StoredResponse]:
    """Return a response and all before it, newest first, by key."""
    chain: dict[str, StoredResponse] = {}
    while key and key not in chain:
        if (response := cache.get(key)) is None:
            if (body := lookup.link(key)) is None:
                break
            response = decode(body, StoredResponse)
            if len(body) <= _LARGEST_KEPT:
                cache.put(key, response, len(body) + 500)
        chain[key] = response
        key = response.after or (response.previous and digest(identity, "response", response.previous))
    return chain


def _output_of(response: StoredResponse) -> Sequence[Raw]:
    """Return the items after the last result, among which are the calls that are still open."""

    def is_no_result(item: Raw) -> bool:
        return not str(loads(bytes(item)).get("type")).endswith("_output")

    return list(takewhile(is_no_result, reversed(response.items)))


def _call_ids(items: Sequence[Raw]) -> set[str]:
    values = (loads(bytes(item)) for item in items)
    return {str(value["call_id"]) for value in values if isinstance(value, dict) and "call_id" in value}


def _referenced(raw: Raw) -> str | None:
    """Return the id that an item refers to, if it is a reference."""
    if len(raw) > _REFERENCE_BYTES or b'"id"' not in (text := bytes(raw)) or b'"call_id"' in text:
        return None
    with suppress(ValueError):
        item = loads(text)
        if isinstance(item, dict) and (item.get("type") == "item_reference" or len(item) == 1):
            return id_ if isinstance(id_ := item.get("id"), str) else None
    return None


def unknown_response() -> ApiError:
    return ApiError(400, "previous_response_not_found", "previous_response_id: no such response is stored")


def _ambiguous(field: str, what: str) -> ApiError:
    fix = "send the whole history, or name each conversation with X-Supervisor-Run"
    return ApiError(400, "ambiguous_id", f"{field}: the upstream gave this id to more than one {what}; {fix}")
