"""A model call or a tool's run, from a span's attributes in the GenAI or the OpenInference conventions."""

from supervisor._scan.formats.base import Json, as_object, as_objects, as_text, first_at
from supervisor._scan.formats.trace_messages import as_shown, parsed, read_history, read_reply
from supervisor._scan.formats.traces import ModelCall, ToolRun
from supervisor._scan.usage import as_count
from supervisor.messages import Usage

_NOT_CALLS = ("invoke_agent", "create_agent", "invoke_workflow", "embeddings", "retrieval")
_EVENT_ROLES = {f"gen_ai.{role}.message": role for role in ("system", "user", "assistant", "tool")}
_WRAPPERS = ("message", "message_content", "tool_call")


def read_work(attributes: Json, events: list[tuple[str, Json]], failed: bool) -> ModelCall | ToolRun | None:
    """Return None for any other span, and for a model call that was recorded without its messages."""
    if "openinference.span.kind" in attributes:
        return _open_inference(attributes, failed)
    return _gen_ai(attributes, events, failed)


def _open_inference(attributes: Json, failed: bool) -> ModelCall | ToolRun | None:
    kind = attributes["openinference.span.kind"]
    if kind == "TOOL":
        call_id = first_at(attributes, "tool_call.id", "tool.id")
        return _tool_run(call_id, attributes.get("tool.name"), attributes.get("output.value"), failed)
    answer = _listed(attributes, "llm.output_messages") or attributes.get("output.value")
    if kind != "LLM" or (reply := read_reply(answer)) is None:
        return None
    counts = ("prompt", "completion", "prompt_details.cache_read")
    read, written, cached = (as_count(attributes.get(f"llm.token_count.{name}")) for name in counts)
    history = read_history(_listed(attributes, "llm.input_messages") or attributes.get("input.value"))
    return ModelCall(history, reply, as_text(attributes.get("llm.model_name")), Usage(read, written, cached))


def _gen_ai(attributes: Json, events: list[tuple[str, Json]], failed: bool) -> ModelCall | ToolRun | None:
    operation = attributes.get("gen_ai.operation.name")
    if operation == "execute_tool":
        output = first_at(attributes, "gen_ai.tool.call.result", "gcp.vertex.agent.tool_response")
        return _tool_run(
            attributes.get("gen_ai.tool.call.id"), attributes.get("gen_ai.tool.name"), output, failed
        )
    for name, fields in events:
        if name.startswith("gen_ai.c"):  # `client.inference.operation.details`, `content.prompt` and so on
            attributes = fields | attributes
    answer = (
        first_at(attributes, "gen_ai.output.messages")
        or _listed(attributes, "gen_ai.completion")
        or first_at(attributes, "gen_ai.completion", "gcp.vertex.agent.llm_response")
        or [_chosen(fields) for name, fields in events if name == "gen_ai.choice"]
    )
    if operation in _NOT_CALLS or not parsed(answer) or (reply := read_reply(answer)) is None:
        return None
    request = (
        first_at(attributes, "gen_ai.input.messages")
        or _listed(attributes, "gen_ai.prompt")
        or first_at(attributes, "gen_ai.prompt", "gcp.vertex.agent.llm_request")
        or [_event_message(name, fields) for name, fields in events if name in _EVENT_ROLES]
    )
    usage = Usage(
        _tokens(attributes, "input_tokens", "prompt_tokens"),
        _tokens(attributes, "output_tokens", "completion_tokens"),
        _tokens(attributes, "cache_read.input_tokens", "cache_read_input_tokens"),
    )
    reasons = parsed(
        first_at(attributes, "gen_ai.response.finish_reasons", "gen_ai.completion.0.finish_reason")
    )
    finish = next(iter(reasons), None) if isinstance(reasons, list) else reasons
    model = as_text(first_at(attributes, "gen_ai.response.model", "gen_ai.request.model"))
    return ModelCall(read_history(request), reply, model, usage, finish)


def _tool_run(call_id: object, name: object, output: object, failed: bool) -> ToolRun:
    return ToolRun(as_text(call_id), as_text(name), None if output is None else as_shown(output), failed)


def _chosen(fields: Json) -> Json:
    message = parsed(fields.get("message"))
    return (as_object(message) or fields | {"content": message or fields.get("content")}) | {
        "role": "assistant"
    }


def _event_message(name: str, fields: Json) -> Json:
    return fields | {"role": _EVENT_ROLES[name], "tool_call_id": fields.get("id")}


def _tokens(attributes: Json, *names: str) -> int:
    return as_count(first_at(attributes, *(f"gen_ai.usage.{name}" for name in names)))


def _listed(attributes: Json, prefix: str) -> list[Json]:
    """Rebuild a list from attributes such as `prefix.0.role` and `prefix.1.tool_calls.0.name`."""
    tree: Json = {}
    start = f"{prefix}."
    for key, value in attributes.items():
        if key.startswith(start):
            *path, last = [step for step in key[len(start) :].split(".") if step not in _WRAPPERS] or [""]
            node = tree
            for step in path:
                node[step] = as_object(node.get(step))
                node = node[step]
            node[last] = value
    return as_objects(_with_lists(tree))


def _with_lists(node: object) -> object:
    if not isinstance(node, dict):
        return node
    if numbers := sorted(filter(str.isdecimal, node), key=int):
        return [_with_lists(node[number]) for number in numbers]
    return {key: _with_lists(value) for key, value in node.items()}
