"""Reads LangChain's messages, and joins notes to them."""

from collections.abc import Collection, Sequence
from typing import TypeVar

from langchain_core.messages import (
    AIMessage,
    AnyMessage,
    BaseMessage,
    HumanMessage,
    SystemMessage,
    ToolMessage,
)
from msgspec.structs import replace

from supervisor._guard.hosted import Reply
from supervisor._wire.finish import read_finish
from supervisor.integrations._frameworks.content import as_json, read_input, read_output
from supervisor.integrations._frameworks.conversations import Entry
from supervisor.integrations._frameworks.notes import Carried, joined, place_notes
from supervisor.messages import Message, Reasoning, Role, Text, ToolCall

M = TypeVar("M", bound=BaseMessage)

_CALL_BLOCKS = ("tool_call", "tool_call_chunk", "invalid_tool_call", "tool_use", "function_call")
_FINISH_FIELDS = ("finish_reason", "stop_reason", "stopReason", "done_reason")
_ROLES: dict[str, Role] = {"system": "system", "developer": "system", "assistant": "assistant"}


def read_history(messages: Sequence[BaseMessage], output_tools: Collection[str] = ()) -> list[Entry]:
    """A call of one of the `output_tools` is read as an answer, unless it had to be made again."""
    entries = []
    answers: set[str | None] = set()
    for at, message in enumerate(messages):
        if isinstance(message, AIMessage):
            rest = (messages[later] for later in range(at + 1, len(messages)))
            following = next((each for each in rest if not isinstance(each, ToolMessage)), None)
            accepted = output_tools if following and not isinstance(following, AIMessage) else ()
            answers = {call["id"] for call in message.tool_calls if call["name"] in accepted}
            entries.append(Entry(read_reply(message, accepted).message, message.id))
        elif not isinstance(message, ToolMessage):
            role = _ROLES.get(getattr(message, "role", ""), "user")
            role = "system" if isinstance(message, SystemMessage) else role
            entries.append(Entry(Message(role, read_input(message.content))))
        elif message.tool_call_id not in answers:
            parts, failed = read_input(message.content), message.status == "error"
            entries.append(Entry(Message("tool", parts, message.tool_call_id, failed)))
    return entries


def read_reply(message: AIMessage, output_tools: Collection[str] = ()) -> Reply:
    parts, is_all = read_output(message.content, _CALL_BLOCKS)
    extras, metadata = message.additional_kwargs, message.response_metadata
    if (
        isinstance(thought := extras.get("reasoning_content"), str)
        and not Message("assistant", (*parts,)).reasoning
    ):
        parts.insert(0, Reasoning(thought))
    for call in message.tool_calls:
        arguments = as_json(call["args"])
        is_answer = call["name"] in output_tools
        parts.append(Text(arguments) if is_answer else ToolCall(call["id"] or "", call["name"], arguments))
        is_all &= not is_answer
    is_all &= not (message.invalid_tool_calls or any(map(extras.get, ("audio", "refusal", "function_call"))))
    word = next(filter(None, map(metadata.get, _FINISH_FIELDS)), "")
    finish = "length" if metadata.get("status") == "incomplete" else read_finish(str(word).lower())
    reply = Reply(message=Message("assistant", tuple(parts)), finish=finish)
    return reply if is_all else replace(reply, is_free_form=False)


def carried_by(message: BaseMessage) -> Carried | None:
    return Carried.read(message.response_metadata) if isinstance(message, AIMessage) else None


def with_notes(messages: Sequence[AnyMessage], retry_notes: Sequence[str]) -> list[AnyMessage]:
    """A note that follows a reply, such as another agent's, is a message of its own."""
    noted = list(messages)
    for at, note in reversed(place_notes([carried_by(each) for each in messages], retry_notes).items()):
        if isinstance(noted[at], AIMessage):
            noted.insert(at + 1, HumanMessage(note))
        else:
            noted[at] = with_note(noted[at], note)
    return noted


def with_note(message: M, note: str) -> M:
    return message.model_copy(update={"content": joined(message.content, note)})


def refusal(call_id: str | None, tool: str, note: str) -> ToolMessage:
    return ToolMessage(note, tool_call_id=call_id or "", name=tool, status="error")
