"""The real `google-genai` package, through the gateway."""

import asyncio
import base64
import itertools
import json

import pydantic
import pytest
from google.genai import errors, types

from tests import servers
from tests.gateway.kit import ANSWER, KEY, LOOP, gateway
from tests.gemini.kit import DIARY, QUESTION, STUCK, async_client, client, parts_of, read, say, text_of
from tests.gemini.server import UNSIGNED, chunk, error, serve
from tests.servers import APIS, Call, Raw, Reply

pytestmark = [pytest.mark.anyio, pytest.mark.filterwarnings("ignore:Inheritance class AiohttpClientSession")]
both_ways = pytest.mark.parametrize("stream", [False, True], ids=["whole", "stream"])

MODEL = "gemini-test"
TOOLS = {"tools": [read], "automatic_function_calling": {"maximum_remote_calls": 30}}
DAILY = error(429, "RESOURCE_EXHAUSTED", "Over quota.", {"violations": [{"quotaId": "RequestsPerDay"}]})
ROOMS = [
    ("one", "a chewed slipper, lying beside the cold stove where nobody had cooked for a week"),
    ("two", "muddy prints that led over the carpet, up the sofa and out by an open window"),
    ("three", "only dust, some letters from an aunt in Lisbon, and a clock that had stopped at nine"),
    ("four", "his red collar, hanging on a nail as if someone had meant to mend its buckle"),
]


async def converse(running, stream, *prompts, config=TOOLS, **options):
    async with async_client(running, **options) as sdk:
        chat = sdk.chats.create(model=MODEL, config=config)
        return [await say(chat, prompt, stream) for prompt in prompts]


def runs(running):
    return {event.run for event in running.events if event.type == "turn_committed"}


@both_ways
async def test_a_healthy_conversation_is_the_same_as_without_the_gateway(journal, stream):
    both = Reply("Both.", "Hmm.", [Call("read", {"path": "dog.txt"}), Call("read", {"path": "diary.txt"})])
    script = [both, ANSWER, "Rex is his name."]
    config = TOOLS | {"system_instruction": "Be brief.", "temperature": 0.1}
    async with serve(*script) as server, gateway(journal, server.provider()) as running:
        said = await converse(running, stream, "Find the dog.", "And his name?", config=config)
    assert (said[0].endswith(ANSWER), said[1]) == (True, "Rex is his name.")
    assert (running.actions, len(runs(running))) == ([], 1)
    assert [request.headers["x-goog-api-key"] for request in server.requests] == [KEY] * 3
    assert parts_of(server.requests[-1], "thoughtSignature") == server.signatures[:2]
    assert [event.usage.output_tokens for event in running.of("turn_committed")] == [7, 7, 7]
    if stream:  # This server does not join the parts of an unstreamed reply, as Gemini does.
        async with serve(*script) as direct:
            assert await converse(direct, stream, "Find the dog.", "And his name?", config=config) == said
        assert [each.body for each in server.requests] == [each.body for each in direct.requests]


async def test_the_synchronous_client_gets_one_part_for_each_kind_and_the_usage(journal):
    def ask(running):
        with client(running) as sdk:
            streamed = "".join(
                map(text_of, sdk.models.generate_content_stream(model=MODEL, contents="Well?"))
            )
            return streamed, sdk.models.generate_content(model=MODEL, contents="Where is the dog?")

    reply = Reply(ANSWER, "The porch is the coolest place.")
    async with serve(reply) as server, gateway(journal, server.provider()) as running:
        streamed, whole = await asyncio.to_thread(ask, running)
    assert streamed == ANSWER
    assert [(part.text, part.thought) for part in whole.parts] == [(reply.reasoning, True), (ANSWER, None)]
    assert whole.parts[1].thought_signature == base64.b64decode(server.signatures[1])
    assert (whole.candidates[0].finish_reason, whole.usage_metadata.total_token_count) == ("STOP", 18)


