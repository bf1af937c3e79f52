"""The rest of a text, at /v1/completions and from Ollama's /api/generate with `raw` or `suffix`."""

import json

import ollama
import openai
import pytest

from supervisor import Policy
from supervisor.testing import Scripted
from tests.gateway.kit import ANSWER, LOOP, asking, fetch, gateway
from tests.servers import Raw, Reply, serve

# The openai package marks this whole API as deprecated.
pytestmark = [pytest.mark.anyio, pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")]
streamed_or_not = pytest.mark.parametrize("stream", [False, True], ids=["whole", "stream"])

PROMPT = "def find(dog):\n"
START = "She was under the porch. "
CODE = "    found = search(dog)\n"
LOOPS = {
    "prose": (START, LOOP, START + LOOP),
    "code": (CODE, "    print('still looking for', dog)\n", CODE + "    print('still looking for', dog)\n"),
    "from the start": ("", LOOP, LOOP),
    "one word": (START, "woof ", START + "woof"),
    "blank lines": (CODE, "\n", CODE),
}


async def by_openai(running, stream, **fields):
    """Return the text and the finish reason."""
    http = openai.DefaultAsyncHttpxClient(verify=False, trust_env=False)
    async with openai.AsyncOpenAI(
        base_url=f"{running.url}/v1", api_key="k", max_retries=0, http_client=http
    ) as client:
        answer = await client.completions.create(model="p0", prompt=PROMPT, stream=stream, **fields)
        chunks = [chunk async for chunk in answer] if stream else [answer]
    assert len({(chunk.id, chunk.object) for chunk in chunks}) == 1
    return "".join(chunk.choices[0].text for chunk in chunks), chunks[-1].choices[0].finish_reason


async def by_ollama(running, stream, **fields):
    async with ollama.AsyncClient(running.url, verify=False, trust_env=False) as client:
        answer = await client.generate("p0", PROMPT, stream=stream, **(fields or {"raw": True}))
        lines = [line async for line in answer] if stream else [answer]
    assert [line.done for line in lines] == [False] * (len(lines) - 1) + [True]
    return "".join(line.response for line in lines), lines[-1].done_reason


WAYS = [
    (by_openai, "completions"),
    (by_openai, "openai"),
    (by_openai, "ollama"),
    (by_ollama, "ollama"),
    (by_ollama, "completions"),
]


@streamed_or_not
@pytest.mark.parametrize(("ask", "kind"), WAYS)
@pytest.mark.parametrize("case", LOOPS)
async def test_a_reply_ends_before_its_loop(journal, ask, kind, stream, case):
    start, loop, expected = LOOPS[case]
    async with serve(Reply(start, loop=loop)) as server, gateway(journal, server.provider(kind)) as running:
        text, finish = await ask(running, stream)
    [request], [committed] = server.requests, running.of("turn_committed")
    assert (text.rstrip(), finish, running.actions) == (expected.rstrip(), "length", ["abort"])
    assert len(text) <= len(expected) + 1
    assert (committed.text, committed.finish, request.body["prompt"]) == (text, "repetition", PROMPT)
    assert request.disconnected_at


@streamed_or_not
@pytest.mark.parametrize(("ask", "kind"), WAYS)
@pytest.mark.parametrize("text", ["", "\n", "<think>a</think> b", f"{CODE}    return found\n{CODE}"])
async def test_any_other_reply_is_passed_on_whole(journal, ask, kind, stream, text):
    async with serve(text) as server, gateway(journal, server.provider(kind)) as running:
        assert await ask(running, stream) == (text, "stop")
    assert (len(server.requests), running.actions) == (1, [])


@streamed_or_not
@pytest.mark.parametrize("fields", [{"suffix": "return found"}, {"template": "{{ .Prompt }}"}])
async def test_a_suffix_or_a_template_makes_a_completion(journal, fields, stream):
    async with (
        serve(Reply(START, loop=LOOP)) as server,
        gateway(journal, server.provider("ollama")) as running,
    ):
        text, _ = await by_ollama(running, stream, **fields)
    [request] = server.requests
    assert (text.strip(), fields.items() <= request.body.items()) == ((START + LOOP).strip(), True)


@streamed_or_not
async def test_a_loop_that_counts_is_left_out(journal, stream):
    lines = [f"{number}. My dog is named Luna.\n" for number in range(1, 200)]
    async with serve(START + "".join(lines)) as server, gateway(journal, upstream=server.url) as running:
        text, finish = await by_openai(running, stream)
    assert (text.startswith(START + lines[0].strip()), "3." in text, finish) == (True, False, "length")


async def test_new_text_is_streamed_as_it_comes(journal):
    stalling = Reply(ANSWER, fault="stall", at=7)
    async with (
        serve(stalling) as server,
        gateway(journal, server.provider("completions")) as running,
        ollama.AsyncClient(running.url, verify=False, trust_env=False) as client,
    ):
        lines, text = await client.generate("p0", PROMPT, raw=True, stream=True), ""
        while "under" not in text:
            text += (await anext(lines)).response
        await lines.aclose()
    assert ANSWER.startswith(text)


@streamed_or_not
async def test_a_loop_that_ollama_hangs_up_on_is_left_out(journal, stream):
    reply = Reply("Here it is: " + "woof " * 40, size=5, fault="end", at=36)
    async with serve(reply) as server, gateway(journal, server.provider("ollama")) as running:
        text, finish = await by_ollama(running, stream)
    assert (text.strip(), finish) == ("Here it is: woof", "length")


async def test_a_loop_in_reasoning_ends_the_reply(journal):
    reply = Reply(reasoning=START, loop=LOOP, loop_in="reasoning")
    async with serve(reply) as server, gateway(journal, server.provider("ollama")) as running:
        asked = {"model": "p0", "prompt": PROMPT, "suffix": "x", "stream": False}
        answer = (await fetch(running, "/api/generate", asked)).json
    assert (answer["response"], answer["done_reason"]) == ("", "length")
    assert (START + LOOP).startswith(answer["thinking"])
    assert answer["thinking"].startswith(START)


@pytest.mark.parametrize("reply", [Reply(ANSWER * 3), Reply(START, loop=LOOP)], ids=["same", "loop"])
async def test_requests_never_add_up_to_a_halt(journal, reply):
    policy, named = Policy(halt_after=1, escalate_after=1), {"x-supervisor-run": "editor"}
    async with (
        serve(reply) as server,
        gateway(journal, server.provider("openai"), server.provider("anthropic"), policy=policy) as running,
    ):
        answers = [await fetch(running, "/v1/completions", {"prompt": PROMPT}, named) for _ in range(12)]
    assert len({(answer.status, answer.json["choices"][0]["text"]) for answer in answers}) == 1
    assert [request.api for request in server.requests] == ["completions"] * 12
    assert running.actions == ["abort"] * 12 * bool(reply.loop)


async def test_an_observed_loop_is_reported_and_left_in(journal):
    async with serve(LOOP * 60) as server, gateway(journal, server.provider("openai")) as running:
        text, _ = await by_openai(running, True, extra_headers={"x-supervisor-mode": "observe"})
    assert (text, [event.enforced for event in running.of("loop_detected")]) == (LOOP * 60, [False])


@pytest.mark.parametrize(
    "prompt", [[PROMPT], [1, 2, 3], [list(range(100))]], ids=["text", "tokens", "nested"]
)
async def test_one_prompt_in_any_form_goes_as_it_is_and_is_supervised(journal, prompt):
    asked = {"prompt": prompt, "suffix": "x", "logprobs": 1, "n": 1, "echo": False, "cache_prompt": True}
    async with (
        serve(Reply(START, loop=LOOP, size=5)) as server,
        gateway(journal, upstream=server.url) as running,
    ):
        [choice] = (await fetch(running, "/v1/completions", asked)).json["choices"]
    assert server.requests[0].body == asked | {"stream": True, "stream_options": {"include_usage": True}}
    assert choice["text"].strip() == (START + LOOP).strip()
    assert choice["text"].startswith("".join(choice["logprobs"]["tokens"]))
    assert len(choice["logprobs"]["tokens"]) == len(choice["text"]) // 5


@pytest.mark.parametrize(
    "fields",
    [
        {"prompt": ["a", "b"]},
        {"prompt": [[1], [2]]},
        {"prompt": None},
        {"prompt": []},
        {"n": 2},
        {"best_of": 3},
        {"echo": True, "logprobs": 1, "max_tokens": 0},
        {"prompt_logprobs": 0},
    ],
    ids=str,
)
@pytest.mark.parametrize("kind", ["openai", "anthropic"])
async def test_what_is_not_one_new_text_is_passed_through(journal, kind, fields):
    asked, said = {"model": "tiny", "prompt": PROMPT, **fields}, {"choices": [{"text": LOOP * 60}]}
    async with serve() as server, gateway(journal, server.provider(kind, context_window=512)) as running:
        server.routes["/v1/completions"] = Raw(200, said)
        answer = await fetch(running, "/v1/completions", asked)
    assert (answer.json, answer.headers["x-supervisor-mode"]) == (said, "unsupervised")
    assert server.requests[0].body == asked


async def test_a_chat_providers_options_stay_off_this_route(journal):
    async with serve(ANSWER) as server:
        chat, own = (server.provider(kind, options={"top_k": 3}) for kind in ("openai", "completions"))
        async with gateway(journal, chat, own) as running:
            for model in ("p0", "p1"):
                await fetch(running, "/v1/completions", {"model": model, "prompt": PROMPT})
    assert [request.body.get("top_k") for request in server.requests] == [None, 3]


@streamed_or_not
@pytest.mark.parametrize("ask", [by_openai, by_ollama])
@pytest.mark.parametrize("kind", ["anthropic", "openai", "responses"])
async def test_a_chat_model_takes_over_and_is_cut_in_the_same_way(journal, ask, kind, stream):
    async with (
        serve(Raw(500, {"error": "down"}), Reply(START, reasoning="Hm.", loop=LOOP)) as server,
        gateway(journal, server.provider("ollama"), server.provider(kind)) as running,
    ):
        text, finish = await ask(running, stream)
    asked = server.requests[1]
    assert (text.strip(), finish, asked.api) == ((START + LOOP).strip(), "length", kind)
    assert "Write only what comes next" in asked.raw.decode()
    assert json.dumps(PROMPT) in asked.raw.decode()


async def test_a_suffix_is_refused_for_a_chat_model_and_kept_for_a_completion(journal):
    async with serve(Raw(500, {"error": "down"}), ANSWER) as server:
        providers = [server.provider(kind) for kind in ("ollama", "openai", "completions")]
        async with gateway(journal, *providers) as running:
            assert await by_ollama(running, False, suffix="return found") == (ANSWER, "stop")
    assert running.of("provider_failed")[1].detail.endswith("provider 'p1': suffix")
    assert server.requests[1].body["suffix"] == "return found"


@pytest.mark.parametrize("first", [True, False], ids=["first", "fallback"])
@pytest.mark.parametrize(("given", "sent"), [({}, {"raw": True}), ({"suffix": "x"}, {"suffix": "x"})])
async def test_ollama_is_asked_where_it_can_be_told_its_window(journal, first, given, sent):
    async with serve(Raw(500, {"error": "down"})) as down, serve(ANSWER) as server:
        providers = [down.provider("completions"), server.provider("ollama", context_window=512)]
        async with gateway(journal, *providers[first:]) as running:
            assert await by_openai(running, False, max_tokens=9, stop="END", **given) == (ANSWER, "stop")
    [request], options = server.requests, {"num_predict": 9, "stop": ["END"], "num_ctx": 512}
    fixed = {"model": "test-model", "prompt": PROMPT, "stream": True, "truncate": False, "shift": False}
    assert (request.path, request.body) == ("/api/generate", fixed | sent | {"options": options})


async def test_a_fault_after_the_first_words_ends_a_stream_in_an_error(journal):
    async with (
        serve(Reply(ANSWER, fault="error", at=4)) as first,
        serve(START) as second,
        gateway(journal, first.provider("completions"), second.provider("completions")) as running,
    ):
        with pytest.raises(openai.APIError, match="The engine died"):
            await by_openai(running, True)
        assert await by_openai(running, False) == (START, "stop")
    assert len(second.requests) == 1


@streamed_or_not
async def test_a_chat_client_gets_a_completion_that_ends_before_its_loop(journal, stream):
    async with (
        serve(Reply(START, loop=LOOP)) as server,
        gateway(journal, server.provider("completions")) as running,
    ):
        answer = await fetch(running, "/api/chat", asking("ollama", stream=stream))
    text = "".join(json.loads(line)["message"]["content"] for line in answer.raw.splitlines())
    assert (text.strip(), server.requests[0].body["prompt"]) == ((START + LOOP).strip(), "Where is the dog?")


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"prompt": ["a", "b"]}, "prompt: expected one text"),
        ({"prompt": [1]}, "a prompt of tokens"),
        ({"n": 2}, ": n"),
    ],
)
async def test_a_provider_without_the_route_refuses_what_it_cannot_be_asked(journal, fields, said):
    async with gateway(journal, Scripted([ANSWER])) as running:
        refused = await fetch(running, "/v1/completions", {"prompt": PROMPT, **fields})
        assert await by_openai(running, True) == (ANSWER, "stop")
    assert (refused.status, said in refused.json["error"]["message"]) == (400, True)
