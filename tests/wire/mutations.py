"""Rich, valid requests of each API, and the ways in which a careless client spoils them."""

import copy
import json
import re

from supervisor._guard.markers import REPEAT
from supervisor._wire.responses.outgoing import OUR_ID
from supervisor._wire.served import OURS

MARKER = f"\n\n{REPEAT.text}"
PNG = "iVBORw0KGgo="
IMAGE = f"data:image/png;base64,{PNG}"
SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}}
ABSENT = object()
"""In place of a value, it removes the field."""
VALUES = (
    *(ABSENT, None, True, False, 0, -1, 1.5, 2**63, -(2**64), 10**400, 1e308, float("inf"), float("nan")),
    *("", " ", "x", "\0", "\ud83d", "a\udc00b", "data:", "9" * 5000, '{"n": 1e999}', '{"n": "\\ud83d"}'),
    *([], [None], [1], ["x"], [[]], [{}], [{"type": []}], [{"type": "text"}]),
    *({}, {"x": 1}, {"type": None}, {"type": {}}, {"\ud83d": 1}, {"function": 1}, {"type": "json_schema"}),
    *("[" * 5000, json.loads("[" * 200 + "]" * 200)),
)
WORDS = (
    *("system", "user", "assistant", "tool", "function", "custom", "text", "refusal", "image", "image_url"),
    *("tool_use", "tool_result", "thinking", "url", "base64", "message", "reasoning", "namespace"),
    *("function_call", "function_call_output", "shell_call", "shell_call_output", "additional_tools"),
    *("tool_search_call", "tool_search_output", "item_reference", "input_image", "json_schema"),
)
"""Values for a `type` or a `role`, which make an object be read as another kind."""
ENDINGS = ("result", "prompt", "prefill")


def valid(api, *, ending="result", native=False, ours=False):
    """A request. `native` adds what no other API can take, and `ours` a reply that the gateway marked."""
    return {"openai": _chat, "anthropic": _messages, "responses": _responses}[api](ending, native, ours)


def _chat(ending, native, ours):
    def call(call_id, path):
        arguments = json.dumps({"path": path})
        return {"id": call_id, "type": "function", "function": {"name": "read", "arguments": arguments}}

    picture = {"type": "image_url", "image_url": {"url": IMAGE, "detail": "low"}}
    calls = [call("c1", "yard.txt"), call("c2", "shed.txt") | {"extra_content": {"google": {"x": "y"}}}]
    messages = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "name": "ann", "content": [{"type": "text", "text": "Find the dog."}, picture]},
        {"role": "assistant", "content": "Which dog?" + MARKER * ours, "refusal": None},
        {"role": "user", "content": "The brown one."},
        {"role": "assistant", "content": None, "reasoning_content": "Look twice.", "tool_calls": calls},
        {"role": "tool", "tool_call_id": "c1", "content": "A bone."},
        {"role": "tool", "tool_call_id": "c2", "content": [{"type": "text", "text": "A lead."}]},
    ]
    function = {"name": "read", "description": "Read a file.", "parameters": SCHEMA, "strict": True}
    body = {
        "messages": messages + _ending(ending),
        "tools": [{"type": "function", "function": function}],
        "tool_choice": {"type": "function", "function": {"name": "read"}},
        "response_format": {"type": "json_schema", "json_schema": {"name": "place", "schema": SCHEMA}},
        "stream_options": {"include_usage": True},
        "parallel_tool_calls": False,
        "reasoning_effort": "low",
        "max_completion_tokens": 99,
        "temperature": 0.2,
        "n": 1,
    }
    if native:
        calls.append({"id": "c3", "type": "custom", "custom": {"name": "shell", "input": "ls"}})
        body["messages"].insert(5, {"role": "tool", "tool_call_id": "c3", "content": "kennel"})
        messages[1]["content"].append({"type": "file", "file": {"file_id": "f1"}})
        body["tools"].append({"type": "custom", "custom": {"name": "shell"}})
        body |= {"stop": ["END"], "seed": 7, "logit_bias": {"1": 2}}
    return body


