"""Gemini's routes, keys and framing at the gateway, and Gemini as the fallback of other APIs' clients."""

import asyncio
import json
import logging
import random
from urllib.parse import quote, unquote

import pytest

from supervisor.providers import Price
from tests import servers
from tests.gateway.kit import ANSWER, KEY, LOOP, User, asking, fetch, gateway
from tests.gemini.kit import ARRAY, DIARY, PATH, QUESTION, SSE, STUCK, WHOLE, parts_of
from tests.gemini.server import UNSIGNED, chunk, error, serve
from tests.servers import APIS, Call, Raw, Reply
from tests.wire.mutations import MARKER, PNG, mutated, paths, values_for

pytestmark = pytest.mark.anyio

TOKEN = "gateway-token-0123456789"
VERTEX = "/v1beta1/projects/dogs/locations/global/publishers/google"
STREAM = "/models/gemini-test:streamGenerateContent?alt=sse"


def text_in(*chunks):
    return "".join(part["text"] for each in chunks for part in each["candidates"][0]["content"]["parts"])


@pytest.mark.parametrize(
    ("base", "key", "asked", "sent"),
    [
        ("", None, WHOLE, SSE),
        ("", None, f"{ARRAY}?%24alt=json;enum-encoding=int&trace=1", f"{SSE}&trace=1"),
        ("/v1", None, f"/v1alpha{STREAM}", f"/v1alpha{STREAM}"),
        ("/proxy", None, f"/v1{STREAM}", f"/proxy/v1{STREAM}"),
        ("/v1beta/openai", None, f"{VERTEX}{STREAM}", f"{VERTEX}{STREAM}"),
        (
            "",
            None,
            "/v1beta/tunedModels/rex:generateContent",
            "/v1beta/tunedModels/rex:streamGenerateContent?alt=sse",
        ),
        (
            "",
            None,
            "/v1beta/models/a/b:4b:generateContent",
            "/v1beta/models/a%2Fb:4b:streamGenerateContent?alt=sse",
        ),
        ("", None, "/upload/v1beta/files?x=1", "/upload/v1beta/files?x=1"),
        ("", None, f"{PATH}:embedContent", f"{PATH}:embedContent"),
        ("", "own-key", f"{VERTEX}{STREAM}", SSE),
        ("/proxy/v1alpha", "own-key", "/upload/v1beta/files", "/proxy/upload/v1alpha/files"),
        (VERTEX, None, SSE, f"{VERTEX}{STREAM}"),
    ],
)
async def test_the_clients_version_and_project_go_only_where_its_key_does(journal, base, key, asked, sent):
    async with serve(ANSWER) as server, gateway(journal, server.provider(path=base, api_key=key)) as running:
        answer = await fetch(running, asked, QUESTION)
    assert (answer.status, [(each.path, each.body) for each in server.requests]) == (200, [(sent, QUESTION)])


@pytest.mark.parametrize("method", ["generateContent", "countTokens"])
@pytest.mark.parametrize("model", ["flash(high)", "pro[1m]", "modèle 2", "50%", "a?b#c", "../../admin"])
async def test_a_models_name_may_hold_any_character(journal, model, method):
    path = f"/v1beta/models/{quote(model, safe='')}:{method}"
    async with serve(ANSWER) as server, gateway(journal, upstream=server.url) as running:
        assert (await fetch(running, path, QUESTION)).status == 200
        assert (await fetch(running, path, method="GET")).status == 405
    [request] = server.requests
    _, version, collection, last = request.path.partition("?")[0].split("/")
    assert (version, collection, unquote(last).rpartition(":")[0]) == ("v1beta", "models", model)


