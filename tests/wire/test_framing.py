import json
import random

import pytest

from supervisor._wire.sse import MAX_EVENT_BYTES, EventParser
from supervisor._wire.types import Done
from supervisor.errors import ProviderError
from supervisor.messages import Usage
from tests.servers import APIS, Call, Reply
from tests.wire.streams import chat, decode, delta, feed, sse

REPLY = Reply("Héllo 世界 🐕", "Hmm.", [Call("read", {"path": "é"}, "one"), Call("list", {}, "two")])


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("newline", [b"\n", b"\r\n", b"\r"])
@pytest.mark.parametrize("size", [1, 2, 7, None])
def test_a_reply_is_the_same_however_it_is_cut(api, newline, size):
    body = b"\xef\xbb\xbf" + b": keep-alive\n\n".join(REPLY.events(api)).replace(b"\n", newline)
    done = decode(api, body.replace(rb"\u4e16", "世".encode()), size)
    assert (done.message.text, done.message.reasoning) == (REPLY.text, "Hmm.")
    calls = [(call.id, call.name, json.loads(call.arguments)) for call in done.message.tool_calls]
    assert calls == [("one", "read", {"path": "é"}), ("two", "list", {})]
    assert (done.finish, done.usage, done.message.origin) == ("tool_calls", Usage(11, 7), "here")


@pytest.mark.parametrize("api", APIS)
def test_a_body_that_ends_before_its_finish_reason_is_truncated(api):
    events = list(REPLY.events(api))
    body, whole = b"".join(events), len(b"".join(events[: len(REPLY.positions(api))]).rstrip())
    for end in [*range(0, whole, 13), whole - 1]:
        assert feed(api, body[:end]).error.kind == "truncated"
    for end in range(whole, len(body), 5):
        assert decode(api, body[:end]).message.text == REPLY.text


def test_events_are_the_same_in_one_read_as_byte_by_byte():
    rng = random.Random(0)
    usual = [b"data: 1\n\n", b"event: a.b\ndata: data: 2\n\n"]
    odd = [b"\n", b"\r", b": ping\n\n", b"data:3\n", b"event: c\n", b"data: \n\n", b"x"]
    for _ in range(500):
        body = b"".join(rng.choices(usual * 9 + odd, k=rng.randint(1, 12)))
        at, whole, slowly = rng.randrange(len(body)), EventParser(), EventParser()
        expected = [event for byte in body for event in slowly.feed(bytes([byte]))] + slowly.end()
        assert whole.feed(body[:at]) + whole.feed(body[at:]) + whole.end() == expected, body


def test_keep_alives_yield_nothing():
    assert not feed("openai", b": OPENROUTER PROCESSING\n\nevent: ping\ndata: 1\n\ndata:\n\n").chunks
    assert not feed("anthropic", b'event: ping\ndata: {"type": "ping"}\n\ndata: {"type": "ping"}\n\n').chunks


def test_data_may_span_lines():
    body = b'data: {"choices": [{"delta":\ndata: {"content": "a"}}]}\n\ndata:[DONE]'
    assert decode("openai", body).message.text == "a"


@pytest.mark.parametrize(
    "error",
    [
        b'data: {"error": {"message": "It broke"}}\n\n',
        b'data: {"error": "It broke"}\n\n',
        b'error: {"message": "It broke"}\n\n',
        b"event: error\ndata: It broke\n\n",
        b'{"error": {"message": "It broke"}}',
    ],
)
@pytest.mark.parametrize("api", APIS)
def test_text_before_an_error_is_delivered(api, error):
    decoder = feed(api, b"".join(list(Reply("abcd").events(api))[: 2 + APIS.index(api)]) + error)
    assert "".join(chunk.text for chunk in decoder.chunks) == "abcd"
    assert (decoder.error.kind, str(decoder.error)) == ("server", "error in the stream: It broke")


def test_a_surrogate_pair_may_be_split_and_a_lone_one_is_replaced():
    pieces = ["a\ud83d", "\udc15", "b\udc15", "\ud83d", "c"]
    assert chat(*(delta(content=piece) for piece in pieces)).message.text == "a🐕b\ufffd\ufffdc"


def test_bad_utf8_is_replaced():
    body = sse(delta("stop", content="aXb")).replace(b"X", b"\xff")
    assert decode("openai", body).message.text == "a\ufffdb"


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize(
    ("start", "filler"), [(b"data: ", b"x"), (b"{", b" "), (b"", b"data: " + b"x" * 1017 + b"\n")]
)
def test_an_endless_event_is_refused(api, start, filler):
    with pytest.raises(ProviderError, match="over 16 MiB"):
        decode(api, start + filler * (MAX_EVENT_BYTES // len(filler) + 999), 2**16)


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize(
    "body", [b"", b"{}", b"\x00\xff" * 99, b"data: " + b"[" * 10**5, b"data: 3\n\n"], ids=len
)
def test_a_body_with_no_reply_is_a_fault(api, body):
    assert feed(api, body).error.kind == "truncated"


@pytest.mark.parametrize("api", APIS)
def test_a_page_in_place_of_a_reply_is_named(api):
    with pytest.raises(ProviderError, match="HTML page titled 'Sign in'"):
        decode(api, b"\n<html><title>Sign in</title></html>")


@pytest.mark.parametrize("api", APIS)
def test_a_wrong_type_in_any_field_gives_a_fault_or_a_well_typed_reply(api):
    rng = random.Random(1)

    def spoil(value):
        if rng.random() < 0.01:
            return rng.choice([None, 3, 1.5, True, "\ud800", [], [1], {}, {"a": 1}])
        if isinstance(value, dict):
            return {key: spoil(inner) for key, inner in value.items()}
        return [spoil(inner) for inner in value] if isinstance(value, list) else value

    events = [json.loads(e.split(b"data: ")[1]) for e in REPLY.events(api) if b"[DONE]" not in e]
    outcomes = set()
    for _ in range(1500):
        decoder = feed(api, sse(*(json.dumps(spoil(event)) for event in events)))
        outcomes.add(decoder.error is None)
        if decoder.error is None:
            done = decoder.chunks[-1]
            assert isinstance(done, Done)
            texts = [
                text for call in done.message.tool_calls for text in (call.id, call.name, call.arguments)
            ]
            "".join([done.finish, done.message.text, done.message.reasoning, *texts]).encode()
    assert outcomes == {True, False}
