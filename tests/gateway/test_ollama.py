"""Ollama's own API in the gateway, with the `ollama` package as the client."""

import base64
import json
from contextlib import asynccontextmanager

import ollama
import pytest

from supervisor._config.gateway import read_gateway
from supervisor._config.providers import ProviderEntry
from supervisor._guard.markers import own_words
from supervisor.testing import Scripted
from tests.gateway.kit import ANSWER, LOOP, SCHEMA, User, asking, fetch, gateway
from tests.gemini import server as gemini
from tests.servers import APIS, Call, Raw, Reply, serve

pytestmark = pytest.mark.anyio
streamed_or_not = pytest.mark.parametrize("stream", [False, True], ids=["whole", "stream"])

TOOLS = [{"type": "function", "function": {"name": "read", "parameters": SCHEMA}}]
QUESTION = {"role": "user", "content": "Where is the dog?"}
START = "We looked in the garden first, and then in the shed. "
JPEG = base64.b64encode(b"\xff\xd8\xff\xe0 a picture").decode()


@asynccontextmanager
async def client_of(running, **settings):
    async with ollama.AsyncClient(running.url, verify=False, trust_env=False, **settings) as client:
        yield client


async def chat(client, messages, stream=False, **fields):
    """Return the reply, put together as Ollama's documentation says to."""
    answer = await client.chat("p0", messages, stream=stream, **fields)
    lines = [line async for line in answer] if stream else [answer]
    assert [line.done for line in lines] == [False] * (len(lines) - 1) + [True]
    return ollama.Message(
        role="assistant",
        content="".join(line.message.content for line in lines),
        thinking="".join(line.message.thinking or "" for line in lines),
        tool_calls=[call for line in lines for call in line.message.tool_calls or ()],
    )


async def work(client, history, stream, result=lambda call: "No such file."):
    for _ in range(30):
        history.append(reply := await chat(client, history, stream, tools=TOOLS))
        if not reply.tool_calls:
            return reply.content
        history += ({"role": "tool", "tool_name": "read", "content": result(c)} for c in reply.tool_calls)
    raise AssertionError("the loop was never stopped")


def renders(template):
    """Ollama's answer when it is asked to show a prompt."""
    return lambda request: Raw(
        200, {"_debug_info": {"rendered_template": template.format(request.body["messages"][-1]["content"])}}
    )


@pytest.mark.parametrize("base", ["", "/", "/v1", "/api"])
@pytest.mark.parametrize(
    ("route", "api", "fields"),
    [
        ("/api/chat", "ollama", {"messages": [{**QUESTION, "images": [JPEG]}], "tools": TOOLS}),
        ("/api/generate", "ollama-generate", {"prompt": "Hi", "system": "Be brief.", "context": [1, 2]}),
    ],
    ids=["chat", "generate"],
)
async def test_a_request_and_its_lines_pass_unchanged_and_stream_unasked(journal, base, route, api, fields):
    asked = {
        "model": "m",
        "options": {"num_ctx": 512},
        "think": True,
        "keep_alive": "1h",
        "top_k": 1,
        **fields,
    }
    reply = Reply(ANSWER, reasoning="Hm.", calls=[Call("read", {"path": "a"})])
    async with serve(reply) as server, gateway(journal, upstream=server.url + base) as running:
        answer = await fetch(running, route, asked)
    [request], [committed] = server.requests, running.of("turn_committed")
    assert (request.path, request.body) == (route, asked | {"stream": True})
    assert (answer.headers["content-type"], answer.raw) == (
        "application/x-ndjson",
        b"".join(reply.events(api)),
    )
    assert (committed.text, committed.usage.input_tokens, committed.usage.output_tokens) == (ANSWER, 11, 7)