@pytest.mark.parametrize(
    ("path", "headers", "status"),
    [
        ("/v1/projects/p/locations/l/publishers/anthropic/models/m:rawPredict", {}, 200),
        ("/v1/embeddings", {"x-goog-api-key": KEY, "authorization": f"Bearer {KEY}"}, 200),
        ("/v1/files", {"x-goog-api-key": KEY}, 404),
        ("/v1beta/files", {}, 404),
    ],
)
async def test_another_provider_keeps_its_routes_under_v1(journal, path, headers, status):
    async with servers.serve() as server, gateway(journal, server.provider("anthropic")) as running:
        server.routes[path] = Raw(200, {})
        assert (await fetch(running, path, {}, headers)).status == status


async def test_a_body_cannot_choose_the_path(journal):
    async with serve(ANSWER) as server, gateway(journal, server.provider()) as running:
        await fetch(running, WHOLE, QUESTION | {"model": "other", "root": "/admin", "stream": True})
        await fetch(running, "openai", asking("openai", model="../../files?x#"))
    assert [each.path.partition(":")[0] for each in server.requests] == [
        PATH,
        "/v1beta/models/..%2F..%2Ffiles%3Fx%23",
    ]


@pytest.mark.parametrize(
    ("fields", "path", "supervised"),
    [
        ({"generationConfig": {"responseLogprobs": True}}, WHOLE, True),
        ({"modelArmorConfig": {"promptTemplateName": "strict"}}, WHOLE, True),
        ({"generationConfig": {"candidateCount": 2}}, WHOLE, False),
        ({"generationConfig": {"candidateCount": 2}}, ARRAY, False),
        ({"generationConfig": {"responseModalities": ["AUDIO"]}}, SSE, False),
    ],
)
async def test_some_requests_keep_their_own_form(journal, fields, path, supervised):
    async with serve(ANSWER) as server:
        provider = server.provider(price=Price(1e6, 1e6), spend_cap=17.5)
        async with gateway(journal, provider) as running:
            first, second = [await fetch(running, path, QUESTION | fields) for _ in range(2)]
    assert [(each.path, each.body) for each in server.requests] == [(path, QUESTION | fields)]
    assert (first.status, "x-supervisor-run" in first.headers) == (200, supervised)
    assert (second.status, second.json["error"]["status"]) == (
        402,
        "RESOURCE_EXHAUSTED",
    )  # 18 tokens were used.


async def test_a_stream_without_alt_is_one_array_even_across_attempts(journal):
    script = Reply("Once upon a time, the dog went missing. ", loop=LOOP), Reply(ANSWER, delay=0.01)
    async with (
        serve(*script) as server,
        gateway(journal, server.provider(), keep_alive_seconds=0.002) as running,
    ):
        answer = await fetch(running, ARRAY, QUESTION)
    assert answer.headers["content-type"] == "application/json"
    assert text_in(*answer.json).endswith(f"is trying again.]\n\n{ANSWER}")
    assert {each["responseId"] for each in answer.json} == {"response-0"}


async def test_a_failure_is_the_last_item_of_the_array(journal):
    async with (
        serve(Reply(ANSWER).failing("error", 2)) as server,
        gateway(journal, server.provider()) as running,
    ):
        answer = await fetch(running, ARRAY, QUESTION)
    assert (text_in(answer.json[0]), answer.json[-1]["error"]["code"]) == (ANSWER[:16], 503)


@pytest.mark.parametrize("wanted", [False, True])
async def test_another_apis_reasoning_is_sent_only_if_asked_for(journal, wanted):
    body = QUESTION | {"generation_config": {"thinking_config": {"include_thoughts": wanted}}}
    async with (
        servers.serve(Reply(ANSWER, "Hmm.")) as server,
        gateway(journal, server.provider("openai")) as running,
    ):
        answer = await fetch(running, WHOLE, body)
    thoughts = [{"text": "Hmm.", "thought": True}] * wanted
    assert answer.json["candidates"][0]["content"]["parts"] == [*thoughts, {"text": ANSWER}]


