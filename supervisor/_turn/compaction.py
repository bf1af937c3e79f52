"""Making a history fit a context window, with no model's help."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from supervisor._guard.notes import is_note
from supervisor.messages import Image, Message, Reasoning, Text, ToolCall, ToolSchema

BYTES_PER_TOKEN = 4
IMAGE_TOKENS = 1200
_MESSAGE_TOKENS = 4
_SHORT_RESULT_TOKENS = 60

GAP = Message("user", "(Some earlier steps were removed here, to fit the context window.)")
_REMOVED = "(This result was removed to fit the context window.)"
_CLIPPED = "\n(The middle of this result was removed to fit the context window.)\n"

Unit = list[Message]
"""Messages that stay or go together: a reply with its results, or any other message alone."""


def estimate(text: str) -> int:
    """Tokens in a text. Bytes follow them across scripts better than characters do."""
    size = len(text) if text.isascii() else len(text.encode(errors="replace"))
    return -(-size // BYTES_PER_TOKEN)


def tokens(messages: Iterable[Message]) -> int:
    total = 0
    for message in messages:
        total += _MESSAGE_TOKENS
        if isinstance(message.content, str):
            total += estimate(message.content)
            continue
        for part in message.content:
            if isinstance(part, Image):
                total += IMAGE_TOKENS
            else:
                total += estimate(part.name + part.arguments if isinstance(part, ToolCall) else part.text)
    return total


def schema_tokens(tools: Iterable[ToolSchema]) -> int:
    return sum(estimate(f"{tool.name}{tool.description}{tool.parameters}") for tool in tools)


def compact(messages: Sequence[Message], target: int, limit: int, room: int = 0) -> list[Message] | None:
    """Shrink a history toward `target` tokens, or return None if it cannot be brought under `limit`.

    The instructions, the task, the latest request and the last step always stay. What goes, oldest first
    and only as far as needed: old results' text, then old tool steps, then all else that is old, and at
    last the middle of the newest results, unless the history then fits in `room`.
    """
    units = _units(messages)
    fixed = _fixed(units)
    sizes = [tokens(unit) for unit in units]
    dropped, gap = GAP in messages, tokens([GAP])
    size = sum(sizes) + gap * dropped
    excess = sum(sizes) + gap - target
    old = [at for at in range(len(units) - _recent(sizes, target // 2)) if at not in fixed]
    for at in old:
        if excess > 0 and (lighter := [_without_bulk(message) for message in units[at]]) != units[at]:
            excess -= sizes[at]
            units[at], sizes[at] = lighter, tokens(lighter)
            excess += sizes[at]

    steps = (at for at in old if units[at][0].tool_calls)
    for at in (*steps, *(at for at in range(len(units)) if at not in fixed)):
        if excess > 0 and units[at]:
            excess, units[at], dropped = excess - sizes[at], [], True
    if (excess := excess - max(room - target, 0)) > 0:
        _clip_results(units, excess)

    if dropped:
        units.insert(_task(units) + 1, [GAP])
    # Signed thinking is bound to all that came before it.
    kept = [replace(each, origin=None) if each.origin else each for unit in units for each in unit]
    return kept if tokens(kept) < min(limit, size) else None


def _units(messages: Sequence[Message]) -> list[Unit]:
    units: list[Unit] = []
    for message in messages:
        if message.role == "tool" and units:
            units[-1].append(message)
        elif message != GAP:
            units.append([message])
    return units


def _task(units: list[Unit]) -> int:
    return next((at for at, unit in enumerate(units) if unit and unit[0].role == "user"), 0)


def _fixed(units: list[Unit]) -> set[int]:
    roles = [unit[0].role for unit in units]
    requests = [at for at, role in enumerate(roles) if role == "user" and not is_note(units[at][0].text)]
    steps = [at for at, role in enumerate(roles) if role == "assistant"]
    # The model has yet to see whatever follows its last reply.
    unseen = (
        range(steps[-1] + (not units[steps[-1]][0].tool_calls), len(units)) if steps else range(len(units))
    )
    return {*(at for at, role in enumerate(roles) if role == "system"), _task(units), *requests[-1:], *unseen}


def _recent(sizes: list[int], room: int) -> int:
    """How many of the newest units fit in `room`."""
    for count, size in enumerate(reversed(sizes)):
        if (room := room - size) < 0:
            return count
    return len(sizes)


def _without_bulk(message: Message) -> Message:
    if message.role == "tool":
        is_bulky = message.content != _REMOVED and tokens([message]) > _SHORT_RESULT_TOKENS
        return replace(message, content=_REMOVED) if is_bulky else message
    if message.reasoning and (message.text or message.tool_calls):
        return replace(message, content=tuple(p for p in message.parts if not isinstance(p, Reasoning)))
    return message


def _clip_results(units: list[Unit], excess: int) -> None:
    places = [(unit, at) for unit in units for at, message in enumerate(unit) if message.role == "tool"]
    places.sort(key=lambda place: estimate(place[0][place[1]].text))
    room = sum(estimate(unit[at].text) for unit, at in places) - excess
    for done, (unit, at) in enumerate(places):
        text = unit[at].text
        share = max(room // (len(places) - done), _SHORT_RESULT_TOKENS)
        if (size := estimate(text)) > share:
            half = len(text) * (share - estimate(_CLIPPED)) // size // 2
            images = (part for part in unit[at].parts if isinstance(part, Image))
            unit[at] = replace(unit[at], content=(Text(text[:half] + _CLIPPED + text[-half:]), *images))
        room -= min(size, share)