@streamed_or_not
@pytest.mark.parametrize("kind", [*APIS, "ollama"])
async def test_thinking_text_and_calls_come_from_any_provider(journal, kind, stream):
    calls = [Call("read", {"path": "a"}), Call("read", {"path": "b"})]
    async with (
        serve(Reply("Let me look.", reasoning="Hm.", calls=calls), ANSWER) as server,
        gateway(journal, server.provider(kind)) as running,
        client_of(running) as client,
    ):
        history = [QUESTION]
        assert (
            await work(client, history, stream, lambda call: f"In {call.function.arguments['path']}.")
            == ANSWER
        )
    assert (history[1].content, history[1].thinking) == ("Let me look.", "Hm.")
    sent = server.requests[1].raw.decode()
    assert 0 < sent.index("In a.") < sent.index("In b.")
    assert (len({event.run for event in running.events}), running.actions) == (1, [])


@pytest.mark.parametrize("style", ["whole", "stream"])
@pytest.mark.parametrize("api", APIS)
async def test_any_client_can_use_ollama(journal, api, style):
    async with (
        serve(Reply(calls=[Call("read", {"path": "a"}, id="")]), ANSWER) as server,
        gateway(journal, upstream=server.url, upstream_kind="ollama") as running,
    ):
        said = await User(api, style, extra_body={"temperature": 0.5}).say("Where is the dog?").work(running)
    body = server.requests[1].body
    _, reply, result = body["messages"]
    assert (said.text, said.usage, body["options"]["temperature"], body["truncate"]) == (
        ANSWER,
        (11, 7),
        0.5,
        False,
    )
    assert reply["tool_calls"][0]["function"] == {"index": 0, "name": "read", "arguments": {"path": "a"}}
    assert (result["tool_name"], result["tool_call_id"]) == ("read", reply["tool_calls"][0]["id"])


@streamed_or_not
@pytest.mark.parametrize("call_id", [None, ""], ids=["ids dropped", "no ids"])
async def test_a_loop_of_calls_is_halted_in_words_until_a_new_prompt(journal, call_id, stream):
    async with (
        serve(Reply(calls=[Call("read", {"path": "a"}, id=call_id)])) as server,
        gateway(journal, server.provider("ollama")) as running,
        client_of(running) as client,
    ):
        history = [QUESTION]
        with pytest.raises(ollama.ResponseError, match=r"^loop-supervisor halted this agent \(loop\)"):
            await work(client, history, stream)
        asked = len(server.requests)
        with pytest.raises(ollama.ResponseError, match="halted"):
            await chat(client, history, stream, tools=TOOLS)
        assert (len(server.requests), asked < 12) == (asked, True)
        server._script = [ANSWER]
        assert await work(client, [*history, {"role": "user", "content": "Try the porch."}], stream) == ANSWER
    assert (running.actions[0], running.actions[-1]) == ("block", "halt")
    assert len({event.run for event in running.events}) == 1
    # The model is told of a blocked call in a result that names its tool.
    assert {
        each["tool_name"] for each in server.requests[asked - 1].body["messages"] if each["role"] == "tool"
    } == {"read"}


async def test_one_call_with_new_results_is_never_stopped(journal):
    pages = [
        "The garden has roses.",
        "A shed full of tools.",
        "Nobody is in the attic.",
        "Paw prints lead north.",
    ]
    pages += ["Mud covers the steps.", "Something snores nearby.", "Look beneath those boards!"]
    unread = iter(pages)
    async with (
        serve(*[Reply(calls=[Call("read", {"path": "next"}, id="")])] * len(pages), ANSWER) as server,
        gateway(journal, server.provider("ollama")) as running,
        client_of(running) as client,
    ):
        assert await work(client, [QUESTION], False, lambda _: next(unread)) == ANSWER
    assert [each["content"] for each in server.requests[-1].body["messages"][2::2]] == pages
    assert (running.actions, len({event.run for event in running.events})) == ([], 1)


