"""The history as providers see it."""

from collections.abc import Sequence

from msgspec.structs import replace

from supervisor._events.recorder import Recorder
from supervisor._guard.intervention import BATCH_BLOCKED
from supervisor._journal.records import View
from supervisor._turn.compaction import tokens
from supervisor.messages import Message, Part, Text, ToolCall, ToolResult

NO_RESULT = "No result was recorded for this call."
INTERRUPTED = "Not run, because the agent was interrupted first."
STEERED = "Not run, because a person has sent new instructions."
STAND_INS = (NO_RESULT, BATCH_BLOCKED, INTERRUPTED, STEERED)
DENIED = "Not run: approval was denied."
EXPIRED = "Not run: it needs a person's approval, and no one gave it in time."
GO_ON = "Continue."
_NOTES_PER_MESSAGE = 2  # a pile of notes is itself a pattern that a model will continue


def result_message(result: ToolResult) -> Message:
    parts: tuple[Part, ...] = (Text(result.text), *result.images)
    content = parts if result.images else result.text
    return Message("tool", content, result.call.id, result.is_error, result.call.name)


class Transcript:
    """Keeps a history valid, and its past fixed.

    A note joins the newest user or tool message, as its last part, since that is the one place that
    every chat template accepts. Once a reply follows that message, it never changes again. The journal's
    positions count every message, with those that compaction has removed.
    """

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self.messages: list[Message] = []
        self.tokens = 0
        """An estimate of `messages`."""
        self.length = 0
        """How many messages there would be without compaction."""
        self.compacted = 0
        """How many of those the last compaction covered."""
        self.unanswered: dict[str, ToolCall] = {}
        self.notes_on_last = 0

    @property
    def position(self) -> int:
        """Where the journal will have the next message."""
        return self.length

    def add(self, message: Message) -> None:
        if message.role != "tool":
            self._close_calls()
            self.unanswered = {call.id: call for call in message.tool_calls}
        elif self.unanswered.pop(message.tool_call_id or "", None) is None:
            # Its call was trimmed away, and providers refuse a result without one.
            self._close_calls()
            message = Message("user", (Text("The result of an earlier tool call:"), *message.parts))
        self.messages.append(message)
        self.tokens += tokens([message])
        self.length += 1
        self.notes_on_last = 0
        self._store_added(message)

    def rewind(self, length: int) -> None:
        """Drop all but the first `length` messages. That must be none, or all that were compacted."""
        assert not 0 < length < self.compacted
        count = len(self.messages) - (self.length - length) if length else 0
        left = self.tokens - tokens(self.messages[count:]) if count else 0
        self._store_rewound(length)
        self.restore(self.messages[:count], length, min(self.compacted, length), left)

    def copy(self, other: "Transcript") -> None:
        self.restore(other.messages, other.length, other.compacted, other.tokens)

    def compact(self, messages: Sequence[Message]) -> None:
        """Let `messages` stand for all so far."""
        self.restore(messages, self.length, self.length)
        self._record_view(self.messages, self.length)

    def rewrite(self, messages: Sequence[Message]) -> None:
        """Put another version of each message in its place."""
        in_view = len(messages) - (self.length - self.compacted)
        if in_view:
            self._record_view(messages[:in_view], self.compacted)
        for at in range(in_view, len(messages)):
            if messages[at] is not self.messages[at]:
                self._recorder.put("message", self.compacted + at - in_view, messages[at])
        self.restore(messages, self.length, self.compacted)

    def restore(
        self, messages: Sequence[Message], length: int, compacted: int, size: int | None = None
    ) -> None:
        """`size` is the messages' tokens, if those are known."""
        self.messages, self.tokens = list(messages), tokens(messages) if size is None else size
        self.length, self.compacted = length, compacted
        answered = set()
        self.unanswered = {}
        for message in reversed(self.messages):
            if message.role != "tool":
                self.unanswered = {call.id: call for call in message.tool_calls if call.id not in answered}
                break
            answered.add(message.tool_call_id)

    def make_ready(self, note: str | None) -> None:
        """Bring the history into the form in which it is sent, with any note at its end."""
        self._close_calls()
        if not self.messages or self.messages[-1].role not in ("user", "tool"):
            # A trailing reply would be a prefill, which some providers refuse and others continue.
            self.add(Message("user", GO_ON))
        if note and self.notes_on_last < _NOTES_PER_MESSAGE:
            self.append_to_last([note])

    def append_to_last(self, notes: Sequence[str]) -> None:
        last = self.messages[-1]
        self.messages[-1] = noted = replace(last, content=(*last.parts, *map(Text, notes)))
        self.tokens += tokens([noted]) - tokens([last])
        self.notes_on_last += len(notes)
        self._store_notes(notes)

    def store_context(self, intervention: int) -> None:
        """Record which messages led to an intervention. Here, its event's position says it all."""

    def _store_added(self, message: Message) -> None:
        self._recorder.put("message", self.length - 1, message)

    def _store_notes(self, notes: Sequence[str]) -> None:
        if self.compacted == self.length:
            self._record_view(self.messages, self.length)
        else:
            self._recorder.put("message", self.length - 1, self.messages[-1])

    def _store_rewound(self, length: int) -> None:
        self._recorder.drop_from("message", length)
        if self.compacted > length:
            self._record_view((), 0)

    def _record_view(self, messages: Sequence[Message], length: int) -> None:
        self._recorder.put("view", 0, View(tuple(messages), length))

    def _close_calls(self) -> None:
        for call in tuple(self.unanswered.values()):
            self.add(result_message(ToolResult(call, NO_RESULT, is_error=True)))
