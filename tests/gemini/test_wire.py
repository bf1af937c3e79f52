"""Gemini's requests and replies, as they are read and written."""

import json

import pytest

from supervisor import Agent, Supervisor, tool
from supervisor._wire.faults import response_fault
from supervisor._wire.registry import APIS, find_route
from supervisor._wire.served import Placed
from supervisor._wire.types import BadRequest, Request
from supervisor.errors import ConfigError
from supervisor.messages import Image, Message, Reasoning, Text, ToolCall, ToolSchema, Usage
from supervisor.providers import Gemini
from tests.gateway.kit import ANSWER, LOOP
from tests.gemini.kit import DIARY, QUESTION, SSE, parts_of, read
from tests.gemini.server import UNSIGNED, chunk, error, serve
from tests.servers import Reply

API = APIS["gemini"]


def sse(*chunks):
    return "".join(f"data: {json.dumps(each)}\r\n\r\n" for each in chunks).encode()


def decoded(body, size=None):
    decoder = API.decoder("origin")
    for at in range(0, len(body), size or len(body)):
        decoder.feed(body[at : at + (size or len(body))])
    decoder.feed(b"")
    return decoder.error or decoder.chunks[-1]


def written(*messages, tools=(), **options):
    body, _ = API.encode(
        Request(messages or (Message("user", "Hi."),), tools, options), model="m", origin="origin"
    )
    return API.write_route(API.route, body)[1]


def piece(path, **value):
    return chunk({"functionCall": {"partialArgs": [{"jsonPath": path, **value}], "willContinue": True}})


@pytest.mark.parametrize(
    ("path", "headers", "expected"),
    [
        ("/v1/models/m:generateContent", {}, ("gemini", "/v1/models/m:generateContent")),
        ("/v1beta/models", {}, ("gemini", "/v1beta/models")),
        ("/v1/models", {"x-goog-api-key": "k"}, ("gemini", "/v1/models")),
        ("/v1/models/ft:gpt:dogs", {}, ("openai", "/models/ft:gpt:dogs")),
        ("/v1/chat/completions", {"x-goog-api-key": "k"}, ("openai", "/chat/completions")),
        ("/api/runs", {"x-goog-api-key": "k"}, ("gemini", None)),
        ("/v1beta/models/../../admin:embedContent", {}, ("gemini", None)),
        ("/v1beta/projects/../locations/../models/m:generateContent", {}, ("gemini", None)),
    ],
)
def test_which_paths_are_geminis(path, headers, expected):
    api, route = find_route(path, headers)
    assert (api.name, route) == expected


@pytest.mark.parametrize("size", [1, 7, None])
@pytest.mark.parametrize("form", ["events", "array"])
def test_a_reply_is_decoded_however_it_is_cut(size, form):
    usage = {"promptTokenCount": 50, "toolUsePromptTokenCount": 5, "cachedContentTokenCount": 20}
    code = {"executableCode": {"code": "1 + 1"}}
    chunks = [
        chunk({"text": "Hm", "thought": True}),
        chunk({"text": "m.", "thought": True}, code, finish="STOP"),
        chunk({"text": "Zoë\n{"}),
        chunk({"text": "", "thoughtSignature": "one"}),
        chunk({"functionCall": {"name": "read", "id": "c1"}, "thoughtSignature": "two"}, finish="STOP"),
        {"usageMetadata": usage | {"candidatesTokenCount": 4, "thoughtsTokenCount": 9}},
    ]
    done = decoded(sse(*chunks) if form == "events" else json.dumps(chunks, indent=1).encode(), size)
    assert done.message.parts == (
        *(Reasoning("Hmm."), Reasoning("", {"items": [code]})),
        *(Text("Zoë\n{"), Reasoning("", {"thoughtSignature": "one"})),
        ToolCall("c1", "read", "{}", {"thoughtSignature": "two"}),
    )
    assert (done.finish, done.usage) == ("tool_calls", Usage(55, 13, 20))
    assert written(Message("user", "Hi."), done.message)["contents"][1]["parts"] == [
        code,
        {"text": "Zoë\n{", "thoughtSignature": "one"},
        {"functionCall": {"name": "read", "args": {}, "id": "c1"}, "thoughtSignature": "two"},
    ]


@pytest.mark.parametrize("size", [1, 7, None])
def test_an_error_in_mid_stream_is_bare_json(size):
    said = error(429, "RESOURCE_EXHAUSTED", "Slow down.", {"retryDelay": "12s"})
    fault = decoded(sse(chunk({"text": "Well"})) + json.dumps(said, indent=2).encode(), size)
    assert (fault.kind, fault.retry_after, str(fault)) == (
        "rate_limit",
        12,
        "error in the stream: Slow down.",
    )


def test_a_stop_between_rounds_of_code_does_not_make_a_broken_stream_whole():
    assert decoded(sse(chunk({"text": "First."}, finish="STOP"), chunk({"text": "Then"}))).kind == "truncated"


