"""A script that plays a stuck model behind the Chat Completions API, to try the supervisor with no key.

    python examples/stuck_server.py [PORT]

Offered tools, it calls the first one again and again, until a call is blocked. Otherwise it repeats one
sentence, until a request changes the sampling. Real small models do both: see `make demo`.
"""

import json
import sys
import uuid

from aiohttp import web

LOOP = "The sky is blue because of the air. " + "Let me think about that again. " * 200
ANSWER = "Air scatters blue light more than red light, so blue reaches you from all over the sky."
GIVING_UP = "That call keeps giving the same result, so I have stopped. It needs another approach."
SAMPLES = {"string": "notes.txt", "integer": 1, "number": 1, "boolean": True, "array": [], "object": {}}


def reply_to(request: dict) -> dict:
    if not request.get("tools"):
        return {"content": ANSWER if request.get("frequency_penalty") else LOOP}
    results = [str(message["content"]) for message in request["messages"] if message["role"] == "tool"]
    if results and not results[-1].startswith(results[0]):  # A blocked call has a note for its result.
        return {"content": GIVING_UP}
    tool = request["tools"][0]["function"]
    schema = tool.get("parameters", {})
    fields = schema.get("properties", {})
    arguments = {name: SAMPLES.get(str(fields[name].get("type"))) for name in schema.get("required", [])}
    function = {"name": tool["name"], "arguments": json.dumps(arguments)}
    return {
        "tool_calls": [
            {"index": 0, "id": f"call_{uuid.uuid4().hex}", "type": "function", "function": function}
        ]
    }


async def chat(http_request: web.Request) -> web.Response:
    request = await http_request.json()
    message = {"role": "assistant", **reply_to(request)}
    finish = "tool_calls" if "tool_calls" in message else "length" if message["content"] == LOOP else "stop"
    head = {"id": f"chatcmpl-{uuid.uuid4().hex}", "created": 0, "model": "stuck"}
    if not request.get("stream"):
        choice = {"index": 0, "message": message, "finish_reason": finish}
        return web.json_response({**head, "object": "chat.completion", "choices": [choice]})
    text = message.pop("content", "")
    deltas = [message, *({"content": text[at : at + 4]} for at in range(0, len(text), 4))]
    choices = [{"index": 0, "delta": delta, "finish_reason": None} for delta in deltas]
    choices.append({"index": 0, "delta": {}, "finish_reason": finish})
    chunks = [json.dumps({**head, "object": "chat.completion.chunk", "choices": [each]}) for each in choices]
    events = "".join(f"data: {data}\n\n" for data in [*chunks, "[DONE]"])
    return web.Response(text=events, content_type="text/event-stream")


async def models(http_request: web.Request) -> web.Response:
    return web.json_response({"object": "list", "data": [{"id": "stuck", "object": "model"}]})


port = int(sys.argv[1]) if len(sys.argv) > 1 else 8080
app = web.Application()
app.add_routes([web.post("/v1/chat/completions", chat), web.get("/v1/models", models)])
ready = f"A stuck model is at http://127.0.0.1:{port}/v1"
web.run_app(app, host="127.0.0.1", port=port, print=lambda _: print(ready, flush=True))
