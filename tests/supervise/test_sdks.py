"""Each SDK, in each API and each style, synchronous or not."""

import asyncio
import json
import pickle

import anthropic
import httpx
import openai
import pydantic
import pytest

from supervisor import ConfigError, Halted, Policy
from supervisor.integrations import supervise
from supervisor.stop import Cost
from supervisor.testing import Scripted
from tests.gateway.kit import ANSWER, KEY, LOOP, STYLES, assert_extends, history_of
from tests.servers import APIS, Call, Raw, Reply, serve_in_thread
from tests.servers.server import _ROUTES
from tests.supervise.kit import ASKED, READ, STORY, Program, actions, new_client, supervised, text_of

pytestmark = pytest.mark.anyio

either_kind = pytest.mark.parametrize("sync", [True, False], ids=["sync", "async"])
every_api = pytest.mark.parametrize("api", APIS)


def every_way(test):
    return either_kind(every_api(pytest.mark.parametrize("style", STYLES)(test)))


@every_way
async def test_clean_traffic(api, style, sync):
    with serve_in_thread(READ, ANSWER) as server:
        async with supervised(new_client(server, api, sync=sync)) as (client, events):
            program = Program(api, style).say("Where is the dog?")
            first = await program.ask(client)
            assert [event.type for event in events] == ["run_started", "turn_committed"]
            sent = list(program.give(first, "Under the porch.").history)
            assert (await program.ask(client)).text == ANSWER
    assert (first.text, first.calls[0][1:], first.usage) == (
        READ.text,
        ("read", {"path": "dog.txt"}),
        (11, 7),
    )
    assert history_of(server.requests[1]) == sent
    assert [request.connection for request in server.requests] == [0, 0]
    assert len({event.run for event in events}) == 1


@every_way
async def test_a_text_loop_is_cut_and_never_sent_back(api, style, sync):
    with serve_in_thread(STORY, ANSWER, "Goodbye.") as server:
        async with supervised(new_client(server, api, sync=sync)) as (client, events):
            program = Program(api, style).say("Where is the dog?")
            text = (await program.ask(client)).text
            assert (await program.say("Thanks.").ask(client)).text == "Goodbye."
    assert text == ANSWER if style == "whole" else (text.endswith(ANSWER) and text.count(LOOP) < 8)
    assert server.requests[0].disconnected_at
    assert not any(word in server.requests[2].raw for word in (b"glad", b"cut short"))
    assert actions(events) == ["abort"]


@every_way
async def test_a_tool_loop_is_blocked_before_the_program_sees_it(api, style, sync):
    other = Reply(calls=[Call("read", {"path": "cat.txt"})])
    with serve_in_thread(READ, READ, READ, other, ANSWER) as server:
        async with supervised(new_client(server, api, sync=sync)) as (client, events):
            program = Program(api, style).say("Where is the dog?")
            assert (await program.work(client)).text == ANSWER
    assert (str(program.history).count("dog.txt"), "(Note " in str(program.history)) == (2, False)
    assert [request.raw.count(b"(Note ") for request in server.requests] == [0, 0, 0, 1, 1]
    assert_extends(server.requests)
    assert actions(events) == ["block"]


@every_way
@pytest.mark.parametrize("stuck", [STORY, READ], ids=["text", "tool"])
async def test_a_halt_is_one_exception_that_is_not_retried(api, style, sync, stuck):
    with serve_in_thread(stuck) as server:
        async with supervised(new_client(server, api, sync=sync, max_retries=2)) as (client, events):
            program = Program(api, style).say("Where is the dog?")
            with pytest.raises(Halted) as raised:
                await program.work(client)
            assert events[-1].status == "halted"
    assert len(server.requests) == (4 if stuck is STORY else 6)
    assert isinstance(raised.value, anthropic.AnthropicError if api == "anthropic" else openai.OpenAIError)
    copy = pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(raised.value))))
    assert (type(copy), copy.reason, str(copy)) == (Halted, "loop", str(raised.value))


def test_a_halt_needs_no_event_loop():
    with serve_in_thread(STORY) as server, supervise(new_client(server)) as client, pytest.raises(Halted):
        client.chat.completions.create(**ASKED)


@every_api
@either_kind
async def test_a_halt_holds_until_a_new_prompt(api, sync):
    with serve_in_thread(*[READ] * 6, ANSWER) as server:
        async with supervised(new_client(server, api, sync=sync)) as (client, _):
            program = Program(api).say("Where is the dog?")
            for _ in range(2):
                with pytest.raises(Halted):
                    await program.work(client)
            assert len(server.requests) == 6
            assert (await program.say("Try the porch.").ask(client)).text == ANSWER


