"""What a recorded reply says, as its vendor's documents say to read it. It uses nothing of the product."""

import json
import re

_FINISHES = {
    "STOP": "stop",
    "MAX_TOKENS": "length",
    "SAFETY": "refusal",
    "MODEL_ARMOR": "refusal",
    "UNEXPECTED_TOOL_CALL": "malformed_function_call",
}


def chunks_of(body):
    """The JSON values of a response: its events, its lines, the items of its array, or itself."""
    if body.lstrip().startswith("data:"):
        return [json.loads(line[5:]) for line in body.split("\n") if line.startswith("data:")]
    try:
        whole = json.loads(body)
    except ValueError:
        return [json.loads(line) for line in body.split("\n") if line.strip()]
    return whole if isinstance(whole, list) else [whole]


def read(api, body):
    """Return the text, reasoning, calls, usage and finish reason. Usage is input, output and cached."""
    chunks = chunks_of(body)
    if any("error" in chunk for chunk in chunks):
        return {"error": True}
    said = {"gemini": _gemini, "ollama": _ollama}[api](chunks)
    if said["calls"] and said["finish"] == "stop":
        said["finish"] = "tool_calls"
    return said | {"usage": said["usage"] if any(said["usage"]) else None}


def _gemini(chunks):
    candidates = [candidate for chunk in chunks for candidate in chunk.get("candidates", ())[:1]]
    parts = [part for candidate in candidates for part in candidate.get("content", {}).get("parts", ())]
    calls = []
    for call in (part["functionCall"] for part in parts if "functionCall" in part):
        if "name" in call:
            calls.append([call["name"], call.get("args", {})])
        for piece in call.get("partialArgs", ()):
            calls[-1][1] = _with_piece(
                calls[-1][1], re.findall(r"\[\d+\]|[^$.\[]+", piece["jsonPath"]), piece
            )
    counts = next((each for chunk in chunks[::-1] if "totalTokenCount" in (each := _counts(chunk))), {})
    sent = counts.get("promptTokenCount", 0) + counts.get("toolUsePromptTokenCount", 0)
    reasons = [candidate["finishReason"] for candidate in candidates if "finishReason" in candidate]
    blocked = any("blockReason" in chunk.get("promptFeedback", {}) for chunk in chunks)
    return {
        "text": "".join(part.get("text", "") for part in parts if not part.get("thought")),
        "reasoning": "".join(part.get("text", "") for part in parts if part.get("thought")),
        "calls": calls,
        # The product adds up the output's own counts, so the total is a second source.
        "usage": [sent, counts.get("totalTokenCount", 0) - sent, counts.get("cachedContentTokenCount", 0)],
        "finish": "refusal" if blocked else _FINISHES.get(reasons[-1], reasons[-1]) if reasons else None,
    }


def _counts(chunk):
    return chunk.get("usageMetadata", {})


def _with_piece(value, steps, piece):
    if not steps:
        if "stringValue" in piece:
            return (value or "") + piece["stringValue"]
        return piece.get("numberValue", piece.get("boolValue"))
    step, *rest = steps
    if not step.startswith("["):
        return {**(value or {}), step: _with_piece((value or {}).get(step), rest, piece)}
    at, items = int(step[1:-1]), value or []
    return [*items[:at], _with_piece([*items, None][at], rest, piece), *items[at + 1 :]]


def _ollama(chunks):
    messages, last = [chunk.get("message", {}) for chunk in chunks], chunks[-1]
    functions = [call["function"] for message in messages for call in message.get("tool_calls", ())]
    return {
        "text": "".join(message.get("content", "") for message in messages),
        "reasoning": "".join(message.get("thinking", "") for message in messages),
        "calls": [[function["name"], function["arguments"]] for function in functions],
        "usage": [last.get("prompt_eval_count", 0), last.get("eval_count", 0), 0],
        "finish": last.get("done_reason"),
    }