@pytest.mark.parametrize(
    ("reason", "finish"),
    [
        ("MAX_TOKENS", "length"),
        ("RECITATION", "refusal"),
        ("MALFORMED_FUNCTION_CALL", "malformed_function_call"),
        ("UNEXPECTED_TOOL_CALL", "malformed_function_call"),
        ("OTHER", "other"),
    ],
)
def test_finish_reasons(reason, finish):
    assert decoded(sse({"candidates": [{"finishReason": reason}]})).finish == finish


@pytest.mark.parametrize(
    ("status", "message", "kind"),
    [
        (429, "Your prepayment credits are depleted.", "quota"),
        (429, "Your project has exceeded its monthly spending cap.", "quota"),
        (429, "Quota exceeded for the input token count.", "rate_limit"),
        (
            400,
            "The input token count (9) exceeds the maximum number of tokens allowed (8).",
            "context_overflow",
        ),
    ],
)
def test_faults(status, message, kind):
    assert response_fault(status, {}, json.dumps(error(status, "", message)).encode(), 0).kind == kind


def test_streamed_arguments_are_put_together_and_a_call_that_is_cut_is_dropped():
    opening = chunk({"functionCall": {"name": "walk", "willContinue": True}})
    pieces = [
        piece("$.dogs[0].name", stringValue="R"),
        piece("$.dogs[0].name", stringValue="ex"),
        piece("$.dogs[1]['top speed']", numberValue=0),
        piece("$.lead", boolValue=False),
        piece("$.route", nullValue="NULL_VALUE"),
    ]
    done = decoded(
        sse(opening, *pieces, chunk({"functionCall": {}}), opening, pieces[0], chunk(finish="MAX_TOKENS"))
    )
    [call] = done.message.tool_calls
    assert json.loads(call.arguments) == {
        "dogs": [{"name": "Rex"}, {"top speed": 0}],
        "lead": False,
        "route": None,
    }


def test_calls_without_ids_get_the_same_ones_from_the_reply_and_from_the_history():
    calls = [{"functionCall": {"name": name, "args": {"a": 1, "b": 2}}} for name in ("read", "list", "read")]
    ids = [call.id for call in decoded(sse(chunk(*calls, finish="STOP"))).message.tool_calls]
    kept = [{"function_call": {"args": {"b": 2, "a": 1}, "name": name}} for name in ("read", "list", "read")]
    results = [{"function_response": {"name": name, "response": {}}} for name in ("list", "read", "read")]
    contents = [
        *({"role": "model", "parts": [call]} for call in kept),
        {"role": "function", "parts": results},
    ]
    reply, *answers = (entry.message for entry in API.read({"contents": contents}).entries)
    assert ([call.id for call in reply.tool_calls], len(set(ids))) == (ids, 3)
    assert [answer.tool_call_id for answer in answers] == [ids[1], ids[0], ids[2]]


@pytest.mark.parametrize(
    ("response", "text", "failed", "noted"),
    [
        ({"output": "A bone."}, "A bone.", False, {"output": "A bone.\n\nLook out."}),
        ({"error": "Gone."}, "Gone.", True, {"error": "Gone.\n\nLook out."}),
        ({"result": []}, "[]", False, {"result": [], "note": "Look out."}),
        ({"note": "Mine."}, '{"note":"Mine."}', False, {"note": "Mine.", "note_": "Look out."}),
    ],
)
def test_a_result_is_read_as_text_and_takes_a_note_inside_it(response, text, failed, noted):
    def item(response):
        return {"role": "user", "parts": [{"function_response": {"name": "read", "response": response}}]}

    [entry] = API.read({"contents": [item(response)]}).entries
    assert (entry.message.text, entry.message.is_error) == (text, failed)
    API.write_history(body := {}, [Placed(entry.message, entry, ("Look out.",), entry.source)], None)
    assert body == {"contents": [item(noted)]}


def test_a_request_in_snake_case_with_single_items_is_translated():
    schema = {
        "type": "OBJECT",
        "properties": {"min_items": {"type": 5, "min_items": "1", "items": {"ref": "#/defs/a"}}},
    }
    declared = [
        {"name": "read", "parameters": schema | {"defs": {"a": {"type": "STRING"}}}},
        {"name": "drop"},
    ]
    body = {
        "system_instruction": {"parts": {"text": "Be brief."}},
        "contents": {"parts": {"text": "Hi."}},
        "tools": {"function_declarations": declared},
        "tool_config": {"function_calling_config": {"mode": "any", "allowed_function_names": ["read"]}},
        "generation_config": {"max_output_tokens": 9, "thinking_config": {"thinking_level": "LOW"}},
        "safety_settings": [{"category": "HARM_CATEGORY_HARASSMENT"}],
    }
    request = API.read(body)
    assert [(each.message.role, each.message.text) for each in request.entries] == [
        ("system", "Be brief."),
        ("user", "Hi."),
    ]
    listed = {"type": "array", "minItems": 1, "items": {"$ref": "#/$defs/a"}}
    plain = {"type": "object", "properties": {"min_items": listed}, "$defs": {"a": {"type": "string"}}}
    assert (request.tools, request.foreign) == ([ToolSchema("read", "", plain)], [])
    assert API.export(body) == ({"max_tokens": 9, "reasoning_effort": "low", "tool_choice": "required"}, [])