@streamed_or_not
async def test_a_retry_changes_the_sampling_and_keeps_the_other_options(journal, stream):
    given = {"temperature": 0, "top_k": 1, "seed": 5, "num_ctx": 1024, "stop": ["END"]}
    async with (
        serve(Reply(loop=LOOP), ANSWER) as server,
        gateway(journal, server.provider("ollama", options={"top_k": 1, "min_p": 0.1})) as running,
        client_of(running) as client,
    ):
        answer = await client.generate(
            "p0", "Where is the dog?", system="Be brief.", options=given, stream=stream
        )
        text = "".join([line.response async for line in answer]) if stream else answer.response
    first, second = (request.body for request in server.requests)
    assert (own_words(text), first["options"]) == (ANSWER, given | {"min_p": 0.1})
    kept = {"seed": 6, "num_ctx": 1024, "stop": ["END"], "min_p": 0.1}
    assert second["options"] == kept | server._providers[0].retry_options
    assert second["prompt"].startswith("Where is the dog?\n\n(Note ")
    assert (second["system"], second.keys()) == ("Be brief.", first.keys())


@streamed_or_not
async def test_a_reply_is_continued_if_the_template_leaves_it_open(journal, stream):
    async with (
        serve(Reply(START, loop=LOOP), renders("<assistant>{}"), ANSWER) as server,
        gateway(journal, server.provider("ollama", context_window=2048)) as running,
        client_of(running) as client,
    ):
        reply = await chat(client, [QUESTION], stream, options={"num_predict": 500})
    _, probe, last = (request.body for request in server.requests)
    prefill = last["messages"][-1]
    assert (prefill["role"], prefill["content"].startswith(START.strip())) == ("assistant", True)
    assert (reply.content.startswith(prefill["content"]), reply.content.endswith(ANSWER)) == (True, True)
    assert "[" not in reply.content
    assert (probe["options"]["num_ctx"], last["options"]["num_ctx"]) == (2048, 2048)
    assert last["options"]["num_predict"] == 500 - len(prefill["content"]) // 4


async def test_a_reply_starts_over_if_the_template_closes_it(journal):
    async with (
        serve(Reply(START, loop=LOOP), renders("<assistant>{}<end><assistant>"), ANSWER) as server,
        gateway(journal, server.provider("ollama")) as running,
        client_of(running) as client,
    ):
        assert (await chat(client, [QUESTION])).content == ANSWER
    assert [each["role"] for each in server.requests[-1].body["messages"]] == ["user"]


async def test_a_reply_with_a_format_is_buffered_and_starts_over(journal):
    async with (
        serve(Reply('{"said": "', loop=LOOP), '{"said": "porch"}') as server,
        gateway(journal, server.provider("ollama")) as running,
        client_of(running) as client,
    ):
        assert (await chat(client, [QUESTION], True, format="json")).content == '{"said": "porch"}'
    assert [request.body["format"] for request in server.requests] == ["json", "json"]


@pytest.mark.parametrize("route", ["/api/chat", "/api/generate"])
async def test_a_fallback_in_another_api_gets_the_images_and_the_options(journal, route):
    options = {"temperature": 0.2, "num_predict": 50, "num_ctx": 4096, "repeat_penalty": 1.2, "seed": -1}
    said = {"messages": [{"role": "system", "content": "Be brief."}, {**QUESTION, "images": [JPEG]}]}
    if route == "/api/generate":
        said = {
            "system": "Be brief.",
            "prompt": QUESTION["content"],
            "images": [JPEG],
            "suffix": "",
            "raw": False,
        }
    asked = {"model": "p0", "options": options, "format": SCHEMA, "think": "low", "keep_alive": 5, **said}
    async with (
        serve(Raw(500, {"error": "the runner died"}), "{}") as server,
        gateway(journal, server.provider("ollama"), server.provider("openai")) as running,
    ):
        answer = (await fetch(running, route, asked | {"stream": False})).json
    body = server.requests[1].body
    system, user = body.pop("messages")
    assert (answer.get("response") or answer["message"]["content"], answer["eval_count"]) == ("{}", 7)
    assert (system["content"], user["content"][1]["image_url"]["url"]) == (
        "Be brief.",
        f"data:image/jpeg;base64,{JPEG}",
    )
    assert body.pop("response_format")["json_schema"]["schema"] == SCHEMA
    assert (body.pop("temperature"), body.pop("max_tokens"), body.pop("reasoning_effort")) == (0.2, 50, "low")
    assert body.keys() == {"model", "stream", "stream_options"}


