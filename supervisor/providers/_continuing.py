"""Which HTTP servers can continue a reply, and how each is asked to.

A prefill that is ignored gives an answer with two beginnings, so a server gets one only if it is known to
take it. It is recognised by the `Server` header of the reply that looped, and then asked.
"""

from collections.abc import Awaitable, Callable
from typing import Any, Literal

from supervisor._wire.prefill import CHARS_PER_TOKEN
from supervisor._wire.text import mend
from supervisor._wire.types import Json, Prefill
from supervisor.messages import Message, Part, Reasoning, Text

Program = Literal["llama.cpp", "vllm"]
Ask = Callable[[str, Json | None], Awaitable[tuple[int, Any]]]
"""Takes a path from the server's root and a body to post, and gives the status and JSON of the answer."""

_SUSPECTED: dict[str, Program] = {"llama.cpp": "llama.cpp", "uvicorn": "vllm"}
_REASONING_FIELDS = {"llama.cpp": "reasoning_content", "vllm": "reasoning"}
_THOUGHT, _SAID = "A thought.", "An answer that goes"


def suspected(header: str, dialect: str | None, *, chat: bool) -> Program | None:
    """Return the program that a server may be. vLLM continues replies only in Chat Completions."""
    named: dict[str | None, Program] = {"llama.cpp": "llama.cpp", "vllm": "vllm"}
    program = named.get(dialect) or (_SUSPECTED.get(header) if dialect in (None, "generic") else None)
    return program if chat or program == "llama.cpp" else None


async def prefill_for(
    program: Program, ask: Ask, asked: Json, reasoning: str, text: str, *, chat: bool, named: bool
) -> Prefill | None:
    """Return the prefill for this start of a reply, or None if the server would not go on from it.

    `asked` has the request's fields that choose a chat template. `named` says that the user gave the dialect,
    which is then believed unless the server says otherwise.
    """
    # llama.cpp takes `true` with no text to mean that the reasoning should go on.
    closing = "content" if program == "llama.cpp" and not text else True
    fields = {"continue_final_message": closing, "add_generation_prompt": False} if chat else {}
    inline = False
    if program == "vllm":
        if not (named or await _is_vllm(ask)):
            return None
    else:
        status, prompt = await _render(ask, asked | fields)
        if not (prompt.rstrip().endswith(_SAID) or (named and status not in (200, 400))):
            return None
        inline = status == 200 and _THOUGHT not in prompt

    tokens = _tokens(reasoning + text)
    parts: list[Part] = []
    if reasoning and inline:  # This template has no place for reasoning, so the model wrote the tags itself.
        text = f"<think>\n{reasoning.strip()}\n</think>\n\n{text}"
    elif reasoning:
        parts.append(Reasoning(reasoning, {"field": _REASONING_FIELDS[program]} if chat else None))
    # Where there is no field to say so, it takes some text to end the reasoning.
    parts.append(Text(text or ("" if chat else "\n")))
    return Prefill(Message("assistant", tuple(parts)), tokens, fields)


async def ollama_prefill(ask: Ask, asked: Json, reasoning: str, text: str) -> Prefill | None:
    """Ollama goes on from a last reply only if the model's template leaves it open, so it is asked to show.

    `asked` has the request's model and options, without which the model would be loaded anew.
    """
    if not text:  # Nothing tells it that the reasoning is over.
        return None
    messages = [{"role": "user", "content": "A question."}, {"role": "assistant", "content": _SAID}]
    options = {**(asked.get("options") or {}), "num_predict": 1}  # An old release answers in earnest.
    fields = {"messages": messages, "options": options, "stream": False, "_debug_render_only": True}
    match await ask("/api/chat", asked | fields):
        case 200, {"_debug_info": {"rendered_template": str(prompt)}} if prompt.rstrip().endswith(_SAID):
            parts = (Reasoning(reasoning), Text(text)) if reasoning else (Text(text),)
            return Prefill(Message("assistant", parts), _tokens(reasoning + text))
    return None


def _tokens(text: str) -> int:
    return len(mend(text).encode()) // CHARS_PER_TOKEN


async def _is_vllm(ask: Ask) -> bool:
    match await ask("/v1/models", None):
        case 200, {"data": [{"owned_by": "vllm"}, *_]}:
            return True
    return False


async def _render(ask: Ask, fields: Json) -> tuple[int, str]:
    """Have llama.cpp show the prompt for a prefill. A flag, an old build or a template can rule one out."""
    start = {"role": "assistant", "reasoning_content": _THOUGHT, "content": _SAID}
    body = fields | {"messages": [{"role": "user", "content": "A question."}, start]}
    status, answer = await ask("/apply-template", body)
    match answer:
        case {"prompt": str(prompt)}:
            return status, prompt
    return (status if status != 200 else 0), ""
