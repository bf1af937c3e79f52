"""Turns a value that is sent to an agent into a message for its model."""

import hashlib

import msgspec

from supervisor._agents.values import encode_other, try_to_pack
from supervisor._guard.keys import prompt_key
from supervisor._journal.codec import encode
from supervisor._wire.dicts import load_message
from supervisor.errors import ConfigError
from supervisor.messages import Image, Message, Text


def as_prompt(body: object) -> Message:
    """Take text, an image, a list of those, a user message in either form, or a value to send as JSON."""
    if isinstance(body, dict) and "role" in body and "content" in body:
        body = load_message(body, "the message")
    elif isinstance(body, Image | Text):
        body = Message("user", (body,))
    elif isinstance(body, list | tuple) and any(isinstance(part, Image | Text) for part in body):
        body = Message("user", tuple(Text(part) if isinstance(part, str) else part for part in body))
    elif isinstance(body, str):
        body = Message("user", body)
    elif not isinstance(body, Message):
        try:
            return Message("user", msgspec.json.encode(body, enc_hook=encode_other).decode())
        except (TypeError, ValueError, msgspec.EncodeError) as error:
            raise ConfigError(f"a model cannot be sent this message as JSON: {error}") from None

    if body.role != "user":
        raise ConfigError(f"an agent is sent messages in the user role, not the {body.role} role")
    if not isinstance(body.content, str | tuple | list) or not all(
        isinstance(p, Text | Image) for p in body.parts
    ):
        raise ConfigError("a message's content is a string, or a tuple of Text and Image parts")
    if not body.text.strip() and not any(isinstance(part, Image) for part in body.parts):
        raise ConfigError("the message is empty; a model needs something to answer")
    return body


def value_digest(value: object) -> str | None:
    """Return a digest that equal values share in any process, or None if the value cannot be stored."""
    packed = try_to_pack(value)
    if packed is None:
        return None
    return hashlib.sha256(packed.type.encode() + (sorted_json(value) or encode(packed))).hexdigest()[:16]


def prompt_digest(body: object) -> str:
    """Return a digest that values share in any process if they make one prompt, in any set order."""
    message = as_prompt(body)
    data = None if isinstance(body, str | Message) else sorted_json(body)
    return hashlib.sha256(data).hexdigest()[:16] if data else prompt_key(message)


def sorted_json(value: object) -> bytes | None:
    """JSON with its keys and sets in order, since a set's own order differs between processes."""
    try:
        return msgspec.json.encode(value, enc_hook=encode_other, order="deterministic")
    except Exception:  # a class's own serialiser may raise anything
        return None
