"""Events as span attributes: the GenAI conventions' names where they have one, and `supervisor.*` if not."""

import json
from typing import Any

from msgspec.structs import asdict

from supervisor._agents.runtime import Runtime
from supervisor._journal.redaction import CONTENT
from supervisor.events import Event, Saving, ToolFinished, TurnCommitted
from supervisor.providers._http import HttpProvider

Attributes = dict[str, Any]

_ON_THE_SPAN = ("run", "agent", "time")
_NEVER_SENT = ("arguments",)
_CONTENT_CHARS = 16_000


def of_operation(operation: str, run: str, agent: str) -> Attributes:
    return {"gen_ai.operation.name": operation, "gen_ai.agent.name": agent, "gen_ai.conversation.id": run}


def of_provider(runtime: Runtime, name: str | None) -> Attributes:
    if name is None:
        return {"gen_ai.provider.name": "supervisor"}  # The conventions require one.
    endpoint = runtime.registry.endpoints.get(name)
    provider = endpoint.provider if endpoint else None
    vendor = provider._api.vendor.name if isinstance(provider, HttpProvider) else name
    return {"gen_ai.provider.name": vendor, "supervisor.provider": name}


def of_turn(event: TurnCommitted, content: bool) -> Attributes:
    found: Attributes = {
        "gen_ai.response.finish_reasons": [event.finish],
        "gen_ai.usage.input_tokens": event.usage.input_tokens,
        "gen_ai.usage.output_tokens": event.usage.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": event.usage.cached_tokens,
        "supervisor.usage.estimated": event.usage.estimated,
        "supervisor.turn": event.turn,
        "supervisor.cost": event.cost,
        "supervisor.loopy_value": event.loopy_value,
    }
    if event.model:
        found["gen_ai.request.model"] = event.model
    if content:
        parts = [{"type": "text", "content": event.text[:_CONTENT_CHARS]}] if event.text else []
        parts += ({"type": "tool_call", "name": name} for name in event.tools)
        message = {"role": "assistant", "parts": parts, "finish_reason": event.finish}
        found["gen_ai.output.messages"] = json.dumps([message], ensure_ascii=False)
    return found


def of_tool(event: ToolFinished) -> Attributes:
    return {
        "gen_ai.tool.name": event.tool,
        "gen_ai.tool.call.id": event.call_id,
        "gen_ai.tool.type": "function",
    }


def of_event(event: Event, content: bool) -> Attributes:
    found: Attributes = {}
    for name, value in asdict(event).items():
        if value is None or name in _ON_THE_SPAN + _NEVER_SENT or (name in CONTENT and not content):
            continue
        if isinstance(value, Saving):
            found |= {f"supervisor.saved.{part}": each for part, each in asdict(value).items()}
        else:
            found[f"supervisor.{name}"] = value[:_CONTENT_CHARS] if isinstance(value, str) else value
    return found