@both_ways
@pytest.mark.parametrize("channel", ["text", "reasoning"])
async def test_a_loop_is_cut_and_retried_with_other_sampling(journal, stream, channel):
    looping = Reply("Well. " * (channel == "text"), "Let me think. ", loop=LOOP, loop_in=channel)
    config = {"temperature": 0, "top_k": 1, "seed": 5, "max_output_tokens": 900}
    async with serve(looping, ANSWER, "Rex.") as server, gateway(journal, server.provider()) as running:
        said = await converse(running, stream, "Find the dog.", "And his name?", config=config)
    assert (said[0].endswith(ANSWER), said[1], running.actions) == (True, "Rex.", ["abort"])
    assert said[0].count(LOOP) < 20 if stream else said[0] == ANSWER
    first, retry, later = server.requests
    assert retry.body["generationConfig"] == {"temperature": 0.7, "seed": 6, "maxOutputTokens": 900}
    assert later.body["generationConfig"] == first.body["generationConfig"]
    assert later.body["contents"][0] == retry.body["contents"][0]
    assert b"(Note " in later.raw
    assert not any(word in later.raw for word in (b"so glad", b"cut short"))
    assert parts_of(later, "thoughtSignature") == server.signatures[-2:-1]


@both_ways
async def test_a_repeated_call_without_an_id_is_blocked_and_the_hidden_turn_stays(journal, stream):
    def model(request):
        return ANSWER if b"Under the porch" in request.raw else DIARY if b"ot run" in request.raw else STUCK

    async with serve(model) as server, gateway(journal, server.provider()) as running:
        [said] = await converse(running, stream, "Find the dog.")
    assert (said.endswith(ANSWER), running.actions, len(runs(running))) == (True, ["block"], 1)
    for before, after in itertools.pairwise(request.body["contents"] for request in server.requests):
        assert after[: len(before) - 1] == before[:-1]
    last = server.requests[-1]
    assert parts_of(last, "thoughtSignature") == server.signatures[:-1]
    assert not any("id" in call for call in parts_of(last, "functionCall"))


@both_ways
@pytest.mark.parametrize("api", APIS)
async def test_a_fallback_in_another_api_rescues_it_and_gemini_then_takes_the_history(journal, stream, api):
    async with (
        serve(lambda request: "Rex." if b"his name" in request.raw else STUCK) as first,
        servers.serve(DIARY, ANSWER, Raw(500, {})) as fallback,
        gateway(journal, first.provider(), fallback.provider(api)) as running,
    ):
        said = await converse(running, stream, "Find the dog.", "And his name?")
    assert (said[0].endswith(ANSWER), said[1].endswith("Rex.")) == (True, True)
    assert (running.actions, len(runs(running))) == (["block", "escalate"], 1)
    assert b"Under the porch." in fallback.requests[1].raw
    for request in fallback.requests:
        assert (len(request.body["tools"]), request.body.get("tool_choice")) == (1, None)
        assert KEY not in f"{request.path} {request.headers} {request.raw}"
        assert not any(signature.encode() in request.raw for signature in (UNSIGNED, *first.signatures))
    assert parts_of(first.requests[-1], "thoughtSignature")[-1] == UNSIGNED


@pytest.mark.parametrize("api", APIS)
async def test_a_spent_quota_sends_the_image_the_instruction_and_the_schema_to_a_fallback(journal, api):
    class Place(pydantic.BaseModel):
        name: str
        floor: int | None

    picture = (
        b"\x89PNG\xfb\xff\xfe\xfb\xff"  # Its base64 has the two letters that the URL-safe kind replaces.
    )
    config = {"system_instruction": "Be brief.", "response_mime_type": "application/json", "top_k": 40}
    async with (
        serve(Raw(429, DAILY)) as first,
        servers.serve(Reply('{"name": "porch", "floor": null}', "It must be there.")) as fallback,
        gateway(journal, first.provider(), fallback.provider(api)) as running,
        async_client(running) as sdk,
    ):
        contents = ["Where?", types.Part.from_bytes(data=picture, mime_type="image/png")]
        response = await sdk.models.generate_content(
            model=MODEL, contents=contents, config=config | {"response_schema": Place}
        )
    assert (response.parsed, len(response.parts)) == (Place(name="porch", floor=None), 1)
    assert [event.kind for event in running.of("provider_failed")] == ["quota"]
    sent = fallback.requests[0].raw
    assert all(each in sent for each in (base64.b64encode(picture), b"Be brief.", b'{"type":"null"}'))
    assert not any(each in sent for each in (b"OBJECT", b"nullable", b"rdering", b"40.0"))


@both_ways
async def test_a_halt_is_a_readable_error(journal, stream):
    async with serve(STUCK) as server, gateway(journal, server.provider()) as running:
        with pytest.raises(errors.ClientError) as raised:
            await converse(running, stream, "Find the dog.")
    assert (raised.value.code, raised.value.status) == (400, "INVALID_ARGUMENT")
    assert raised.value.message.startswith("loop-supervisor halted this agent (loop)")
    assert raised.value.details["error"]["details"][0]["reason"] == "supervisor_halted"


