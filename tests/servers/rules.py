"""What the real APIs refuse in a request."""

import json
import re
from collections.abc import Mapping
from typing import Any

from tests.servers.replies import Api


class Invalid(Exception):
    pass


def _need(condition: object, rule: str) -> None:
    if not condition:
        raise Invalid(rule)


def check(api: Api, body: Any, signed: Mapping[str, tuple[str, Any]]) -> None:
    """Raises `Invalid`. `signed` maps each signature to its thinking and the `prefix` that it is bound to."""
    if api == "openai":
        _check_openai(body)
    elif api == "responses":
        _check_responses(body, signed)
    else:
        _check_anthropic(body, signed)


def rejection(api: Api, body: Any) -> str | None:
    """Why the API would refuse this body, if it would."""
    try:
        check(api, body, {})
    except Invalid as error:
        return str(error)
    return None


def _check_openai(body: Any) -> None:
    """OpenAI's rules, and those that strict chat templates add."""
    messages = body.get("messages")
    _need(body.get("model") and messages, "model and messages are required")
    _need(body.get("tools") != [], "tools must not be empty")
    _need(body.get("tools") or "tool_choice" not in body, "tool_choice needs tools")
    waiting: list[str] = []
    seen: set[str] = set()
    previous = None
    for position, message in enumerate(messages):
        role, content = message["role"], message.get("content")
        _need(role != "system" or position == 0, "a system message must come first")
        _need(role == "tool" or role != previous, "roles must alternate")
        _need(role != "assistant" or previous in ("user", "tool"), "a reply must follow a user or a tool")
        _need(content is not None or message.get("tool_calls"), "content is required")
        _need(
            role == "user" or not isinstance(content, list) or all("text" in p for p in content), "text only"
        )
        previous = role
        if role == "tool":
            _need(message.get("tool_call_id") in waiting, "a tool message must answer a preceding call")
            waiting.remove(message["tool_call_id"])
            continue
        _need(not waiting, "every tool call needs a result before anything else")
        for call in message.get("tool_calls", ()):
            _need(0 < len(call["id"]) <= 40 and call["id"] not in seen, "call ids must be short and unique")
            _need(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", call["function"]["name"]), "invalid function name")
            try:
                _need(
                    isinstance(json.loads(call["function"]["arguments"]), dict), "arguments must be an object"
                )
            except ValueError:
                raise Invalid("arguments must be JSON") from None
            seen.add(call["id"])
            waiting.append(call["id"])
    _need(not waiting, "every tool call needs a result")


def prefix(body: Any, end: int | None) -> Any:
    return body.get("system"), body.get("tools"), body.get("messages", [])[:end]


def _check_anthropic(body: Any, signed: Mapping[str, tuple[str, Any]]) -> None:
    messages = body.get("messages")
    _need(
        body.get("model") and body.get("max_tokens") and messages,
        "model, max_tokens and messages are required",
    )
    _need(not {"frequency_penalty", "presence_penalty", "stop", "stream_options"} & set(body), "extra inputs")
    _need(messages[0]["role"] == "user", "the first message must be the user's")
    _need(messages[-1]["role"] == "user", "this model does not support prefill")
    waiting: list[str] = []
    seen: set[str] = set()
    for position, message in enumerate(messages):
        role, content = message["role"], message["content"]
        _need(role in ("user", "assistant"), f"unexpected role {role}")
        _need(content, "content must not be empty")
        blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
        leading = [block.get("tool_use_id", "") for block in blocks[: len(waiting)]]
        _need(sorted(leading) == sorted(waiting), "tool results must lead the next user message")
        _need(sum(b["type"] == "tool_result" for b in blocks) == len(waiting), "a result has no call")
        waiting = []
        for block in blocks:
            inner = block.get("content") if isinstance(block.get("content"), list) else []
            _need(all(b["text"].strip() for b in [block, *inner] if b["type"] == "text"), "blank text block")
            _need(not block.get("is_error") or block.get("content"), "an error result needs content")
            if block["type"] == "tool_use":
                _need(body.get("tools"), "tool_use blocks need tools")
                _need(
                    re.fullmatch(r"[A-Za-z0-9_-]+", block["id"]) and block["id"] not in seen,
                    "bad tool_use id",
                )
                _need(isinstance(block["input"], dict), "input must be an object")
                seen.add(block["id"])
                waiting.append(block["id"])
            elif block["type"] == "thinking":
                expected = block["thinking"], prefix(body, position)
                _need(signed.get(block.get("signature")) == expected, "invalid signature in thinking block")
    _need(not waiting, "every tool_use needs a result")


def _check_responses(body: Any, signed: Mapping[str, tuple[str, Any]]) -> None:
    """This server stores nothing, so every item must be whole."""
    _need(body.get("model") and body.get("input"), "model and input are required")
    _need(not {"frequency_penalty", "max_tokens", "stop", "messages"} & set(body), "unknown parameter")
    _need(not body.get("previous_response_id"), "previous response not found")
    waiting: dict[str, str] = {}
    for item in [] if isinstance(body["input"], str) else body["input"]:
        kind = item.get("type", "message")
        if kind.endswith("_call"):
            _need(re.fullmatch(r"[\w-]{1,64}", item["call_id"]), "bad call_id")
            waiting[item["call_id"]] = f"{kind}_output"
        elif kind.endswith("_call_output"):
            _need(waiting.pop(item["call_id"], None) == kind, "an output has no call of its type")
        elif kind == "reasoning":
            _need(item.get("encrypted_content") in signed, "the reasoning item cannot be verified")
        else:
            _need(not waiting or item.get("role") == "assistant", "a call has no output")
    _need(not waiting, "a call has no output")
