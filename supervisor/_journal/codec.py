"""Records as JSON."""

import json
from typing import Any, TypeVar, cast, overload

import msgspec

from supervisor import events
from supervisor.errors import JournalError

T = TypeVar("T")


def encode(value: object) -> bytes:
    try:
        return msgspec.json.encode(value, enc_hook=repr)
    except UnicodeEncodeError:  # A lone surrogate, which only an escape can hold.
        return json.dumps(msgspec.to_builtins(value, enc_hook=repr)).encode()


@overload
def decode(body: bytes, kind: type[T]) -> T: ...
@overload
def decode(body: bytes, kind: Any) -> Any: ...
def decode(body: bytes, kind: Any) -> Any:
    try:
        try:
            return msgspec.json.decode(body, type=kind)
        except msgspec.ValidationError:
            raise
        except msgspec.DecodeError:
            return msgspec.convert(json.loads(body), kind)
    except (ValueError, TypeError, msgspec.DecodeError) as error:
        raise JournalError(f"a record in the journal is damaged: {error}") from None


def decode_event(body: bytes) -> events.Event:
    return cast(events.Event, decode(body, events._ANY))
