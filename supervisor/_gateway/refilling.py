"""Gives a node that was stored without its text that text back, from the history that a client has sent.

So the monitors' evidence outlives a restart, with the times at which it was seen. What the client never had,
such as a note or a blocked call, does not come back, and nor does what it has trimmed.
"""

from collections.abc import Iterator
from functools import cached_property

from msgspec.structs import replace

from supervisor._gateway.client_history import ClientHistory
from supervisor._guard.history import after_last_reply
from supervisor._guard.keys import content_key
from supervisor._journal.records import Node
from supervisor.detect._types import Committed, Observation, Prompt, Results
from supervisor.messages import Message, ToolCall, ToolResult


class Refiller:
    """It must be given a node before that node's parent."""

    def __init__(self, history: ClientHistory) -> None:
        self._history = history
        self._ends: dict[str | None, int] = {}
        """By a node's key, the position that its reply must come before. So no reply is counted twice."""

    def refill(self, key: str, node: Node) -> Node:
        if node.call_ids is None:
            return node
        end = self._ends.get(key, len(self._history.messages))
        at = self._position(node, end)
        self._ends[node.parent] = end if at is None else at
        if at is None:
            calls = tuple(ToolCall(id_, "", "") for id_ in node.call_ids)
            return replace(node, messages=(Message("assistant", calls),))
        reply = self._history.messages[at]
        seen = (*_before(self._history, at, node), Committed(reply, node.state.clock))
        return replace(node, messages=(reply,), evidence=seen)

    def _position(self, node: Node, end: int) -> int | None:
        """Find its reply after its own request, or else last before `end`. Call ids alone may be reused."""
        messages = self._history.messages

        def has_content(at: int) -> bool:
            return content_key(messages[at], node.request) == node.content

        if (at := self._replies.get(node.request, end)) < end:
            ids = tuple(call.id for call in messages[at].tool_calls)
            return at if ids == node.call_ids or has_content(at) else None
        at = after_last_reply(messages, end) - 1
        return at if at >= 0 and node.request != self._history.keys[-1] and has_content(at) else None

    @cached_property
    def _replies(self) -> dict[str, int]:
        """Their positions, by the keys of their requests."""
        return {self._history.keys[at - 1]: at for at in self._history.replies(1)}


def _before(history: ClientHistory, at: int, node: Node) -> Iterator[Observation]:
    """Yield what came between the reply at that position and the one before it."""
    start = after_last_reply(history.messages, at)
    between, time = [history.messages[each] for each in range(start, at)], node.state.clock
    answers = {each.tool_call_id: each for each in between if each.role == "tool"}
    calls = [call for call in history.messages[start - 1].tool_calls if call.id in answers] if start else []
    if calls:
        yield Results(tuple(ToolResult(c, answers[c.id].text, answers[c.id].is_error) for c in calls), time)
    yield from (Prompt(each.text, node.state.ladder.person, time) for each in between if each.role == "user")