async def test_a_provider_of_another_api_has_its_tokens_estimated(journal):
    async with servers.serve() as server, gateway(journal, server.provider("openai")) as running:
        bodies = QUESTION, {"generateContentRequest": QUESTION}
        plain, nested = [(await fetch(running, f"{PATH}:countTokens", body)).json for body in bodies]
    assert plain == nested
    assert 0 < plain["totalTokens"] < 20


@pytest.mark.parametrize("in_query", [False, True])
async def test_a_key_goes_to_its_upstream_and_nowhere_else(journal, caplog, in_query):
    caplog.set_level(logging.DEBUG, "supervisor")
    path, headers = (f"{SSE}&key={KEY}", {}) if in_query else (SSE, {"x-goog-api-key": KEY})
    quoting = Raw(503, error(503, "UNAVAILABLE", f"Consumer 'api_key:{KEY}' must wait."))
    async with (
        serve(quoting) as first,
        serve(f"Your key is {KEY}.") as fallback,
        gateway(journal, first.provider(), fallback.provider()) as running,
    ):
        assert (await fetch(running, path, QUESTION, headers)).status == 200
    assert [(each.path, each.headers["x-goog-api-key"]) for each in first.requests] == [(SSE, KEY)]
    assert "must wait" in str(running.events)
    assert KEY not in f"{fallback.requests} {running.events} {caplog.text}"
    assert not any(KEY.encode() in file.read_bytes() for file in journal.parent.iterdir())


@pytest.mark.parametrize("path", ["/v1/models", "/v1/files", "/api/tags"])
async def test_a_key_in_the_query_of_a_shared_route_stays_here(journal, path):
    async with (
        servers.serve() as server,
        gateway(journal, server.provider("openai", api_key="own")) as running,
    ):
        await fetch(running, f"{path}?key={KEY}&limit=3", method="GET")
    assert [request.path.partition("?")[2] for request in server.requests] == ["limit=3"]


@pytest.mark.parametrize(
    "head", [f"POST /v1beta/models/a b?key={KEY} HTTP/1.1", f"GET / HTTP/1.1\r\nx-goog-api-key: {KEY}\n"]
)
async def test_a_request_that_is_not_http_is_logged_without_its_key(journal, caplog, head):
    async with serve() as server, gateway(journal, server.provider()) as running:
        reader, writer = await asyncio.open_connection(*running.url.removeprefix("http://").split(":"))
        writer.write(f"{head}\r\n\r\n".encode())
        assert b" 400 " in await reader.readline()
        writer.close()
        await writer.wait_closed()
    assert ("not valid HTTP" in caplog.text, KEY in caplog.text) == (True, False)


async def test_a_key_in_the_query_is_not_passed_on_to_a_provider_with_its_own(journal):
    async with serve() as server, gateway(journal, server.provider(api_key="own-key")) as running:
        await fetch(running, f"/v1beta/models?key={KEY}&pageSize=5")
    [request] = server.requests
    assert (request.path, request.headers["x-goog-api-key"]) == ("/v1beta/models?pageSize=5", "own-key")


@pytest.mark.parametrize(
    ("query", "header", "status", "sent"),
    [
        (TOKEN, "", 200, [None]),
        ("", TOKEN, 200, [None]),
        (TOKEN, KEY, 200, [KEY]),
        (KEY, TOKEN, 200, [KEY]),
        (KEY, KEY, 401, []),
    ],
)
async def test_the_token_may_come_in_either_place_and_stays_here(
    journal, monkeypatch, query, header, status, sent
):
    monkeypatch.setenv("SUPERVISOR_TOKEN", TOKEN)
    async with serve(ANSWER) as server, gateway(journal, server.provider()) as running:
        answer = await fetch(
            running, f"{SSE}&key={query}", QUESTION, {"x-goog-api-key": header} if header else {}
        )
        operating = await fetch(running, f"/api/runs?key={TOKEN}")
    assert (answer.status, [each.headers.get("x-goog-api-key") for each in server.requests]) == (status, sent)
    assert TOKEN not in str(server.requests)
    assert operating.status == 401


