"""From the JSON that a coding CLI sends its hook, to an `Event`.

Codex CLI, Qwen Code and our plugin for opencode use Claude Code's names. Gemini CLI has its own.

Codex CLI runs no hook after a failed patch or MCP call, so such a call is taken for a failure once it is sent
again unchanged. Gemini CLI does not say when it has compacted.
"""

from collections.abc import Iterator
from typing import Any

import msgspec

from supervisor._coding_clis import SHELLS, essential_arguments, without_process_group
from supervisor._hooks.types import (
    Call,
    Calling,
    Compacted,
    Ended,
    Event,
    Happened,
    Idle,
    Prompted,
    Requesting,
    Result,
    Returned,
)
from supervisor._wire.text import dumps, mend
from supervisor.detect._novelty import checksum
from supervisor.detect._text import clip
from supervisor.messages import Image

Json = dict[str, Any]

_KEPT_CHARS = 64_000
_DELEGATING = ("Agent", "Task", "agent", "invoke_agent", "spawn_agent")
_HOST_PROMPTS = (
    "<task-notification",
    "<teammate-message",
    "<channel ",
    "<subagent_notification",
    "<codex_internal_context",
    "<hook_prompt",
    "<heartbeat",
)


def read_event(cli: str, payload: object, time: float) -> Event | None:
    """Return None for an event that means nothing to the Guard. Raises `ValueError` if it is no event."""
    if not isinstance(payload, dict):
        raise ValueError("the event is not a JSON object")
    name, session = _text(payload, "hook_event_name"), _text(payload, "session_id")
    if not (name and session):
        raise ValueError("the event has no hook_event_name or no session_id")
    if (happened := _happened(cli, name, payload)) is None:
        return None
    sent = payload.get("sent_at")
    return Event(
        name=name,
        session=session,
        agent=_text(payload, "agent_id"),
        model=_text(payload, "model") or None,
        time=sent if isinstance(sent, float | int) else time,
        happened=happened,
    )


def _happened(cli: str, name: str, payload: Json) -> Happened | None:
    match name:
        case "PreToolUse" | "BeforeTool" if not payload.get("review_only"):
            if cli == "codex" and payload.get("tool_name") in SHELLS:  # Its arguments lack their folder.
                payload = payload | {"tool_input": payload["tool_input"] | {"workdir": payload.get("cwd")}}
            return Calling(_call(payload), _text(payload, "parent_tool_use_id"))
        case "PostToolUse" | "PostToolUseFailure" | "AfterTool":
            return Returned((_result(payload),))
        case "PostToolBatch":
            # Qwen Code sends one for each call, and so does not say where a reply's calls end.
            return Returned(tuple(map(_result, payload["tool_calls"])), whole=cli == "claude")
        case "UserPromptSubmit" | "BeforeAgent":
            return _qwen_prompt(payload) if cli == "qwen" else _prompt(payload)
        case "Stop" | "AfterAgent":
            return Idle()
        case "PostCompact":
            return Compacted()
        case "SessionEnd":
            return Ended()
    return None


def _prompt(payload: Json) -> Prompted:
    text = _bounded(_text(payload, "prompt"))
    by_host = payload.get("source") not in (None, "user", "sdk") or text.lstrip().startswith(_HOST_PROMPTS)
    return Prompted(text, "host" if by_host else "person")


def _qwen_prompt(payload: Json) -> Prompted | Requesting:
    """Qwen Code marks what a person typed, but not if it came from the prompt history or in Vim mode."""
    if submitted := _text(payload, "submitted_prompt"):
        return Prompted(_bounded(submitted), "person")
    if not (prompt := _prompt(payload)).text.strip():
        return Requesting()
    return prompt if prompt.author == "host" else Prompted(prompt.text, "unknown")


def _call(payload: Json) -> Call:
    name, arguments, task = _text(payload, "tool_name"), payload.get("tool_input"), None
    if not name:
        raise ValueError("the event has no tool_name")
    if isinstance(arguments, dict):
        arguments = essential_arguments(name, arguments)
        if name in _DELEGATING:
            task = _bounded(_text(arguments, "prompt") or _text(arguments, "message"))
    text = _json({} if arguments is None else _bounded_values(arguments))
    return Call(_text(payload, "tool_call_id") or _text(payload, "tool_use_id"), name, text, task)


def _result(payload: Json) -> Result:
    response = payload.get("tool_response")
    inner = response if isinstance(response, dict) else {}
    error = _text(payload, "error")
    pieces = list(_shown(response))
    text = error or "\n".join(piece for piece in pieces if isinstance(piece, str))
    failed = bool(
        error
        or inner.get("isError")
        or (inner.get("error") and ("llmContent" in inner or "response_parts" in inner))
        or text.startswith("<tool_use_error>")
        or _exited_badly(payload, text)
    )
    images = tuple(piece.url for piece in pieces if isinstance(piece, Image))
    return Result(_call(payload), _bounded(without_process_group(text)), failed, images)


def _exited_badly(payload: Json, text: str) -> bool:
    """Gemini CLI says so only in the text. The others know which commands may exit with 1."""
    is_command = payload.get("hook_event_name") == "AfterTool" and payload.get("tool_name") in SHELLS
    return is_command and "\nExit Code: " in text[-200:]


def _shown(response: object) -> Iterator[str | Image]:
    """A tool's response, as near as can be to what the model is shown. An image is only a digest."""
    match response:
        case None:
            pass
        case str():
            yield mend(response)
        case list():
            for each in response:
                yield from _shown(each)
        case {"stdout": str(output), "stderr": str(errors)}:
            yield from map(mend, filter(None, (output, errors)))
        case {"type": "image"} | {"inlineData": _}:
            yield Image(f"image:{checksum(_json(response)):x}")
        case (
            {"llmContent": inner}
            | {"response_parts": inner}
            | {"file": {"content": inner}}
            | {"functionResponse": {"response": {"output": inner} | {"error": inner}}}
            | {"text": str(inner)}
            | {"content": [_, *_] as inner}
        ):
            yield from _shown(inner)
        case {
            "filePath": str(path),
            "structuredPatch": _,
        }:  # The model is not shown the file that this holds.
            yield f"The file {mend(path)} has been updated successfully."
        case _:
            yield _json(response)


def _bounded(text: str) -> str:
    """Long texts lose their middle, and still differ if they differed there."""
    return text if len(text) <= _KEPT_CHARS else f"{clip(text, _KEPT_CHARS)} {checksum(text):x}"


def _bounded_values(value: object) -> object:
    if isinstance(value, dict):
        return {key: _bounded_values(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(_bounded_values, value))
    return _bounded(value) if isinstance(value, str) else value


def _text(table: Json, key: str) -> str:
    value = table.get(key)
    return mend(value) if isinstance(value, str) else ""


def _json(value: object) -> str:
    return msgspec.json.format(dumps(value), indent=0).decode()
