"""Agent harnesses' own files, turned into chat messages."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

Raw = dict[str, Any]

_COMMAND_BLOCK = re.compile(
    r"^```(?:bash|sh|mswea_bash_command)[ \t]*\r?\n(.*?)\r?\n```", re.DOTALL | re.MULTILINE
)
_RESPONSES_ITEMS = (
    "reasoning",
    "function_call",
    "function_call_output",
    "custom_tool_call",
    "custom_tool_call_output",
)


def swe_agent(history: list[Raw]) -> Iterator[Raw]:
    """A result names its call in `tool_call_ids`. Without function calling, the action is a field."""

    def action(message: Raw) -> tuple[Any, str] | None:
        command = message.get("action")
        return (message.get("thought"), command) if isinstance(command, str) and command.strip() else None

    own = (message for message in history if not message.get("is_demo"))
    for message in _with_calls(own, action):
        ids = message.get("tool_call_ids")
        yield message | {"tool_call_id": ids[0]} if isinstance(ids, list) and ids else message


def swe_agent_steps(trajectory: list[Raw]) -> Iterator[Raw]:
    """For a file whose history was left out."""
    for step in trajectory:
        yield {"role": "assistant", "content": step.get("response"), **step}
        yield {"role": "user", "content": step.get("observation")}


def mini_swe_agent(messages: list[Raw]) -> Iterator[Raw]:
    """A reply with exactly one command block is run, and any other draws a complaint."""

    def action(message: Raw) -> tuple[Any, str] | None:
        text = message.get("content")
        if isinstance(text, list):
            text = "".join(str(part.get("text", "")) for part in text if isinstance(part, dict))
        commands = _COMMAND_BLOCK.findall(text) if isinstance(text, str) else []
        return (_COMMAND_BLOCK.sub("", str(text)).strip(), commands[0]) if len(commands) == 1 else None

    return _with_calls((message for message in messages if message.get("role") != "exit"), action)


def _with_calls(messages: Iterable[Raw], action: Callable[[Raw], tuple[Any, str] | None]) -> Iterator[Raw]:
    """Make a call of an action that was written as text, and a result of the user message after it."""
    called = False
    for message in messages:
        role = message.get("role")
        found = action(message) if role == "assistant" and not message.get("tool_calls") else None
        if found:
            call = {"function": {"name": "bash", "arguments": {"command": found[1]}}}
            message = message | {"content": found[0], "tool_calls": [call]}
        elif called and role == "user":
            message = message | {"role": "tool"}
        called = found is not None
        yield message


def is_responses_item(value: object) -> bool:
    return isinstance(value, dict) and "role" not in value and value.get("type") in _RESPONSES_ITEMS


def responses(items: Iterable[Any]) -> Iterator[Any]:
    """OpenAI's Responses API lists a reply's reasoning, text and calls as items of their own."""
    reply: Raw | None = None
    for item in items:
        kind = item["type"] if is_responses_item(item) else None
        if kind == "reasoning":
            summary = item.get("summary")
            thought = (
                "".join(str(_table(part).get("text", "")) for part in summary)
                if isinstance(summary, list)
                else ""
            )
            if reply:
                yield reply
            reply = {"role": "assistant", "reasoning_content": thought}
        elif kind in ("function_call", "custom_tool_call"):
            function = {"name": item.get("name"), "arguments": item.get("arguments", item.get("input"))}
            reply = reply or {"role": "assistant"}
            reply["tool_calls"] = [
                *(reply.get("tool_calls") or ()),
                {"id": item.get("call_id"), "function": function},
            ]
        elif _table(item).get("type") == "message" and item.get("role") == "assistant":
            if reply and ("content" in reply or "tool_calls" in reply):
                yield reply
                reply = None
            reply = (reply or {}) | item
        else:
            if reply:
                yield reply
            reply = None
            yield (
                {"role": "tool", "tool_call_id": item.get("call_id"), "content": item.get("output")}
                if kind
                else item
            )
    if reply:
        yield reply


def is_openhands_event(value: object) -> bool:
    return isinstance(value, dict) and isinstance(value.get("kind"), str) and "source" in value


def openhands(events: list[Raw]) -> Iterator[Raw]:
    """Actions that share a response id are one reply's parallel calls. Bookkeeping events are left out."""
    reply: Raw | None = None
    response = None
    for event in events:
        kind = event["kind"]
        stamp = {"timestamp": event.get("timestamp")}
        if kind == "ActionEvent":
            recorded = _table(event.get("tool_call"))
            function = recorded.get("function") or {
                "name": event.get("tool_name"),
                "arguments": recorded.get("arguments", event.get("action")),
            }
            if reply is None or not response or event.get("llm_response_id") != response:
                if reply:
                    yield reply
                thought = {
                    "content": event.get("thought"),
                    "reasoning_content": event.get("reasoning_content"),
                }
                reply = {"role": "assistant", "tool_calls": [], **thought, **stamp}
                response = event.get("llm_response_id")
            reply["tool_calls"].append({"id": event.get("tool_call_id"), "function": function})
            continue
        if kind == "MessageEvent":
            message = _table(event.get("llm_message"))
        elif kind in ("ObservationEvent", "AgentErrorEvent", "UserRejectObservation"):
            seen = _table(event.get("observation"))
            refusal = event.get("error") or event.get("rejection_reason")
            message = {
                "role": "tool",
                "tool_call_id": event.get("tool_call_id"),
                "content": refusal or seen.get("content", seen),
                "is_error": bool(refusal or seen.get("is_error")),
            }
        else:
            continue
        if reply:
            yield reply
        reply = None
        yield message | stamp
    if reply:
        yield reply


def _table(value: object) -> Raw:
    return value if isinstance(value, dict) else {}