async def test_clients_are_kept_apart_by_their_key_wherever_it_is(journal):
    later = {
        "contents": [
            *QUESTION["contents"],
            {"role": "model", "parts": [{"text": ANSWER}]},
            {"parts": [{"text": "Why?"}]},
        ]
    }
    async with serve(ANSWER, "It is cool.") as server, gateway(journal, server.provider()) as running:
        first = await fetch(running, f"{WHOLE}?key={KEY}", QUESTION)
        other = await fetch(running, f"{WHOLE}?key={KEY}x", later)
        same = await fetch(running, WHOLE, later, {"x-goog-api-key": KEY})
    assert (
        first.headers["x-supervisor-run"]
        == same.headers["x-supervisor-run"]
        != other.headers["x-supervisor-run"]
    )


@pytest.mark.parametrize("invents_ids", [False, True])
async def test_notes_and_hidden_turns_outlive_the_gateway(journal, invents_ids):
    """Some clients give a call the id that it lacked, and some leave it as it is."""
    contents = list(QUESTION["contents"])

    def model(request):
        return ANSWER if b"diary.txt" in request.raw else DIARY if b"ot run" in request.raw else STUCK

    async with serve(model) as server:
        for step in range(6):
            async with gateway(journal, server.provider()) as running:
                answer = await fetch(running, WHOLE, {"contents": contents})
            reply = answer.json["candidates"][0]["content"]
            if "functionCall" not in reply["parts"][-1]:
                break
            named = {"name": "read"} | ({"id": f"mine-{step}"} if invents_ids else {})
            reply["parts"][-1]["functionCall"] |= named
            result = {"functionResponse": named | {"response": {"error": "No such file."}}}
            contents += [reply, {"role": "user", "parts": [result]}]
    assert (text_in(answer.json), len(server.requests)) == (ANSWER, step + 2)  # One turn was hidden.
    assert parts_of(server.requests[-1], "thoughtSignature") == server.signatures[:-1]


async def test_surplus_copies_of_a_call_are_taken_out(journal):
    copies = Reply(calls=[Call("read", {"path": "dog.txt"})] * 40)
    async with serve(copies) as server, gateway(journal, server.provider()) as running:
        answer = await fetch(running, WHOLE, QUESTION)
    [part] = answer.json["candidates"][0]["content"]["parts"]
    assert (part["functionCall"]["args"], part["thoughtSignature"]) == (
        {"path": "dog.txt"},
        *server.signatures,
    )


@pytest.mark.parametrize("style", ["whole", "stream"])
@pytest.mark.parametrize("api", APIS)
async def test_gemini_rescues_a_client_of_another_api(journal, api, style):
    user = User(api, style).say("Find the dog.")
    async with (
        servers.serve(STUCK) as first,
        serve(DIARY, ANSWER) as fallback,
        gateway(journal, first.provider(api), fallback.provider(api_key="own-key")) as running,
    ):
        said = await user.work(running)
    assert (said.text, said.usage, running.actions) == (ANSWER, (11, 7), ["block", "escalate"])
    last = fallback.requests[-1]
    assert parts_of(last, "thoughtSignature") == [*[UNSIGNED] * len(first.requests), fallback.signatures[0]]
    assert last.body["tools"][0]["functionDeclarations"][0]["name"] == "read"
    assert KEY not in str(fallback.requests)


async def test_a_fallback_is_asked_again_without_the_thinking_that_it_refuses(journal):
    def old_model(request):
        refusal = Raw(400, error(400, "INVALID_ARGUMENT", "Thinking level is not supported for this model."))
        return refusal if b"thinkingConfig" in request.raw else [chunk({"text": ANSWER}, finish="STOP")]

    body = QUESTION | {"generationConfig": {"thinkingConfig": {"thinkingLevel": "LOW"}, "topP": 0.5}}
    async with (
        serve(Raw(503, {})) as first,
        serve(old_model) as fallback,
        gateway(journal, first.provider(), fallback.provider("gemini-old")) as running,
    ):
        assert text_in((await fetch(running, WHOLE, body)).json) == ANSWER
    assert fallback.requests[-1].body["generationConfig"] == {"topP": 0.5}