def _messages(ending, native, ours):
    def text(words):
        return {"type": "text", "text": words}

    inline = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PNG}}
    linked = {"type": "image", "source": {"type": "url", "url": "https://example.invalid/dog.png"}}
    thought = {"type": "thinking", "thinking": "Look twice.", "signature": OURS * ours + "c2ln"}
    calls = [{"type": "tool_use", "id": at, "name": "read", "input": {"path": at}} for at in ("c1", "c2")]
    results = [
        {"type": "tool_result", "tool_use_id": "c1", "content": "No such file.", "is_error": True},
        {"type": "tool_result", "tool_use_id": "c2", "content": [text("A lead."), linked]},
    ]
    messages = [
        {"role": "user", "content": [text("Find the dog."), inline]},
        {"role": "assistant", "content": "Which dog?" + MARKER * ours},
        {"role": "user", "content": "The brown one."},
        {"role": "assistant", "content": [thought, {"type": "redacted_thinking", "data": "c2ln"}, *calls]},
        {"role": "user", "content": results},
    ]
    body = {
        "system": [text("Be brief.") | {"cache_control": {"type": "ephemeral"}}],
        "messages": messages + _ending(ending),
        "tools": [{"name": "read", "description": "Read a file.", "input_schema": SCHEMA, "strict": True}],
        "tool_choice": {"type": "tool", "name": "read", "disable_parallel_tool_use": True},
        "thinking": {"type": "enabled", "budget_tokens": 2000},
        "output_config": {"format": {"type": "json_schema", "schema": SCHEMA}},
        "max_tokens": 4000,
        "temperature": 1,
    }
    if native:
        messages[0]["content"].append({"type": "document", "source": {"type": "text", "data": "A map."}})
        messages[3]["content"].append({"type": "server_tool_use", "id": "s1", "name": "web_search"})
        body["tools"].append({"type": "web_search_20250305", "name": "web_search"})
        body["output_config"]["effort"] = "high"
        body |= {"stop_sequences": ["END"], "top_k": 5}
    return body


def _responses(ending, native, ours):
    def text(words):
        return {"type": "input_text", "text": words}

    def call(call_id):
        arguments = json.dumps({"path": call_id})
        return {"type": "function_call", "call_id": call_id, "name": "read", "arguments": arguments}

    def tool(name):
        return {"type": "function", "name": name, "description": "Use a file.", "parameters": SCHEMA}

    picture = {"type": "input_image", "image_url": IMAGE, "detail": "low"}
    asked = [{"type": "output_text", "text": "Which dog?" + MARKER * ours}]
    items = [
        {"type": "message", "role": "user", "content": [text("Find the dog."), picture]},
        {"type": "message", "id": "msg" + OUR_ID * ours, "role": "assistant", "content": asked},
        {"role": "user", "content": "The brown one."},
        {"type": "reasoning", "id": "rs_1", "summary": [{"type": "summary_text", "text": "Look twice."}]},
        *map(call, ("c1", "c2")),
        {"type": "function_call_output", "call_id": "c1", "output": "A bone."},
        {"type": "function_call_output", "call_id": "c2", "output": [text("A lead."), picture]},
    ]
    space = {"type": "namespace", "name": "files", "description": "Files.", "tools": [tool("list")]}
    body = {
        "instructions": "Be brief.",
        "input": items + _ending(ending),
        "tools": [tool("read") | {"strict": True}, space],
        "tool_choice": {"type": "function", "name": "read"},
        "text": {"format": {"type": "json_schema", "name": "place", "schema": SCHEMA}},
        "reasoning": {"effort": "low"},
        "previous_response_id": None,
        "max_output_tokens": 99,
        "store": True,
    }
    if native:
        body["input"][6:6] = [
            {"type": "web_search_call", "id": "ws_1", "action": {"query": "dog"}},
            {"type": "shell_call", "call_id": "c3", "action": {"commands": ["ls"]}},
            {"type": "tool_search_call", "call_id": "c4", "arguments": {"query": "dog"}},
            {"type": "shell_call_output", "call_id": "c3", "output": [{"stdout": "kennel"}]},
            {"type": "tool_search_output", "call_id": "c4", "tools": [tool("whistle")]},
        ]
        body["input"][1:1] = [
            {"type": "additional_tools", "tools": [tool("write")]},
            {"type": "item_reference", "id": "msg_0"},
        ]
        body["tools"].append({"type": "web_search"})
    return body


def _ending(ending):
    prompt = {"role": "user", "content": "Try the porch."}
    return {"result": [], "prompt": [prompt], "prefill": [{"role": "assistant", "content": "It is"}]}[ending]


def paths(value, path=()):
    """The path of every field and list item, except those inside a JSON Schema."""
    members = value.items() if isinstance(value, dict) else enumerate(value)
    for key, member in members:
        yield (*path, key)
        if isinstance(member, dict | list) and member != SCHEMA:
            yield from paths(member, (*path, key))


def values_for(path):
    return VALUES + WORDS if path[-1] in ("type", "role") else VALUES


def mutated(body, path, value):
    """A body with `value` at `path`. It shares all that is not on that path with `body`."""
    changed = copy.copy(body)
    if len(path) > 1:
        changed[path[0]] = mutated(body[path[0]], path[1:], value)
    elif value is ABSENT:
        del changed[path[0]]
    else:
        changed[path[0]] = copy.copy(value)
    return changed


def names_field(message, path):
    """Whether an error starts with `path`, or a path in it. A changed kind may fault any field beside it."""
    if not (found := re.match(r"([\w.\[\]]+): (expected|missing|there is no)", message)):
        return False
    named = tuple(int(step) if step.isdigit() else step for step in re.findall(r"\w+", found[1]))
    wanted = path[:-1] if path[-1] in ("type", "role", "call_id", "custom") else path
    return named[: len(wanted)] == wanted
