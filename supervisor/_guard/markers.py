"""What the person is told about an intervention."""

from collections.abc import Callable

from msgspec.structs import replace

from supervisor.detect._patterns import lazy_pattern
from supervisor.messages import Marker, Message, Text

REPEAT = Marker("[This reply repeats an earlier one.]", "repeat")
HALT = Marker("[The agent was stopped, and needs a message from you.]", "halt")
GOING_ON = "[A loop was cut short. The reply goes on from before it.]"

MakeMarker = Callable[[str, bool], Marker]
"""Takes the provider of the next attempt, and whether that provider also made the last one."""

_NEW_ATTEMPT = lazy_pattern(
    r"\[(?:A loop was cut short|A provider failed)\. [^\n]{1,200}? is (?:taking over|trying again)\.\]"
)
_GOING_ON = lazy_pattern(
    r"\[A loop was cut short\. The reply goes on from before it\.\]"
    r"|\n\n\[The last (\d{1,9}) characters were a loop\. The reply goes on from before them\.\](?:\n\n)?"
)


def after_loop(provider: str, is_same: bool) -> Marker:
    return Marker(f"[A loop was cut short. {_who_is_next(provider, is_same)}]", "loop", provider)


def after_fault(provider: str, is_same: bool) -> Marker:
    return Marker(f"[A provider failed. {_who_is_next(provider, is_same)}]", "provider_failed", provider)


def _who_is_next(provider: str, is_same: bool) -> str:
    return f"{provider} is trying again." if is_same else f"{provider} is taking over."


def going_on(surplus: int) -> MakeMarker:
    """For a reply that is continued. `surplus` is how much of the loop the consumer cannot erase.

    The count is in the text, so that `own_words` can take the loop out of a history that comes back.
    """
    counted = f"[The last {surplus} characters were a loop. The reply goes on from before them.]"
    return lambda provider, _is_same: Marker(counted if surplus > 0 else GOING_ON, "loop", provider)


def own_words(shown: str) -> str:
    """Reduce all that a consumer was shown to the model's words: no markers, and no dropped attempts."""
    if "[" not in shown:
        return shown
    said, *later = _GOING_ON.split(_NEW_ATTEMPT.split(shown)[-1])
    for surplus, rest in zip(later[::2], later[1::2], strict=True):
        said = said[: max(len(said) - int(surplus or 0), 0)] + rest
    said = said.replace(REPEAT.text, "").replace(HALT.text, "")
    return shown if said == shown else said.strip()


def without_markers(message: Message) -> Message:
    if message.role != "assistant" or (said := own_words(message.text)) == message.text:
        return message
    others = (part for part in message.parts if not isinstance(part, Text))
    return replace(message, content=(*([Text(said)] if said else []), *others))
