"""What crosses the gateway unchanged, and what is translated or refused."""

import json

import aiohttp
import anyio
import pytest

from supervisor import Policy
from supervisor.testing import Scripted, call
from tests.gateway.kit import ANSWER, LOOP, ROUTES, SCHEMA, User, asking, fetch, gateway, history_of
from tests.servers import APIS, Call, Raw, Reply, serve
from tests.servers.replies import data_line, named_event

pytestmark = pytest.mark.anyio

each_api = pytest.mark.parametrize("api", APIS)
STORY = Reply("Here is the story. ", loop=LOOP)
PICTURE = "data:image/png;base64,AAAA"
CACHED = {"cache_control": {"type": "ephemeral"}}
RICH = {
    "openai": [
        {"type": "text", "text": "Look.", **CACHED},
        {"type": "image_url", "image_url": {"url": PICTURE, "detail": "low"}},
        {"type": "input_audio", "input_audio": {"data": "AAAA", "format": "wav"}},
    ],
    "anthropic": [
        {"type": "text", "text": "Look.", **CACHED},
        {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}},
        {"type": "document", "source": {"type": "url", "url": "https://example.com/a.pdf"}},
    ],
    "responses": [
        {"type": "input_text", "text": "Look."},
        {"type": "input_image", "image_url": PICTURE},
        {"type": "input_file", "file_id": "file-1"},
    ],
}
STRUCTURED = {
    "openai": {
        "response_format": {"type": "json_schema", "json_schema": {"name": "response", "schema": SCHEMA}}
    },
    "anthropic": {"output_config": {"format": {"type": "json_schema", "schema": SCHEMA}}},
    "responses": {"text": {"format": {"type": "json_schema", "name": "response", "schema": SCHEMA}}},
}
USAGE = {"stream_options": {"include_usage": True}}


@each_api
async def test_a_request_and_its_stream_are_untouched(journal, api):
    reply = Reply("Héllo 🐕", "Hm.", [Call("read", {"path": "é"})])
    extras = {"model": "other", "stream": True, "novel_field": {"a": None}, "seed": None, **STRUCTURED[api]}
    body = asking(api, RICH[api], **extras, **(USAGE if api == "openai" else {}))
    async with serve(reply) as server, gateway(journal, upstream=f"{server.url}/v1") as running:
        answer = await fetch(
            running, f"{ROUTES[api]}?beta=true", body, {"anthropic-beta": "b", "x-title": "T"}
        )
    [received] = server.requests
    assert (received.body, received.path) == (body, f"{ROUTES[api]}?beta=true")
    assert (received.headers["anthropic-beta"], received.headers["x-title"]) == ("b", "T")
    assert answer.raw == b"".join(reply.events(api))


@each_api
async def test_only_a_note_is_added_for_a_retry(journal, api):
    body = asking(api, RICH[api], novel_field=1)
    async with serve(STORY, ANSWER) as server, gateway(journal, server.provider(api)) as running:
        await fetch(running, api, body)
    *kept, note = history_of(server.requests[1])[0]["content"]
    assert (kept, note["text"][:6], server.requests[1].body["novel_field"]) == (RICH[api], "(Note ", 1)


async def test_a_cache_marker_moves_with_the_client(journal):
    async with (
        serve(STORY, "One.", "Two.", "Three.") as server,
        gateway(journal, server.provider("anthropic")) as running,
    ):
        user = User("anthropic", "stream")
        for text in ("First?", "Second?", "Third?"):
            user.say([block := {"type": "text", "text": text, **CACHED}])
            await user.ask(running)
            del block["cache_control"]
    assert [request.raw.count(b"cache_control") for request in server.requests] == [1] * 4
    assert b"(Note " in server.requests[-1].raw