@pytest.mark.parametrize(
    ("route", "fields", "said"),
    [
        (
            "/api/generate",
            {"prompt": "Hi", "context": [1]},
            "this cannot be translated for provider 'p0': context",
        ),
        ("/api/generate", {"prompt": 5}, "prompt: expected a string"),
        ("/api/generate", {"prompt": "Hi", "images": [5]}, "images: expected a list of base64 strings"),
        ("/api/chat", {"messages": [QUESTION], "options": 5}, "options: expected an object"),
        ("/api/chat", {"messages": [QUESTION, {"content": "a"}]}, "messages[1].role: expected a string"),
        ("/api/chat", {"messages": [QUESTION], "tools": [{}]}, "tools[0].function: expected an object"),
    ],
)
async def test_a_refusal_names_its_cause_in_ollamas_form(journal, route, fields, said):
    async with serve() as server, gateway(journal, server.provider("openai")) as running:
        answer = await fetch(running, route, {"model": "p0", **fields})
    assert (answer.status, answer.json["error"], server.requests) == (400, said, [])


async def test_errors_and_keep_alives_are_lines_that_the_client_reads(journal):
    script = [Raw(404, {"error": "model 'x' not found"}), Reply(ANSWER, fault="error", at=3)]
    async with (
        serve(*script) as server,
        gateway(journal, server.provider("ollama")) as running,
        client_of(running) as client,
    ):
        with pytest.raises(ollama.ResponseError, match=r"^model 'x' not found \(status code: 404\)"):
            await chat(client, [QUESTION], True)
        with pytest.raises(ollama.ResponseError, match="The engine died"):
            await chat(client, [QUESTION], True)
    async with (
        serve(Reply(fault="stall")) as silent,
        gateway(journal, silent.provider("openai"), keep_alive_seconds=0.02) as running,
        client_of(running) as client,
    ):
        lines = await client.chat("p0", [QUESTION], stream=True)
        first = await anext(lines)
        await lines.aclose()
    assert (first.model, first.message.content, first.done) == ("test-model", "", False)


async def test_a_generated_image_is_no_empty_reply(journal):
    lines = [{"response": "", "completed": 1, "total": 1, "done": False}, {"image": JPEG, "done": True}]
    async with (
        serve(Raw(200, "\n".join(map(json.dumps, lines)))) as server,
        gateway(journal, server.provider("ollama")) as running,
        client_of(running) as client,
    ):
        assert (await client.generate("p0", "A dog")).image == JPEG
    assert len(server.requests) == 1


async def test_ollamas_other_routes_are_passed_on_and_the_operator_keeps_its_own(journal):
    routes = {
        "GET": ("tags", "ps", "version"),
        "POST": ("pull", "embed", "blobs/sha256:00"),
        "DELETE": ("delete",),
    }
    async with (
        serve() as server,
        gateway(journal, upstream=f"{server.url}/v1", upstream_kind="ollama") as running,
    ):
        server.otherwise = lambda request: Raw(200, {"path": request.path})
        wanted = [(method, f"/api/{name}") for method, names in routes.items() for name in names]
        for method, route in (*wanted, ("GET", "/v1/models"), ("POST", "/v1/embeddings")):
            assert (await fetch(running, route, None if method == "GET" else {}, method=method)).json == {
                "path": route
            }
        server.requests.clear()
        own = [
            await fetch(running, f"/api/{name}")
            for name in ("runs", "agents", "providers", "marks", "chatter")
        ]
    assert ([answer.status for answer in own], server.requests) == ([200, 200, 200, 200, 404], [])


