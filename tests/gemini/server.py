"""A loopback server that speaks Gemini's API from a script, as `tests.servers` does the other APIs.

Like the older models, it gives its calls no ids. Like the newer ones, it signs them, and refuses a history
that Gemini would. A step may also be a list of chunks, which are sent as they are.
"""

import asyncio
import base64
import itertools
import json
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass

from aiohttp import web
from anyio.from_thread import start_blocking_portal
from google.genai import types

from supervisor.providers import Gemini
from tests.servers import Raw, Reply

UNSIGNED = "skip_thought_signature_validator"
_FIELDS = {
    "contents": types.Content,
    "systemInstruction": types.Content,
    "tools": types.Tool,
    "toolConfig": types.ToolConfig,
    "generationConfig": types.GenerationConfig,
    "safetySettings": types.SafetySetting,
    "modelArmorConfig": types.ModelArmorConfig,
}
_LOOP_LIMIT = 20_000


@dataclass
class Received:
    """`path` has the query too."""

    path: str
    headers: dict
    raw: bytes
    body: dict
    api = "gemini"


def chunk(*parts, finish=None, **fields):
    candidate = {"content": {"role": "model", "parts": list(parts)}, "index": 0}
    return {"candidates": [candidate | ({"finishReason": finish} if finish else {})], **fields}


def error(code, status, message, *details):
    return {"error": {"code": code, "message": message, "status": status, "details": list(details)}}


class Server:
    def __init__(self, script):
        self.url, self.requests, self.rejections = "", [], []
        self.checking = True
        self.signatures = []
        self._script, self._steps, self._providers = script, itertools.count(), []

    def provider(self, model="gemini-test", path="", **settings):
        self._providers.append(Gemini(model, base_url=self.url + path, **settings))
        return self._providers[-1]

    async def _handle(self, request):
        raw = await request.content.read()
        headers = {name.lower(): value for name, value in request.headers.items()}
        self.requests.append(received := Received(request.raw_path, headers, raw, json.loads(raw or "{}")))
        if not request.path.lower().endswith("generatecontent"):
            return web.json_response({"totalTokens": 31, "models": [{"name": "models/gemini-test"}]})
        try:
            if self.checking:
                self._check(received.body)
        except (AssertionError, ValueError, KeyError) as refusal:
            self.rejections.append(f"{refusal!r} in {received.body}")
            return web.json_response(error(400, "INVALID_ARGUMENT", repr(refusal)), status=400)
        serial = next(self._steps)
        step = self._script[min(serial, len(self._script) - 1)]
        step = step(received) if callable(step) else step
        if isinstance(step, Raw):
            return web.json_response(step.body, status=step.status)
        reply = Reply(step) if isinstance(step, str) else step
        chunks = self._chunks(reply, serial) if isinstance(reply, Reply) else reply
        if request.path.endswith(":generateContent"):
            *earlier, last = chunks
            parts = [part for each in (*earlier, last) for part in each["candidates"][0]["content"]["parts"]]
            return web.json_response(last | chunk(*parts, finish=last["candidates"][0]["finishReason"]))
        if request.query.getall("alt", []) != ["sse"]:
            return web.Response(text=json.dumps(list(chunks), indent=2), content_type="application/json")
        return await self._stream(request, chunks, reply if isinstance(reply, Reply) else Reply())

    async def _stream(self, request, chunks, reply):
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        with suppress(ConnectionError):
            await response.prepare(request)
            for each in itertools.islice(chunks, reply.at if reply.fault else None):
                await asyncio.sleep(reply.delay)
                await response.write(f"data: {json.dumps(each)}\r\n\r\n".encode())
            if reply.fault == "error":
                await response.write(json.dumps(error(503, "UNAVAILABLE", "Overloaded."), indent=2).encode())
            elif reply.fault == "cut":
                request.transport.abort()
        return response

    def _chunks(self, reply, serial):
        head = {"modelVersion": "gemini-test", "responseId": f"response-{serial}"}
        for channel, marks in (("reasoning", {"thought": True}), ("text", {})):
            said, size = getattr(reply, channel), 4 * reply.size
            pieces = [said[at : at + size] for at in range(0, len(said), size)]
            loop = itertools.repeat(reply.loop, _LOOP_LIMIT if reply.loop and reply.loop_in == channel else 0)
            yield from (chunk({"text": piece, **marks}, **head) for piece in itertools.chain(pieces, loop))
        self.signatures.append(signature := base64.b64encode(b"signed %5d" % serial).decode())
        calls = [
            {
                "functionCall": {"name": call.name, "args": call.arguments}
                | ({"id": call.id} if call.id else {})
            }
            for call in reply.calls
        ]
        first, *others = calls or [{"text": ""}]
        sent, written = reply.usage
        usage = {"promptTokenCount": sent, "candidatesTokenCount": written, "totalTokenCount": sent + written}
        last = first | {"thoughtSignature": signature}
        yield chunk(last, *others, finish=reply.finish or "STOP", usageMetadata=usage, **head)

    def _check(self, body):
        """The SDK's own types know each field."""
        for name, value in body.items():
            for item in value if isinstance(value, list) else [value]:
                _FIELDS[name].model_validate_json(json.dumps(item))
        waiting = []
        for is_reply, items in itertools.groupby(body["contents"], lambda item: item.get("role") == "model"):
            items = list(items)
            assert all(item["parts"] for item in items), "parts must not be empty"
            parts = [part for item in (items if is_reply else items[:1]) for part in item["parts"]]
            if is_reply:
                waiting = [part for part in parts if "functionCall" in part]
                signatures = [part["thoughtSignature"] for part in parts if "thoughtSignature" in part]
                assert set(signatures) <= {UNSIGNED, *self.signatures}, "corrupted thought signature"
                assert not waiting or "thoughtSignature" in waiting[0], "missing thought signature"
                continue
            results = [part["functionResponse"] for part in parts if "functionResponse" in part]
            calls = [part["functionCall"] for part in waiting]
            assert [each["name"] for each in results] == [each["name"] for each in calls], "unpaired call"
            for call, result in zip(calls, results, strict=True):
                assert "id" not in call or call["id"] == result.get("id"), "a result lacks its call's id"


@asynccontextmanager
async def serve(*script):
    server = Server(script)
    runner = web.ServerRunner(web.Server(server._handle, handler_cancellation=True), shutdown_timeout=0.1)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        server.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
        yield server
    finally:
        for provider in server._providers:
            await provider.aclose()
        await runner.cleanup()
    assert not server.rejections, server.rejections


@contextmanager
def serve_in_thread(*script):
    with start_blocking_portal() as portal, portal.wrap_async_context_manager(serve(*script)) as server:
        yield server
