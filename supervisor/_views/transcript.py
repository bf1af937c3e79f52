"""Messages as JSON data, and what was repeated in them."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from supervisor._guard.notes import is_note, without_notes
from supervisor._journal.records import Quarantined
from supervisor._turn.transcript import DENIED, EXPIRED, STAND_INS
from supervisor.detect import call_signature
from supervisor.events import LoopDetected
from supervisor.messages import Channel, Image, Message, Text, ToolCall

LOOK_BACK = 80
"""How many messages before an intervention are searched for what it found repeated."""
TEXT_CHARS = 20_000
OF_ONE_REPLY = ("denied_call", "circular_delegation")
"""The kinds of finding that rest on the calls of one reply, and on what other runs of its family did."""
_DENIALS = (DENIED, EXPIRED)
_CALLS = 5
_REPLIES = 8
_RESULT_CHARS = 2000


def clip(text: str, chars: int = TEXT_CHARS) -> str:
    if len(text) <= chars:
        return text
    return f"{text[: chars // 2]}\n[{len(text) - chars:,} characters left out]\n{text[-(chars // 2) :]}"


def by_supervisor(message: Message) -> bool:
    """Whether it is a note, or stands in for the result of a call that did not run."""
    text = without_notes(message).text
    stands_in = message.is_error and (text in STAND_INS or is_denial(message))
    return message.role != "assistant" and (is_note(text) or stands_in)


def is_denial(message: Message) -> bool:
    """Whether it tells the model that a person denied a call, or gave no answer in time."""
    return message.is_error and message.text.startswith(_DENIALS)


def message_fields(messages: Sequence[Message], start: int) -> list[dict[str, Any]]:
    return [_message(message, position) for position, message in enumerate(messages, start)]


def repeated(
    found: LoopDetected, messages: Sequence[Message], dropped: Quarantined | None = None
) -> dict[str, Any]:
    """What an intervention was about. `messages` end with the reply at fault, unless that was `dropped`."""
    replies = [message for message in messages if message.role == "assistant"]
    if dropped:
        channel, text = dropped.channel, dropped.attempt
    else:
        channel = found.channel or "text"
        text = channel_text(replies[-1], channel, found.offset) if replies else ""
    earlier = [reply.text for reply in (replies if dropped else replies[:-1]) if reply.text]
    of_words = found.monitor == "stream" or (found.monitor == "turn" and found.kind != "duplicate_calls")
    return {
        "channel": channel,
        "text": clip(text),
        "quarantined": dropped and clip(dropped.text),
        "earlier": [clip(text, _RESULT_CHARS) for text in earlier[-_REPLIES:]],
        "calls": [] if dropped or of_words else _repeated_calls(found, messages, replies),
    }


def channel_text(reply: Message, channel: Channel | None, offset: int | None) -> str:
    """The text that a stream finding is about. Of several calls, that is the first one long enough."""
    if channel == "arguments":
        return next((call.arguments for call in reply.tool_calls if len(call.arguments) >= (offset or 0)), "")
    return reply.reasoning if channel == "reasoning" else reply.text


def _message(message: Message, position: int) -> dict[str, Any]:
    own = without_notes(message)
    return {
        "position": position,
        "role": message.role,
        "text": clip(own.text),
        "reasoning": clip(own.reasoning),
        "calls": [_call(call, TEXT_CHARS) | {"id": call.id} for call in own.tool_calls],
        "images": sum(isinstance(part, Image) for part in own.parts),
        "call_id": message.tool_call_id,
        "tool": message.name if message.role == "tool" else None,
        "is_error": message.is_error,
        "by_supervisor": by_supervisor(message),
        "is_denial": is_denial(message),
        "notes": [part.text for part in message.parts[len(own.parts) :] if isinstance(part, Text)],
    }


def _call(call: ToolCall, chars: int) -> dict[str, Any]:
    return {"tool": call.name, "arguments": clip(call.arguments, chars), "signature": call_signature(call)}


def _repeated_calls(
    found: LoopDetected, messages: Sequence[Message], replies: Sequence[Message]
) -> list[dict[str, Any]]:
    """Describe one period of a cycle: the calls from the previous copy of the last batch to that batch."""
    if not replies or not replies[-1].tool_calls:
        return []
    signatures = [[call_signature(call) for call in reply.tool_calls] for reply in replies]
    times = Counter(each for batch in signatures for each in batch)
    period = next((n for n in range(1, min(len(replies), 9)) if signatures[-1 - n] == signatures[-1]), 0)
    latest: dict[str, tuple[ToolCall, str | None]] = {}
    awaited: dict[str, str] = {}
    batches = iter(signatures)
    for message in messages:
        if message.role == "assistant":  # Ids are unique only within a reply.
            awaited = {}
            for call, signature in zip(message.tool_calls, next(batches), strict=True):
                awaited[call.id] = signature
                latest.setdefault(signature, (call, None))
        elif (key := awaited.get(message.tool_call_id or "")) and not by_supervisor(message):
            latest[key] = latest[key][0], without_notes(message).text
    # Calls that differ a little each time have no period, so the last few show their likeness.
    last = 1 if found.kind in OF_ONE_REPLY else period or 3
    shown = list(dict.fromkeys(each for batch in signatures[-last:] for each in batch))
    if any(times[each] > 1 for each in signatures[-1]):  # New calls beside them are not at fault.
        shown = [each for each in shown if times[each] > 1]
    return [
        _call(call, _RESULT_CHARS)
        | {"times": times[signature], "result": result and clip(result, _RESULT_CHARS)}
        for signature in shown[-_CALLS:]
        for call, result in [latest[signature]]
    ]
