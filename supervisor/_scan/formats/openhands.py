"""The events of the OpenHands SDK."""

from collections.abc import Iterator

from supervisor._scan.formats.base import Json, Reader, as_object


def _sniff(record: Json) -> bool:
    return isinstance(record.get("kind"), str) and "source" in record and "messages" not in record


def _read(events: list[Json]) -> Iterator[Json]:
    """Actions that share a response id are one reply's parallel calls. Bookkeeping events are left out."""
    reply: Json | None = None
    response = None
    for event in events:
        kind = event["kind"]
        stamp = {"timestamp": event.get("timestamp")}
        if kind == "ActionEvent":
            recorded = as_object(event.get("tool_call"))
            function = recorded.get("function") or {
                "name": event.get("tool_name"),
                "arguments": recorded.get("arguments", event.get("action")),
            }
            if reply is None or not response or event.get("llm_response_id") != response:
                if reply:
                    yield reply
                thought = {
                    "content": event.get("thought"),
                    "reasoning_content": event.get("reasoning_content"),
                }
                reply = {"role": "assistant", "tool_calls": [], **thought, **stamp}
                response = event.get("llm_response_id")
            reply["tool_calls"].append({"id": event.get("tool_call_id"), "function": function})
            continue
        if kind == "MessageEvent":
            message = as_object(event.get("llm_message"))
        elif kind in ("ObservationEvent", "AgentErrorEvent", "UserRejectObservation"):
            seen = as_object(event.get("observation"))
            refusal = event.get("error") or event.get("rejection_reason")
            message = {
                "role": "tool",
                "tool_call_id": event.get("tool_call_id"),
                "content": refusal or seen.get("content", seen),
                "is_error": bool(refusal or seen.get("is_error")),
            }
        else:
            continue
        if reply:
            yield reply
        reply = None
        yield message | stamp
    if reply:
        yield reply


EVENTS = Reader(sniff=_sniff, read=_read, itemised=True)
