"""Reads Pydantic AI's messages, and joins notes to them."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any

from pydantic_ai import messages as ai

from supervisor._guard.hosted import Reply
from supervisor._wire.finish import read_finish
from supervisor.integrations._frameworks.content import as_json, attachment, own_text
from supervisor.integrations._frameworks.conversations import Entry
from supervisor.integrations._frameworks.notes import Carried, joined, place_notes
from supervisor.messages import Message, Part, Reasoning, Text, ToolCall


def read_history(messages: Sequence[ai.ModelMessage], output_tools: Collection[str]) -> list[Entry]:
    """The framework's own feedback and records are left out, since neither a person nor a tool wrote them."""
    instructions = getattr(messages[-1], "instructions", None) if messages else None
    entries = [Entry(Message("system", instructions))] if instructions else []
    for message in messages:
        if isinstance(message, ai.ModelResponse):
            entries.append(Entry(read_reply(message, output_tools).message, message.provider_response_id))
        else:
            entries += map(Entry, _read_request(message, output_tools))
    return entries


def read_reply(response: ai.ModelResponse, output_tools: Collection[str]) -> Reply:
    """A call of one of the `output_tools` is read as the answer that it is."""
    parts: list[Part] = []
    is_free_form = True
    for part in response.parts:
        if isinstance(part, ai.TextPart):
            parts.append(Text(part.content))
        elif isinstance(part, ai.ThinkingPart):
            parts.append(Reasoning(part.content))
        elif isinstance(part, ai.ToolCallPart) and part.tool_name not in output_tools:
            parts.append(ToolCall(part.tool_call_id, part.tool_name, as_json(part.args or {})))
        else:
            is_free_form = False
            parts += [Text(as_json(part.args or {}))] if isinstance(part, ai.ToolCallPart) else []
    finish = read_finish(response.finish_reason)
    return Reply(message=Message("assistant", tuple(parts)), finish=finish, is_free_form=is_free_form)


def with_notes(messages: list[ai.ModelMessage], retry_notes: Sequence[str]) -> list[ai.ModelMessage]:
    carried = [
        Carried.read(each.metadata) if isinstance(each, ai.ModelResponse) else None for each in messages
    ]
    noted = list(messages)
    for at, note in place_notes(carried, retry_notes).items():
        if isinstance(request := noted[at], ai.ModelRequest):
            noted[at] = replace(request, parts=_with_note(list(request.parts), note))
    return noted


def _read_request(request: ai.ModelRequest, output_tools: Collection[str]) -> Iterator[Message]:
    for part in request.parts:
        if isinstance(part, ai.SystemPromptPart):
            yield Message("system", part.content)
        elif isinstance(part, ai.UserPromptPart):
            yield Message("user", _read_content(part.content))
        elif isinstance(part, ai.SpeechPart):
            yield Message("user", part.content)
        elif isinstance(part, ai.ToolReturnPart) and part.tool_name not in output_tools:
            yield Message("tool", _read_result(part), part.tool_call_id, part.outcome != "success")


def _read_result(part: ai.ToolReturnPart) -> tuple[Part, ...]:
    try:
        text = part.model_response_str(wrap_if_error=False)
    except (TypeError, ValueError):
        text = as_json(part.content)
    return _read_content([text, *part.files])


def _read_content(content: str | Sequence[object]) -> tuple[Part, ...]:
    parts: list[Part] = []
    for item in [content] if isinstance(content, str) else content:
        if isinstance(item, str | ai.TextContent):
            parts.append(own_text(item if isinstance(item, str) else item.content))
        elif isinstance(item, ai.BinaryContent):
            parts.append(attachment(item.data))
        elif not isinstance(item, ai.CachePoint):
            parts.append(attachment(item.url if isinstance(item, ai.FileUrl) else repr(item)))
    return tuple(parts)


def _with_note(parts: list[ai.ModelRequestPart], note: str) -> list[ai.ModelRequestPart]:
    for at in reversed(range(len(parts))):
        part = parts[at]
        if isinstance(part, ai.UserPromptPart):
            content = joined(part.content, note) if isinstance(part.content, str) else [*part.content, note]
            parts[at] = replace(part, content=content)
            return parts
        if (
            isinstance(part, ai.ToolReturnPart) and part.tool_kind is None
        ):  # Any other kind has a fixed shape.
            text = joined(part.model_response_str(wrap_if_error=False), note)
            result: Any = [text, *part.files] if part.files else text
            parts[at] = replace(part, content=result)
            return parts
    return [*parts, ai.UserPromptPart(note)]