def test_what_no_other_api_has_is_named():
    video = {"fileData": {"mimeType": "video/mp4", "fileUri": "gs://dogs/rex.mp4"}}
    body = {"contents": [{"parts": [video]}], "tools": [{"googleSearch": {}, "codeExecution": None}]}
    assert API.read(body).foreign == ["content of type 'video/mp4'", "a tool of type 'googleSearch'"]
    options = {"cachedContent": "c", "generationConfig": {"responseMimeType": "text/x.enum"}}
    assert API.export(options)[1] == ["generationConfig.responseMimeType", "cachedContent"]
    assert API.adopt({"parallel_tool_calls": False, "logit_bias": {}, "min_p": 1})[1] == [
        "logit_bias",
        "parallel_tool_calls",
    ]


def test_a_malformed_field_is_named():
    with pytest.raises(
        BadRequest, match=r"^contents\[1\]\.parts\[0\]\.function_call\.args: expected an object"
    ):
        API.read(
            {
                "contents": [
                    *QUESTION["contents"],
                    {"role": "model", "parts": [{"function_call": {"name": "a", "args": 1}}]},
                ]
            }
        )


def test_another_apis_history_is_written():
    calls = ToolCall("c1", "look", '{"far": true}', {"thoughtSignature": "theirs"}), ToolCall("c2", "read")
    body = written(
        Message("system", "Be brief."),
        Message("user", (Text("Who?"), Image("https://a.test/rex.PNG?big"))),
        Message("assistant", (Reasoning("Hmm."), *calls)),
        Message("tool", (Text("Seen."), Image("data:image/gif;base64,R0lG")), "c1"),
        Message("tool", "Gone.", "c2", is_error=True),
    )
    assert body["systemInstruction"] == {"parts": [{"text": "Be brief."}]}
    assert [item["parts"] for item in body["contents"]] == [
        [{"text": "Who?"}, {"fileData": {"mimeType": "image/png", "fileUri": "https://a.test/rex.PNG?big"}}],
        [
            {
                "functionCall": {"name": "look", "args": {"far": True}, "id": "c1"},
                "thoughtSignature": UNSIGNED,
            },
            {"functionCall": {"name": "read", "args": {}, "id": "c2"}},
        ],
        [
            {"functionResponse": {"name": "look", "id": "c1", "response": {"output": "Seen."}}},
            {"functionResponse": {"name": "read", "id": "c2", "response": {"error": "Gone."}}},
        ],
        [
            {"text": "Images from the call to look:"},
            {"inlineData": {"mimeType": "image/gif", "data": "R0lG"}},
        ],
    ]


def test_the_usual_options_join_geminis_own():
    body = written(
        tools=(ToolSchema("read", "", {}),),
        **{"max_tokens": 9, "stop": "END", "reasoning_effort": "none", "tool_choice": "none"},
        response_format={"type": "json_object"},
        generationConfig={"mediaResolution": "MEDIA_RESOLUTION_LOW"},
    )
    assert body.keys() == {"contents", "tools", "toolConfig", "generationConfig"}
    assert body["toolConfig"] == {"functionCallingConfig": {"mode": "NONE"}}
    assert body["generationConfig"] == {
        **{"mediaResolution": "MEDIA_RESOLUTION_LOW", "maxOutputTokens": 9, "stopSequences": ["END"]},
        **{"thinkingConfig": {"thinkingBudget": 0}, "responseMimeType": "application/json"},
    }


def test_googles_own_host_needs_a_key(monkeypatch):
    monkeypatch.delenv("GEMINI_API_KEY", raising=False)
    with pytest.raises(ConfigError, match="set GEMINI_API_KEY"):
        Gemini("gemini-test")


@pytest.mark.anyio
async def test_a_launched_agent_runs_on_it():
    async with serve(DIARY, DIARY, Reply(loop=LOOP), ANSWER) as server, Supervisor() as supervisor:
        own = {"generationConfig": {"temperature": 0, "topK": 1}}
        supervisor.register_provider("gemini", server.provider(api_key="own-key", options=own))
        run = await supervisor.launch(Agent("finder", provider="gemini", tools=[tool(read)]), "Find the dog.")
        result = await run.result()
    last = server.requests[-1]
    assert (result.output, last.path, last.headers["x-goog-api-key"]) == (ANSWER, SSE, "own-key")
    assert parts_of(last, "thoughtSignature") == server.signatures[:2]
    assert last.body["generationConfig"] == {"temperature": 0.7}


@pytest.mark.parametrize(
    ("mode", "choice"),
    [
        (None, None),
        ("AUTO", None),
        ("VALIDATED", None),
        (0, None),
        ("none", "none"),
        (3, "none"),
        (2, "required"),
    ],
)
def test_calls_are_forbidden_or_required_only_if_the_client_says_so(mode, choice):
    options, _ = API.export({"toolConfig": {"functionCallingConfig": {"mode": mode}}})
    assert (options.get("tool_choice"), API.export({})) == (choice, ({}, []))