@every_way
@pytest.mark.parametrize("trouble", [STORY, Raw(503), Raw(0)], ids=["loop", "503", "hang-up"])
async def test_a_fallback_in_another_api_takes_over_and_never_gets_the_key(api, style, sync, trouble):
    with serve_in_thread(trouble) as first, serve_in_thread(ANSWER) as second:
        fallback = second.provider("anthropic" if api == "openai" else "openai")
        async with supervised(new_client(first, api, sync=sync), fallbacks=[fallback]) as (client, events):
            said = await Program(api, style).say("Where is the dog?").ask(client)
    assert said.text.endswith(ANSWER)
    assert KEY not in str(second.requests[0].headers)
    assert events[-1].provider == "fallback-1"


@every_way
@pytest.mark.parametrize("fault", ["cut", "error", "end"])
async def test_a_stream_that_dies_never_looks_like_success(api, style, sync, fault):
    dying = Reply("The dog was last seen near the old mill.", calls=READ.calls).failing(fault, 9)
    with serve_in_thread(dying) as server:
        async with supervised(new_client(server, api, sync=sync)) as (client, _):
            with pytest.raises((openai.APIError, anthropic.APIError)):
                await Program(api, style).say("Where is the dog?").ask(client)


@every_api
@either_kind
async def test_the_servers_errors_are_raised_and_retried_as_before(api, sync):
    slow_down = Raw(429, {"error": {"message": "Slow down"}}, {"retry-after-ms": "1", "x-request-id": "r1"})
    with serve_in_thread(slow_down) as server:
        async with supervised(new_client(server, api, sync=sync, max_retries=1)) as (client, _):
            with pytest.raises(
                (openai.RateLimitError, anthropic.RateLimitError), match="Slow down"
            ) as raised:
                await Program(api).say("Where is the dog?").ask(client)
    assert (len(server.requests), raised.value.response.headers["x-request-id"]) == (2, "r1")


class Place(pydantic.BaseModel):
    room: str


def test_the_parsing_helpers_work():
    with serve_in_thread('{"room": "porch"}') as server:
        with supervise(new_client(server)) as client:
            chat = client.chat.completions.parse(**ASKED, response_format=Place).choices[0].message.parsed
            response = client.responses.parse(model="m", input="Where?", text_format=Place).output_parsed
            with client.chat.completions.stream(**ASKED, response_format=Place) as stream:
                streamed = stream.get_final_completion().choices[0].message.parsed
        with supervise(new_client(server, "anthropic")) as client:
            message = client.messages.parse(**ASKED, max_tokens=99, output_format=Place).parsed_output
    assert [chat, response, streamed, message] == [Place(room="porch")] * 4


def test_anthropics_tool_runner_sends_its_whole_history_and_is_halted():
    ran = []

    @anthropic.beta_tool
    def read(path: str) -> str:
        """Read a file."""
        ran.append(path)
        return "No such file."

    with (
        serve_in_thread(READ) as server,
        supervise(new_client(server, "anthropic")) as client,
        pytest.raises(Halted),
    ):
        client.beta.messages.tool_runner(**ASKED, max_tokens=99, tools=[read]).until_done()
    assert (ran, ["thread" in request.body for request in server.requests]) == (["dog.txt"] * 2, [False] * 6)


def test_anthropics_thread_helper_sends_its_whole_history():
    with (
        serve_in_thread("One.", "Two.", STORY, ANSWER) as server,
        supervise(new_client(server, "anthropic")) as client,
    ):
        thread = client.beta.messages.thread(model="m", max_tokens=99, system="Be brief.")
        said = [thread.send({"role": "user", "content": text}).content[0].text for text in ("A?", "B?", "C?")]
    assert said == ["One.", "Two.", ANSWER]
    assert [(len(each.body["messages"]), each.body["system"]) for each in server.requests] == [
        (count, "Be brief.") for count in (1, 3, 5, 5)
    ]


def test_a_thread_that_the_program_keeps_itself_is_left_to_the_server():
    thread = {"type": "continue", "previous_message_id": "msg_1"}
    with (
        serve_in_thread(Raw(200, {"id": "msg_2"})) as server,
        supervise(new_client(server, "anthropic")) as client,
    ):
        assert client.beta.messages.create(**ASKED, max_tokens=99, thread=thread).id == "msg_2"
    assert server.requests[0].body == ASKED | {"max_tokens": 99, "thread": thread}


def test_a_server_that_refuses_to_stream_still_answers_and_is_still_supervised():
    refusal = {"message": "Your organization must be verified to stream this model.", "param": "stream"}
    texts, events = iter([LOOP * 60, ANSWER]), []

    def answer(request):
        if {"stream", "stream_options"} & request.body.keys():
            return Raw(400, {"error": refusal})
        return Raw(200, {"choices": [{"message": {"content": next(texts)}, "finish_reason": "stop"}]})

    with serve_in_thread(answer) as server, supervise(new_client(server), on_event=events.append) as client:
        server.checking = False
        assert client.chat.completions.create(**ASKED).choices[0].message.content == ANSWER
        assert (actions(events), len(server.requests)) == (["abort"], 3)
        with pytest.raises(openai.BadRequestError, match="must be verified"):
            client.chat.completions.create(**ASKED, stream=True)