async def test_unknown_fields_reach_a_client_that_does_not_stream(journal):
    def chunk(delta, **more):
        return data_line({"id": "c", "provider": "X", "choices": [{"index": 0, "delta": delta, **more}]})

    probabilities = [{"content": [{"token": token}]} for token in "ab"]
    cited = {"type": "web_search_result_location", "url": "u"}
    streams = [
        chunk(
            {"role": "assistant", "content": "a", "reasoning_details": [{"index": 0, "text": "x"}]},
            logprobs=probabilities[0],
        )
        + chunk(
            {"role": "assistant", "content": "b", "reasoning_details": [{"index": 0, "text": "y"}]},
            logprobs=probabilities[1],
        )
        + chunk({"annotations": [cited]}, finish_reason="stop", native_finish_reason="eos")
        + data_line({"choices": [], "usage": {"prompt_tokens": 1, "completion_tokens": 2, "cost": 0.5}}),
        named_event(
            "message_start", message={"id": "m", "content": [], "usage": {"input_tokens": 3, "tier": "t"}}
        )
        + named_event("content_block_start", index=0, content_block={"type": "server_tool_use", "input": {}})
        + named_event(
            "content_block_delta", index=0, delta={"type": "input_json_delta", "partial_json": '{"q":1}'}
        )
        + named_event("content_block_start", index=1, content_block={"type": "text", "text": ""})
        + named_event("content_block_delta", index=1, delta={"type": "citations_delta", "citation": cited})
        + named_event("content_block_delta", index=1, delta={"type": "text_delta", "text": "ab"})
        + named_event(
            "message_delta", delta={"stop_reason": "pause_turn"}, usage={"output_tokens": 4}, extra=5
        ),
    ]
    headers = {"x-request-id": "r1", "set-cookie": "a=b"}
    async with (
        serve(*(Raw(200, stream, headers) for stream in streams)) as server,
        gateway(journal, upstream=f"{server.url}/v1") as running,
    ):
        chat, messages = [await fetch(running, api, asking(api)) for api in ("openai", "anthropic")]
    assert (chat.headers["x-request-id"], "set-cookie" in chat.headers) == ("r1", False)
    assert (chat.json["provider"], chat.json["usage"]["cost"]) == ("X", 0.5)
    assert chat.json["choices"][0] == {
        "index": 0,
        "finish_reason": "stop",
        "native_finish_reason": "eos",
        "logprobs": {"content": [{"token": "a"}, {"token": "b"}]},
        "message": {
            "role": "assistant",
            "content": "ab",
            "annotations": [cited],
            "reasoning_details": [{"index": 0, "text": "xy"}],
        },
    }
    assert messages.json == {
        "id": "m",
        "content": [
            {"type": "server_tool_use", "input": {"q": 1}},
            {"type": "text", "text": "ab", "citations": [cited]},
        ],
        "stop_reason": "pause_turn",
        "usage": {"input_tokens": 3, "tier": "t", "output_tokens": 4},
        "extra": 5,
    }


async def test_a_client_that_did_not_ask_for_usage_gets_no_empty_chunk(journal):
    async with serve(ANSWER) as server, gateway(journal, server.provider("openai")) as running:
        answer = await fetch(running, "openai", asking("openai", stream=True))
    assert (b'"choices": []' in answer.raw, answer.raw.endswith(b"[DONE]\n\n")) == (False, True)
    assert running.of("turn_committed")[0].usage.input_tokens == 11


@each_api
@pytest.mark.parametrize("stream", [False, True])
async def test_each_upstream_error_is_passed_on_at_once(journal, api, stream):
    errors = [
        Raw(status, {"error": {"message": f"No {status}.", "odd": 1}}, {"retry-after": "30"})
        for status in (429, 500, 503, 503, 401, 404, 400)
    ]
    async with serve(*errors, ANSWER) as server, gateway(journal, server.provider(api)) as running:
        for error in errors:
            answer = await fetch(running, api, asking(api, stream=stream))
            assert (answer.status, answer.json, answer.headers["retry-after"]) == (
                error.status,
                error.body,
                "30",
            )
        assert (await fetch(running, api, asking(api, stream=stream))).status == 200


@pytest.mark.parametrize(("status", "message"), [(400, "Bad."), (400, "prompt is too long"), (401, "Who?")])
async def test_a_clients_own_mistake_reaches_no_fallback_and_benches_no_provider(journal, status, message):
    async with (
        serve(Raw(status, {"error": {"message": message}}), ANSWER) as first,
        serve("Unused.") as second,
        gateway(journal, first.provider("openai"), second.provider("openai")) as running,
    ):
        assert (await fetch(running, "openai", asking("openai"))).status == status
        assert (await User("openai").say("Well?").ask(running)).text == ANSWER
    assert second.requests == []