async def test_a_newer_model_at_the_same_server_takes_calls_that_were_never_signed(journal):
    call = {"functionCall": {"name": "read", "args": {}}}
    result = {"functionResponse": {"name": "read", "response": {"output": "A bone."}}}
    later = {"contents": [*QUESTION["contents"], {"role": "model", "parts": [call]}, {"parts": [result]}]}
    async with (
        serve([chunk(call, finish="STOP")], Raw(503, {}), ANSWER) as server,
        gateway(journal, server.provider(), server.provider("gemini-new")) as running,
    ):
        server.checking = False
        await fetch(running, WHOLE, QUESTION)
        assert text_in((await fetch(running, WHOLE, later)).json) == ANSWER
    assert server.requests[1].body == later
    assert server.requests[2].body["contents"][1]["parts"] == [call | {"thoughtSignature": UNSIGNED}]


def rich_request():
    picture = {"inlineData": {"mimeType": "image/png", "data": PNG}}
    calls = [{"functionCall": {"name": "read", "args": {"path": name}}} for name in ("yard.txt", "shed.txt")]
    results = [
        {"functionResponse": {"name": "read", "id": "c1", "response": {"output": "A bone."}}},
        {"function_response": {"name": "read", "response": {"size": 2}, "parts": [picture]}},
    ]
    schema = {
        "type": "OBJECT",
        "properties": {"path": {"type": "STRING", "nullable": True, "minLength": "1"}},
    }
    return {
        "systemInstruction": {"parts": [{"text": "Be brief."}]},
        "contents": [
            {"role": "user", "parts": [{"text": "Find the dog."}, picture]},
            {"role": "model", "parts": [{"text": "Hmm.", "thought": True}, {"text": f"Which dog?{MARKER}"}]},
            {
                "role": "user",
                "parts": [{"fileData": {"mimeType": "image/png", "fileUri": "https://a.test/b"}}],
            },
            {"role": "model", "parts": [calls[0] | {"thoughtSignature": UNSIGNED}, calls[1]]},
            {"role": "user", "parts": [*results, {"text": "Go on."}]},
        ],
        "tools": [{"functionDeclarations": [{"name": "read", "description": "Read.", "parameters": schema}]}],
        "toolConfig": {"functionCallingConfig": {"mode": "ANY", "allowedFunctionNames": ["read"]}},
        "generationConfig": {
            **{
                "temperature": 0,
                "topK": 1,
                "seed": 1,
                "stopSequences": ["END"],
                "responseModalities": ["TEXT"],
            },
            **{"responseMimeType": "application/json", "responseSchema": schema},
            "thinkingConfig": {"thinkingBudget": 100, "includeThoughts": True},
        },
    }


@pytest.mark.parametrize("api", ["gemini", *APIS])
async def test_no_malformed_body_gets_a_500(journal, api):
    def model(request):
        return ANSWER if b"(Note " in request.raw else Reply(loop=LOOP)

    rng, statuses = random.Random(api), set()
    async with serve(model) if api == "gemini" else servers.serve(model) as server:
        server.checking = False
        async with gateway(
            journal, server.provider() if api == "gemini" else server.provider(api)
        ) as running:
            for number, path in enumerate(paths(rich_request())):
                body = mutated(rich_request(), path, rng.choice(values_for(path)))
                route = rng.choice((WHOLE, SSE, ARRAY, f"{PATH}:countTokens"))
                answer = await fetch(
                    running, route, json.dumps(body).encode(), {"x-goog-api-key": str(number)}
                )
                assert b"supervisor_error" not in answer.raw, (path, body)
                statuses.add(answer.status)
    assert statuses == {200, 400}
