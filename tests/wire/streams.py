"""Builds response bodies, and decodes them."""

import json

from supervisor._wire.anthropic.stream import AnthropicDecoder
from supervisor._wire.registry import APIS
from supervisor._wire.types import Done


def sse(*events):
    return "".join(f"data: {e if isinstance(e, str) else json.dumps(e)}\n\n" for e in events).encode()


def delta(finish=None, **fields):
    return {"choices": [{"delta": fields, "finish_reason": finish}]}


def feed(api, body, size=None):
    decoder = AnthropicDecoder("here", "digest") if api == "anthropic" else APIS[api].decoder("here")
    size = size or len(body) or 1
    for at in range(0, len(body), size):
        decoder.feed(body[at : at + size])
    decoder.feed(b"")
    assert decoder.ended
    return decoder


def decode(api, body, size=None):
    """The `Done`, after checking that it agrees with the deltas."""
    decoder = feed(api, body, size)
    if decoder.error:
        assert not any(isinstance(chunk, Done) for chunk in decoder.chunks)
        raise decoder.error
    *deltas, done = decoder.chunks
    assert done.message.text == "".join(d.text for d in deltas if d.channel == "text")
    assert done.message.reasoning == "".join(d.text for d in deltas if d.channel == "reasoning")
    return done


def chat(*events):
    return decode("openai", sse(*events, "[DONE]"))