@each_api
@pytest.mark.parametrize("upstream", APIS)
async def test_images_schemas_and_settings_are_translated(journal, api, upstream):
    choices = {"openai": "required", "responses": "required", "anthropic": {"type": "any"}}
    limits = {"openai": "max_tokens", "anthropic": "max_tokens", "responses": "max_output_tokens"}
    async with serve("{}") as server, gateway(journal, server.provider(upstream)) as running:
        options = {limits[api]: 77, "tool_choice": choices[api], "top_p": 0.5, **STRUCTURED[api]}
        await User(api).say(RICH[api][:2]).ask(running, extra_body=options)
    body = server.requests[0].body
    expected = {limits[upstream]: 77, "tool_choice": choices[upstream], "top_p": 0.5, **STRUCTURED[upstream]}
    assert {key: body.get(key) for key in expected} == expected
    assert (b"AAAA" in server.requests[0].raw, "read" in json.dumps(body["tools"])) == (True, True)


@pytest.mark.parametrize(
    ("api", "upstream", "fields", "name"),
    [
        ("openai", "anthropic", {"logit_bias": {"1": 5}}, "logit_bias"),
        ("openai", "anthropic", {"seed": 1}, "seed"),
        ("openai", "responses", {"stop": ["x"]}, "stop"),
        ("openai", "anthropic", {"n": 2}, "n"),
        ("openai", "anthropic", {"said": RICH["openai"]}, "input_audio"),
        ("anthropic", "openai", {"said": RICH["anthropic"]}, "document"),
        ("anthropic", "openai", {"tools": [{"type": "web_search_1", "name": "s"}]}, "web_search_1"),
        (
            "anthropic",
            "openai",
            {"messages": [{"role": r, "content": "A"} for r in ("user", "assistant")]},
            "final assistant",
        ),
        ("responses", "openai", {"tools": [{"type": "custom", "name": "patch"}]}, "custom"),
        ("responses", "openai", {"previous_response_id": "resp_x"}, "previous_response_id"),
    ],
)
async def test_what_cannot_be_translated_is_refused_by_name(journal, api, upstream, fields, name):
    async with serve(ANSWER) as server, gateway(journal, server.provider(upstream)) as running:
        answer = await fetch(running, api, asking(api, **fields))
    assert (answer.status, name in answer.json["error"]["message"].rpartition("p0")[2], server.requests) == (
        400,
        True,
        [],
    )


async def test_a_fallback_that_cannot_take_the_request_is_passed_over(journal):
    async with serve(Raw(503)) as down, serve(ANSWER) as up:
        providers = down.provider("openai"), up.provider("anthropic"), up.provider("openai")
        async with gateway(journal, *providers) as running:
            assert (await User("openai", seed=1).say("Well?").ask(running)).text == ANSWER
    assert ([request.api for request in up.requests], "seed" in running.of("provider_failed")[1].detail) == (
        ["openai"],
        True,
    )


async def test_a_fallback_with_a_smaller_window_gets_a_history_that_fits(journal):
    user = User("openai")
    for number in range(40):
        user.say(f"Question {number}.").history.append({"role": "assistant", "content": f"{number} " * 200})
    async with (
        serve(Raw(503)) as down,
        serve(ANSWER) as up,
        gateway(journal, down.provider("openai"), up.provider("openai", context_window=2000)) as running,
    ):
        assert (await user.say("And now?").ask(running)).text == ANSWER
    assert (len(up.requests[0].raw) < 8000, b"Question 0." in up.requests[0].raw) == (True, True)


@pytest.mark.parametrize("role", ["assistant", "system"])
async def test_a_history_may_end_in_any_role(journal, role):
    messages = [{"role": "user", "content": "Well?"}, {"role": role, "content": "In French"}]
    async with (
        serve(ANSWER, allow_rejections=True) as server,
        gateway(journal, server.provider("openai")) as running,
    ):
        await fetch(running, "openai", asking("openai", messages=messages))
    assert history_of(server.requests[0]) == messages


@each_api
async def test_a_provider_in_this_process_serves_every_api(journal, api):
    async with gateway(journal, Scripted([call("read", path="a"), ANSWER])) as running:
        assert (await User(api, "stream").say("Well?").work(running)).text == ANSWER
        assert (await fetch(running, "/v1/embeddings", {})).status == 404


@each_api
async def test_a_reply_that_the_upstream_did_not_stream_is_served_either_way(journal, api):
    async with serve(ANSWER) as server, gateway(journal, server.provider(api)) as running:
        whole = (await fetch(running, api, asking(api))).json | {"odd": 1}
    async with serve(Raw(200, whole)) as server, gateway(journal, server.provider(api)) as running:
        assert (await fetch(running, api, asking(api))).json == whole
        assert (await User(api, "stream").say("Well?").ask(running)).text == ANSWER