@both_ways
@pytest.mark.parametrize(
    ("step", "code", "words"),
    [
        (Reply(ANSWER).failing("error", 2), 503, "Overloaded."),
        (Reply(ANSWER).failing("end", 2), 502, "ended before the reply did"),
        (Raw(429, DAILY), 429, "Over quota."),
    ],
    ids=["error", "end", "quota"],
)
async def test_an_upstreams_failure_is_a_readable_error(journal, stream, step, code, words):
    async with serve(step) as server, gateway(journal, server.provider()) as running:
        with pytest.raises(errors.APIError) as raised:
            await converse(running, stream, "Find the dog.")
    assert (raised.value.code, words in raised.value.message) == (code, True), raised.value


async def test_keep_alives_are_not_chunks(journal):
    async with (
        serve(Reply(ANSWER, delay=0.05)) as server,
        gateway(journal, server.provider(), keep_alive_seconds=0.002) as running,
        async_client(running) as sdk,
    ):
        chunks = [each async for each in await sdk.models.generate_content_stream(model=MODEL, **QUESTION)]
    assert [text_of(each) for each in chunks] == [ANSWER[:16], ANSWER[16:32], ANSWER[32:], ""]


@pytest.mark.parametrize(
    "blocked", [{"promptFeedback": {"blockReason": "SAFETY"}}, {"candidates": [{"finishReason": "SAFETY"}]}]
)
async def test_a_blocked_prompt_or_reply_is_passed_on_and_not_asked_again(journal, blocked):
    async with (
        serve([blocked]) as server,
        gateway(journal, server.provider()) as running,
        async_client(running) as sdk,
    ):
        response = await sdk.models.generate_content(model=MODEL, **QUESTION)
    assert json.loads(response.model_dump_json(by_alias=True, exclude_none=True)).items() >= blocked.items()
    assert (len(server.requests), [event.finish for event in running.of("turn_committed")]) == (
        1,
        ["refusal"],
    )


async def test_a_picture_alone_is_an_answer(journal):
    drawn = chunk({"inlineData": {"mimeType": "image/png", "data": "iVBORw0KGgo="}}, finish="STOP")
    async with (
        serve([drawn]) as server,
        gateway(journal, server.provider()) as running,
        async_client(running) as sdk,
    ):
        response = await sdk.models.generate_content(model=MODEL, contents="Draw the dog.")
    assert (response.parts[0].inline_data.data[:4], len(server.requests)) == (b"\x89PNG", 1)


async def test_counting_and_listing_are_passed_on(journal):
    async with (
        serve() as server,
        gateway(journal, server.provider()) as running,
        async_client(running) as sdk,
    ):
        counted = await sdk.models.count_tokens(model=MODEL, **QUESTION)
        listed = [model.name async for model in await sdk.models.list()]
    assert (counted.total_tokens, listed, running.events) == (31, ["models/gemini-test"], [])
    assert [(each.path, each.body) for each in server.requests] == [
        ("/v1/models/gemini-test:countTokens", QUESTION),
        ("/v1/models", {}),
    ]


async def test_vertex_keeps_its_path_and_an_unstreamed_request_stays_unstreamed(journal):
    async with serve(ANSWER) as server, gateway(journal, server.provider()) as running:
        assert await converse(running, False, "Find the dog.", vertexai=True) == [ANSWER]
    assert server.requests[0].path == "/v1beta1/publishers/google/models/gemini-test:generateContent"
    assert [event.text for event in running.of("turn_committed")] == [ANSWER]


@both_ways
async def test_a_reply_that_another_api_continues_is_one_reply(journal, stream):
    start = " ".join(f"In room {name} we found {thing}." for name, thing in ROOMS)
    async with (
        servers.serve(Reply(f"{start} ", loop=LOOP), f" {ANSWER}", "Rex.") as server,
        gateway(journal, server.provider("openai", dialect="vllm")) as running,
    ):
        said = await converse(running, stream, "Find the dog.", "And his name?", config=None)
    assert (said[0].count(start), said[0].endswith(ANSWER), said[1]) == (1, True, "Rex.")
    assert server.requests[1].body["continue_final_message"]
    assert b"loop" not in json.dumps(server.requests[2].body["messages"][1]).encode()