def test_raw_and_streaming_responses_work():
    with serve_in_thread(ANSWER) as server, supervise(new_client(server)) as client:
        raw = client.chat.completions.with_raw_response.create(**ASKED)
        assert (raw.parse().choices[0].message.content, raw.elapsed.total_seconds() > 0) == (ANSWER, True)
        with client.chat.completions.with_streaming_response.create(**ASKED, stream=True) as response:
            assert [line for line in response.iter_lines() if line][-1] == "data: [DONE]"
        with client.chat.completions.with_streaming_response.create(**ASKED, stream=True) as response:
            assert {len(piece) for piece in list(response.iter_bytes(16))[:-1]} == {16}


@pytest.fixture
def azure_routes(monkeypatch):
    monkeypatch.setitem(_ROUTES, "/chat/completions", "openai")


@either_kind
@pytest.mark.usefixtures("azure_routes")
@pytest.mark.parametrize("deployment", [None, "fixed"])
async def test_azure_keeps_its_path_version_and_key(sync, deployment):
    kind = openai.AzureOpenAI if sync else openai.AsyncAzureOpenAI
    with serve_in_thread(STORY, ANSWER) as server:
        azure = kind(azure_endpoint=server.url, azure_deployment=deployment, api_version="v9", api_key=KEY)
        assert type(supervise(azure)) is kind
        async with supervised(azure) as (client, _):
            assert (await Program("openai", model="big").say("Where?").ask(client)).text == ANSWER
    path = f"/openai/deployments/{deployment or 'big'}/chat/completions?api-version=v9"
    assert [(each.path, each.headers["api-key"]) for each in server.requests] == [(path, KEY)] * 2


@pytest.mark.usefixtures("azure_routes")
async def test_a_conversation_outlasts_its_azure_token():
    tokens = (f"token-{number}-0123456789" for number in range(99))
    with serve_in_thread(READ) as server:
        azure = openai.AzureOpenAI(
            azure_endpoint=server.url, api_version="v9", azure_ad_token_provider=lambda: next(tokens)
        )
        async with supervised(azure) as (client, events):
            with pytest.raises(Halted):
                await Program("openai").say("Where is the dog?").work(client)
    assert (len(server.requests), len({event.run for event in events})) == (6, 1)


def test_anthropic_on_azure_is_supervised():
    with (
        serve_in_thread(STORY, ANSWER) as server,
        supervise(anthropic.AnthropicFoundry(base_url=f"{server.url}/anthropic", api_key=KEY)) as client,
    ):
        assert client.messages.create(**ASKED, max_tokens=99).content[0].text == ANSWER
    assert [request.path for request in server.requests] == ["/anthropic/v1/messages"] * 2


@either_kind
async def test_an_http_client_of_the_older_httpx_works(sync):
    with serve_in_thread(STORY, ANSWER) as server:
        http = (httpx.Client if sync else httpx.AsyncClient)(verify=False, trust_env=False)
        async with supervised(new_client(server, sync=sync, http_client=http)) as (client, _):
            assert (await Program("openai", "helper").say("Where?").ask(client)).text.endswith(ANSWER)


def test_copies_stay_supervised_and_the_original_does_not():
    events, short_loop = [], Reply(LOOP * 60)
    with serve_in_thread(short_loop, short_loop, ANSWER) as server:
        original = new_client(server)
        with supervise(supervise(original), on_event=events.append) as client:
            assert text_of(original.chat.completions.create(**ASKED, stream=True)) == short_loop.text
            copy = client.with_options(api_key="another")
            assert copy.chat.completions.create(**ASKED).choices[0].message.content == ANSWER
    assert (actions(events), server.requests[-1].headers["authorization"]) == (["abort"], "Bearer another")


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # The SDK has deprecated the route.
def test_a_completion_ends_before_its_loop():
    with (
        serve_in_thread(Reply("def walk():\n    go()\n", loop="    step(dog, lead, park)\n")) as server,
        supervise(new_client(server)) as client,
    ):
        (choice,) = client.completions.create(model="m", prompt="# Walk the dog.\n").choices
    assert (choice.text.startswith("def walk():\n    go()"), choice.text.count("step") < 2) == (True, True)


def test_other_routes_are_left_alone():
    with serve_in_thread(ANSWER) as server, supervise(new_client(server)) as client:
        server.routes["/v1/embeddings"] = Raw(200, {"data": [{"embedding": [0.5]}]})
        server.routes["/v1/models"] = Raw(200, {"data": [{"id": "m"}]})
        assert client.embeddings.create(model="m", input="dog").data[0].embedding == [0.5]
        assert [model.id for model in client.models.list()] == ["m"]


