"""A delta resets the stall clock, so an event that brings nothing new must give none."""

import pytest

from tests.wire.streams import delta, feed, sse

CALL = delta(tool_calls=[{"index": 0, "id": "a", "function": {"name": "read", "arguments": ""}}])


def block(kind, **fields):
    start = {"type": "content_block_start", "index": 0, "content_block": {"type": kind}}
    return "anthropic", start, {"type": "content_block_delta", "index": 0, "delta": fields}


@pytest.mark.parametrize(
    ("api", "opening", "event", "deltas"),
    [
        ("openai", CALL, CALL, 0),
        ("openai", CALL, delta(tool_calls=[{"index": 0, "function": {"arguments": ""}}]), 0),
        ("openai", CALL, delta(tool_calls=[{"index": 0, "extra_content": {"google": {}}}]), 1),
        ("openai", delta(), delta(reasoning_details=[{"type": "reasoning.text", "text": ""}]), 0),
        ("openai", delta(), delta(reasoning_details=[{"type": "reasoning.encrypted", "data": "x"}]), 1),
        ("openai", delta(), delta(content="", extra_content={"google": {"thought": True}}), 0),
        (*block("thinking", type="thinking_delta", thinking=""), 0),
        (*block("thinking", type="signature_delta", signature="x"), 1),
        (*block("tool_use", type="input_json_delta", partial_json=""), 0),
    ],
)
def test_only_news_gives_a_delta(api, opening, event, deltas):
    assert len(feed(api, sse(opening, event)).chunks) - len(feed(api, sse(opening)).chunks) == deltas