async def test_a_providers_name_is_a_model_that_can_be_listed_shown_and_loaded(journal):
    async with serve() as server:
        server.routes["/api/tags"] = Raw(200, {"models": [{"name": "tiny:latest", "model": "tiny:latest"}]})
        server.routes["/api/show"] = Raw(200, {"capabilities": ["thinking"], "model_info": {}})
        server.routes["/api/generate"] = Raw(200, {"done": True, "done_reason": "load"})
        local = server.provider("ollama", context_window=2048, options={"num_gpu": 1, "temperature": 0})
        async with (
            gateway(journal, local, server.provider("anthropic")) as running,
            client_of(running) as client,
        ):
            assert [each.model for each in (await client.list()).models] == ["p0", "p1", "tiny:latest"]
            assert (await client.show("p0")).capabilities == ["thinking"]
            assert "tools" in (await client.show("p1")).capabilities
            assert [(await client.generate(name)).done_reason for name in ("p0", "p1")] == ["load", "load"]
    _, show, load = (request.body for request in server.requests)
    assert (show, load["options"], running.events) == (
        {"model": "test-model"},
        {"num_ctx": 2048, "num_gpu": 1},
        [],
    )


async def test_a_provider_may_have_the_name_that_the_upstream_would_get_for_this_api():
    own = ProviderEntry(Scripted([ANSWER]), ())
    providers = {"upstream-ollama": own}
    config = read_gateway({"upstream": "http://127.0.0.1:1", "fallbacks": ["upstream-ollama"]}, providers)
    assert providers["upstream-ollama"] is own
    assert providers[config.defaults["ollama"]].fallbacks == ("upstream-ollama",)


async def test_the_gateway_stands_in_for_ollama_before_another_server(journal):
    async with (
        serve() as server,
        gateway(journal, upstream=server.url, upstream_kind="openai") as running,
        client_of(running) as client,
    ):
        server.routes["/v1/models"] = Raw(200, {"data": [{"id": "tiny"}]})
        assert [each.model for each in (await client.list()).models] == ["tiny"]
        assert ((await client.ps()).models, (await client.pull("tiny")).status) == ([], "success")
        assert (await client.chat("tiny", keep_alive=0)).done_reason == "unload"
        with pytest.raises(ollama.ResponseError, match="/api/embed needs a default provider of kind ollama"):
            await client.embed("tiny", "a dog")
    assert [request.path for request in server.requests] == ["/v1/models"]


async def test_effort_is_left_out_for_a_model_that_cannot_think(journal):
    async with (
        serve(Raw(400, {"error": '"test-model" does not support thinking'}), ANSWER) as server,
        gateway(journal, server.provider("ollama")) as running,
    ):
        answer = await fetch(running, "openai", asking("openai", reasoning_effort="minimal"))
    assert (answer.status, [request.body.get("think") for request in server.requests]) == (200, ["low", None])


async def test_ollama_and_gemini_take_over_from_each_other(journal):
    down, calling = Raw(500, {"error": "down"}), Reply(calls=[Call("read", {"path": "a"})])
    async with (
        serve(down) as first,
        gemini.serve(calling, ANSWER) as second,
        gateway(journal, first.provider("ollama"), second.provider()) as running,
        client_of(running) as client,
    ):
        assert await work(client, [QUESTION], True) == ANSWER
    async with (
        gemini.serve(down) as first,
        serve(ANSWER) as second,
        gateway(journal, first.provider(), second.provider("ollama")) as running,
    ):
        asked = {"contents": [{"parts": [{"text": "Hi"}]}], "generationConfig": {"maxOutputTokens": 50}}
        answer = await fetch(running, "/v1beta/models/p0:generateContent", asked)
    assert answer.json["candidates"][0]["content"]["parts"] == [{"text": ANSWER}]
    assert second.requests[0].body["options"] == {"num_predict": 50}