@either_kind
async def test_a_request_that_cannot_be_supervised_goes_as_it_is(sync, caplog):
    whole = Raw(200, {"choices": [{"message": {"content": "One"}}, {"message": {"content": "Two"}}]})
    with serve_in_thread(whole) as server:
        server.checking = False
        async with supervised(new_client(server, sync=sync)) as (client, events):
            assert len((await client.chat.completions.create(**ASKED, n=2)).choices) == 2
            assert len((await client.chat.completions.create(model="m", messages=[7])).choices) == 2
    assert [request.body for request in server.requests] == [ASKED | {"n": 2}, ASKED | {"messages": [7]}]
    assert (events, "goes unsupervised: messages[0]" in caplog.text) == ([], True)


def test_tokens_are_counted_without_our_markers():
    with serve_in_thread(STORY, ANSWER) as server, supervise(new_client(server, "anthropic")) as client:
        server.routes["/v1/messages/count_tokens"] = Raw(200, {"input_tokens": 42})
        with client.messages.stream(**ASKED, max_tokens=99) as stream:
            said = stream.get_final_text()
        history = [*ASKED["messages"], {"role": "assistant", "content": said}, *ASKED["messages"]]
        assert client.messages.count_tokens(model="m", messages=history).input_tokens == 42
    assert ("cut short" in said, b"cut short" in server.requests[-1].raw) == (True, False)


def test_an_observing_policy_changes_nothing():
    events, short_loop = [], Reply(LOOP * 60)
    with (
        serve_in_thread(short_loop) as server,
        supervise(new_client(server), policy=Policy(observe_only=True), on_event=events.append) as client,
    ):
        assert text_of(client.chat.completions.create(**ASKED, stream=True)) == short_loop.text
    assert [event.enforced for event in events if event.type == "loop_detected"] == [False]


def test_an_endless_reply_that_is_only_observed_ends_in_the_sdks_own_error():
    policy = Policy(observe_only=True, max_reply_chars=5000)
    with (
        serve_in_thread(STORY) as server,
        supervise(new_client(server), policy=policy) as client,
        pytest.raises(openai.APIError, match="max_reply_chars"),
    ):
        client.chat.completions.create(**ASKED)


def test_our_headers_are_obeyed_and_not_sent_on():
    events = []
    with serve_in_thread(ANSWER) as server, supervise(new_client(server), on_event=events.append) as client:
        client.chat.completions.create(**ASKED, extra_headers={"X-Supervisor-Run": "job-7", "X-Team": "a"})
        with pytest.raises(ConfigError, match="X-Supervisor-Preset: use one of"):
            client.chat.completions.create(**ASKED, extra_headers={"X-Supervisor-Preset": "lax"})
    (request,) = server.requests
    assert (events[0].run, request.headers["x-team"], "x-supervisor-run" in request.headers) == (
        "job-7",
        "a",
        False,
    )


async def _later(event):
    await asyncio.sleep(0)


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"policy": {"preset": "chat"}}, "policy"),
        ({"fallbacks": ["gpt-5"]}, "fallbacks: expected a list of providers"),
        ({"fallbacks": Scripted(["Hello."])}, "fallbacks: expected a list of providers"),
        ({"stop": Cost(1)}, "price"),
        ({"journal": ""}, "journal: '' is not a path"),
        ({"on_event": "print"}, "on_event: expected a plain function"),
        ({"on_event": _later}, "on_event: expected a plain function"),
    ],
)
def test_a_bad_setting_is_named(settings, said):
    with openai.OpenAI(api_key=KEY) as client, pytest.raises(ConfigError, match=said):
        supervise(client, **settings)


@pytest.mark.parametrize(
    ("make", "said"),
    [
        (lambda: openai.OpenAI, "got the class OpenAI itself"),
        (lambda: json, "expected an openai or anthropic client, .* got module"),
        (
            lambda: anthropic.AnthropicVertex(region="r", project_id="p"),
            "AnthropicVertex has an API of its own",
        ),
    ],
)
def test_a_client_that_cannot_be_supervised_is_refused(make, said):
    with pytest.raises(ConfigError, match=said):
        supervise(make())


def test_a_request_that_is_signed_for_aws_is_refused_and_not_sent():
    signed = {"Authorization": "AWS4-HMAC-SHA256 Credential=x"}
    with (
        serve_in_thread(ANSWER) as server,
        supervise(new_client(server, default_headers=signed)) as client,
        pytest.raises(ConfigError, match="signed for AWS"),
    ):
        client.chat.completions.create(**ASKED)
    assert server.requests == []
