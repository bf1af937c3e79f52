"""What is known of the calls that the history has no result for yet."""

from msgspec.structs import replace

from supervisor._events.recorder import Recorder
from supervisor._journal.records import Intent
from supervisor.messages import ToolCall, ToolResult


class PendingToolCalls:
    """A call is recorded before it runs, and again with its result. One with no record never began."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._keys: dict[str, int] = {}
        self.known: dict[str, Intent] = {}

    def restore(self, intents: list[Intent]) -> None:
        self.known = {intent.call.id: intent for intent in intents}
        self._keys = {call: key for key, call in enumerate(self.known)}

    def put(self, call: ToolCall, result: ToolResult | None = None, child: str | None = None) -> None:
        self.known[call.id] = Intent(call, result, child)
        key = self._keys.setdefault(call.id, len(self._keys))
        self._recorder.put("call", key, Intent(call, result and replace(result, value=None), child))

    def result(self, call: ToolCall) -> ToolResult | None:
        return self.known[call.id].result if call.id in self.known else None

    def clear(self) -> None:
        if self.known:
            self.known, self._keys = {}, {}
            self._recorder.drop("call")
