"""The latest part of a conversation: what the monitors may look back on, and what a journal is told."""

from msgspec import Struct

from supervisor._guard.intervention import Intervention
from supervisor._hooks.options import Options
from supervisor.events import Loopy
from supervisor.messages import Message, ToolCall

_KEPT_CHARS = 200_000
_KEPT_ENTRIES = 200
_RECENT_REPLIES = 8


class Said(Struct, frozen=True, tag="said", omit_defaults=True):
    """A prompt, a reply with the `loopy` that followed it, or a result."""

    message: Message
    time: float
    loopy: Loopy | None = None
    blocked: bool = False


class Found(Struct, frozen=True, tag="found"):
    """An intervention in the reply that comes next, or one that `is_after` the results of the last."""

    intervention: Intervention
    time: float
    is_after: bool = False
    denied: ToolCall | None = None
    halt: str | None = None
    tool: str | None = None


class Reopened(Struct, frozen=True, tag="reopened"):
    time: float


Entry = Said | Found | Reopened


class Report(Struct, frozen=True, kw_only=True):
    """Entries on their way to the journal."""

    options: Options
    run: str
    model: str | None
    preset: str
    entries: list[Entry]
    is_last: bool


class Transcript(Struct):
    """`prompt` is the latest that has been dropped from `entries`, which the monitors still need."""

    entries: list[Entry] = []
    prompt: Said | None = None
    hidden: int = 0
    """How many of the entries a compaction has taken from the model."""
    reported: int = 0
    """How many of them the journal has been sent."""
    is_journalled: bool = False

    def add(self, entry: Entry) -> None:
        self.entries.append(entry)

    def hide(self) -> None:
        self.hidden = len(self.entries)

    def visible(self) -> list[Message]:
        """It is never empty, since to the monitors an empty history is one that is not known."""
        opening = self.prompt.message if self.prompt else Message("system")
        return [opening, *(each.message for each in self.entries[self.hidden :] if isinstance(each, Said))]

    def batch_with(self, reply: Message) -> Message | None:
        """The latest of the last few replies that ran this one's call."""
        [call] = reply.tool_calls
        ran = [each.message for each in self.entries if isinstance(each, Said) and not each.blocked]
        for old in [message for message in reversed(ran) if message.role == "assistant"][:_RECENT_REPLIES]:
            if any((each.name, each.arguments) == (call.name, call.arguments) for each in old.tool_calls):
                return old
        return None

    def take_unreported(self, *, at_a_pause: bool) -> list[Entry]:
        """Return what the journal should now be sent, and then drop the oldest entries.

        Only a conversation with an intervention is journalled. From then on, none of it is left out.
        """
        excess, new = self._excess(), self.entries[self.reported :]
        is_due = self.is_journalled and (at_a_pause or excess > self.reported)
        if is_due or any(isinstance(each, Found) for each in new):
            new = [self.prompt, *new] if self.prompt and not self.is_journalled else new
            self.reported, self.is_journalled = len(self.entries), True
        else:
            new = []
        prompts = [each for each in self.entries[:excess] if _role(each) == "user"]
        self.prompt = prompts[-1] if prompts and isinstance(prompts[-1], Said) else self.prompt
        del self.entries[:excess]
        self.hidden, self.reported = max(self.hidden - excess, 0), max(self.reported - excess, 0)
        return new

    def _excess(self) -> int:
        """How many entries are too old. A reply goes with its results, and the last always stays."""
        size, excess = 0, None
        for at in reversed(range(len(self.entries))):
            entry = self.entries[at]
            if isinstance(entry, Said):
                size += len(entry.message.text) + sum(len(c.arguments) for c in entry.message.tool_calls)
            if excess is not None and (size > _KEPT_CHARS or len(self.entries) - at > _KEPT_ENTRIES):
                return excess
            if _role(entry) in ("user", "assistant"):
                excess = at
        return 0


def _role(entry: Entry) -> str | None:
    return entry.message.role if isinstance(entry, Said) else None