@each_api
@pytest.mark.parametrize("why", ["header", "policy", "structured"])
async def test_buffered_mode_sends_only_the_committed_turn(journal, api, why):
    user = User(api, "stream", headers={"X-Supervisor-Mode": "buffered"} if why == "header" else None)
    async with (
        serve(STORY, ANSWER) as server,
        gateway(journal, server.provider(api), policy=Policy(buffered=why == "policy")) as running,
    ):
        said = await user.say("Well?").ask(running, extra_body=STRUCTURED[api] if why == "structured" else {})
    assert (said.text, running.actions) == (ANSWER, ["abort"])


@each_api
async def test_novel_text_goes_at_once_a_hold_has_keep_alives_and_leaving_cancels(journal, api):
    stalling = Reply("The dog was last seen near the mill.").failing("stall", 6)
    async with (
        serve(stalling) as server,
        gateway(journal, server.provider(api), keep_alive_seconds=0.02) as running,
    ):
        async with (
            aiohttp.ClientSession() as session,
            session.post(running.url + ROUTES[api], json=asking(api, stream=True)) as response,
        ):
            seen = b""
            while (
                seen.partition(b"dog")[2].count(b"event: ping" if api == "anthropic" else b"keep-alive") < 3
            ):
                seen += await response.content.readany()
        with anyio.fail_after(60):
            await server.requests[0].ended.wait()
        assert (bool(server.requests[0].disconnected_at), len(server.requests)) == (True, 1)


async def test_headers_pick_the_preset_or_observe_only_for_one_request(journal):
    async with (
        serve(LOOP * 30, STORY, ANSWER) as server,
        gateway(journal, server.provider("openai")) as running,
    ):
        watched = {"X-Supervisor-Mode": "observe", "X-Supervisor-Preset": "chat"}
        assert (await User("openai", "stream", headers=watched).say("Well?").ask(running)).text == LOOP * 30
        assert (await User("openai").say("Well?").ask(running)).text == ANSWER
        for header in watched:
            answer = await fetch(running, "openai", asking("openai"), {header: "loud"})
            assert (answer.status, header in answer.json["error"]["message"]) == (400, True)
    assert [event.preset for event in running.of("run_started")] == ["chat", "agent"]
    assert [event.enforced for event in running.of("loop_detected")] == [False, True]


async def test_the_model_picks_a_provider_or_goes_to_the_default(journal):
    async with serve(ANSWER) as first, serve(ANSWER) as second:
        providers = first.provider("openai", "small"), second.provider("openai", "big")
        async with gateway(journal, *providers, aliases={"fast": "tiny", "best": "p1"}) as running:
            for model in ("p0", "p1", "fast", "best", "http://127.0.0.1:9/v1"):
                await User("openai", model=model).say("Well?").ask(running)
            first.routes["/v1/models"] = Raw(200, {"data": [{"id": "tiny"}, {"id": "p0"}]})
            listed = (await fetch(running, "/v1/models")).json["data"]
    assert [request.body["model"] for request in first.requests[:3]] == [
        "small",
        "tiny",
        "http://127.0.0.1:9/v1",
    ]
    assert [request.body["model"] for request in second.requests] == ["big", "big"]
    assert [model["id"] for model in listed] == ["p0", "p1", "fast", "best", "tiny"]


async def test_other_routes_and_requests_beyond_supervision_pass_through(journal):
    async with serve(LOOP * 30) as server, gateway(journal, upstream=f"{server.url}/v1") as running:
        for path in ("/v1/embeddings?a=%20b", "/v1/messages/count_tokens"):
            server.routes[path] = Raw(201, {"path": path})
            answer = await fetch(running, path, {"model": "m", "input": "x"})
            assert (answer.status, answer.json, server.requests[-1].body) == (
                201,
                {"path": path},
                {"model": "m", "input": "x"},
            )
        answer = await fetch(running, "openai", asking("openai", n=2))
    assert (answer.headers["x-supervisor-mode"], running.events) == ("unsupervised", [])


async def test_tokens_are_estimated_for_a_provider_that_cannot_count_them(journal):
    async with gateway(journal, Scripted([ANSWER])) as running:
        counted = await fetch(running, "/v1/messages/count_tokens", asking("anthropic", "word " * 80))
    assert 100 <= counted.json["input_tokens"] <= 110
