"""Keeps a user's request away from the conversations that an upstream stores.

All users reach an upstream through one account, so it would resolve any user's id for any other.
"""

from collections.abc import Container, Sequence

import msgspec
from msgspec import Raw, Struct

from supervisor._wire.served import Api
from supervisor._wire.text import loads
from supervisor._wire.types import ApiError, Json

_STATEFUL = {"responses": ("conversation", "background"), "anthropic": ("thread",)}
"""By API, the fields that have the upstream keep a conversation, or go on with one."""


class _Item(Struct):
    type: object = None
    id: object = None
    role: object = None


_read_item = msgspec.json.Decoder(_Item).decode


def check_fields(api: Api, body: Json) -> None:
    for field in _STATEFUL.get(api.name, ()):
        if body.get(field):
            said = f"{field}: a user's key cannot use what the upstream stores; send the whole history"
            raise ApiError(403, "forbidden_field", said)


def check_resolved(items: Sequence[Raw], resolved: Container[int]) -> None:
    """Refuse any reference in a history but those at the positions that the gateway resolves itself."""
    for at, raw in enumerate(items):
        try:
            item = _read_item(raw)
        except ValueError:
            item = _read_mended(raw)
        refers = item.type == "item_reference" or (item.id is not None and not (item.type or item.role))
        if refers and at not in resolved:
            raise unknown_item(at)


def unknown_item(at: int) -> ApiError:
    return ApiError(400, "item_not_found", f"input[{at}].id: no such item is stored")


def _read_mended(raw: Raw) -> _Item:
    """The history's reader mends text such as a lone surrogate, and refuses whatever else is wrong."""
    try:
        return msgspec.convert(loads(bytes(raw)), _Item)
    except ValueError:
        return _Item()
