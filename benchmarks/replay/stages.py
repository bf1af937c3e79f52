"""The checks on one exchange. Each returns the differences that it finds, so an empty table is a pass."""

import json
import re
from typing import NamedTuple

from benchmarks.replay.reading import chunks_of, read
from benchmarks.replay.servers import Asked, is_streamed
from supervisor import Message
from supervisor.errors import ProviderError
from supervisor.providers import Done, Request

_NOTE = re.compile(r"(?:\n\n)?\(Note [0-9a-f]{8,10}: .*\)$")
_STREAMING = re.compile(r":streamGenerateContent(\?alt=sse)?$")


class Answer(NamedTuple):
    status: int
    body: str
    run: str | None


def mount_of(record):
    """The start of a path that was its client's base URL, as at a proxy."""
    return re.match(r"(.*?)/(?:v1|api/)", record["path"])[1]


def unstreamed(path, request):
    """The same request for one whole reply. The gateway may ask for a stream in its place."""
    if path.startswith("/api/"):
        return path, request | {"stream": False}
    return _STREAMING.sub(":generateContent", path), request


def meaning(record):
    return {"error": True} if record["status"] >= 400 else read(record["api"], record["body"])


async def decoding(provider, record):
    try:
        async with provider.stream(Request((Message("user", "Hello."),))) as stream:
            *deltas, done = [chunk async for chunk in stream]
    except ProviderError as error:
        return {} if error.status == record["status"] else {"error": f"{error.kind}: {error}"[:240]}
    assert isinstance(done, Done)
    message, usage = done.message, done.usage
    decoded = {
        "text": message.text,
        "reasoning": message.reasoning,
        "calls": [[call.name, json.loads(call.arguments)] for call in message.tool_calls],
        "usage": [usage.input_tokens, usage.output_tokens, usage.cached_tokens] if usage else None,
        "finish": done.finish,
    }
    live = {name: "".join(d.text for d in deltas if d.channel == name) for name in ("text", "reasoning")}
    return differences(meaning(record), decoded) or differences(decoded, decoded | live)


def request_changes(record, asked):
    if not asked:
        return {"requests": 0}
    (path, body), (sent_path, sent) = unstreamed(record["path"], record["request"]), unstreamed(*asked[0])
    found = differences({"path": path, **body}, {"path": sent_path, **sent})
    return found if len(asked) == 1 else found | {"requests": len(asked)}


def without_notes(asked):
    return [Asked(path, _without_notes(body)) for path, body in asked]


def _without_notes(value):
    """A note ends a text, or is a part or a field of its own."""
    if isinstance(value, list):
        return [_without_notes(item) for item in value if not _is_note(item)]
    if isinstance(value, dict):
        return {key: _without_notes(item) for key, item in value.items() if not _is_note(item)}
    return _NOTE.sub("", value) if isinstance(value, str) else value


def _is_note(value):
    text = value["text"] if isinstance(value, dict) and value.keys() == {"text"} else value
    return isinstance(text, str) and _NOTE.fullmatch(text) is not None


def reply_changes(record, answer):
    """A stream must have the same events in the same order, and any other reply the same JSON."""
    if answer.status != record["status"]:
        return {"status": [answer.status, answer.body[:240]]}
    recorded, given = (dict(enumerate(chunks_of(body))) for body in (record["body"], answer.body))
    return dict(list(differences(recorded, given).items())[:1])


def lacks_only_copies(record, answer):
    """Whether the reply says all that the recording does, in fewer calls."""
    if answer.status != 200:
        return False
    recorded, given = meaning(record), read(record["api"], answer.body)
    has_fewer = len(given.get("calls", ())) < len(recorded.get("calls", ()))
    return has_fewer and _each_call_once(recorded) == _each_call_once(given)


def _each_call_once(said):
    calls = said.get("calls", [])
    return said | {"calls": [call for at, call in enumerate(calls) if call not in calls[:at]]}


def assembly_changes(record, answer):
    if answer.status != 200 or len(chunks_of(answer.body)) != 1:
        return {"status": [answer.status, answer.body[:240]]}
    return differences(meaning(record), read(record["api"], answer.body))


def is_good_stream(record):
    return record["status"] == 200 and is_streamed(record["path"], record["request"])


def differences(expected, found):
    keys = dict.fromkeys((*expected, *found))
    written = {key: [_written(each, key) for each in (expected, found)] for key in keys}
    return {key: _excerpts(*both) for key, both in written.items() if both[0] != both[1]}


def _written(table, key):
    return json.dumps(table[key], sort_keys=True) if key in table else "(absent)"


def _excerpts(expected, found):
    """Both values, from a little before the place where they part."""
    at = next((at for at, (a, b) in enumerate(zip(expected, found, strict=False)) if a != b), 0)
    start = max(at - 60, 0)
    return {"expected": expected[start : start + 240], "found": found[start : start + 240]}
