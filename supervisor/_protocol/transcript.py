"""The history as providers see it."""

from msgspec.structs import replace

from supervisor.messages import Message, Part, Text, ToolCall, ToolResult

_NO_RESULT = "No result was recorded for this call."
_GO_ON = "Continue."
_NOTES_PER_MESSAGE = 2  # a pile of notes is itself a pattern that a model will continue


def result_message(result: ToolResult) -> Message:
    parts: tuple[Part, ...] = (Text(result.text), *result.images)
    content = parts if result.images else result.text
    return Message("tool", content, result.call.id, result.is_error, result.call.name)


class Transcript:
    """Keeps a history valid, and its past fixed.

    A note joins the newest user or tool message, as its last part, since that is the one place that
    every chat template accepts. Once a reply follows that message, it never changes again.
    """

    def __init__(self) -> None:
        self.messages: list[Message] = []
        self.unanswered: dict[str, ToolCall] = {}
        self.note: str | None = None
        """Goes with the next request. A later note replaces one that was not yet sent."""
        self._notes_on_last = 0

    def add(self, message: Message) -> None:
        if message.role != "tool":
            self._close_calls()
            self.unanswered = {call.id: call for call in message.tool_calls}
        elif self.unanswered.pop(message.tool_call_id or "", None) is None:
            # Its call was trimmed away, and providers refuse a result without one.
            self._close_calls()
            message = Message("user", (Text("The result of an earlier tool call:"), *message.parts))
        self.messages.append(message)
        self._notes_on_last = 0

    def rewind(self, length: int) -> None:
        """Drop all but the first `length` messages."""
        del self.messages[length:]
        answered = set()
        self.unanswered = {}
        for message in reversed(self.messages):
            if message.role != "tool":
                self.unanswered = {call.id: call for call in message.tool_calls if call.id not in answered}
                break
            answered.add(message.tool_call_id)

    def for_request(self) -> tuple[Message, ...]:
        self._close_calls()
        if not self.messages or self.messages[-1].role not in ("user", "tool"):
            # A trailing reply would be a prefill, which some providers refuse and others continue.
            self.add(Message("user", _GO_ON))
        if self.note and self._notes_on_last < _NOTES_PER_MESSAGE:
            last = self.messages[-1]
            self.messages[-1] = replace(last, content=(*last.parts, Text(self.note)))
            self._notes_on_last += 1
        self.note = None
        return tuple(self.messages)

    def _close_calls(self) -> None:
        for call in tuple(self.unanswered.values()):
            self.add(result_message(ToolResult(call, _NO_RESULT, is_error=True)))
