"""An operator's orders to a gateway's conversation."""

import asyncio
import copy
import json
from contextlib import asynccontextmanager
from urllib.parse import quote

import anthropic
import ollama
import openai
import pytest
from google.genai import errors, types

from supervisor import Policy, Supervisor
from supervisor._gateway import conversations, holds, run_orders, steering
from supervisor.integrations import supervise
from supervisor.stop import Turns
from supervisor.testing import Scripted
from tests.gateway.kit import ANSWER, KEY, LOOP, User, asking, assert_extends, fetch, gateway, page
from tests.gateway.test_load import until
from tests.gemini.kit import async_client
from tests.servers import APIS, Call, Raw, Reply, serve

pytestmark = pytest.mark.anyio

READ = Reply(calls=[Call("read", {"path": "dog.txt"})])
HUNG = Reply(ANSWER, fault="stall")
HALF = Reply(ANSWER, fault="stall", at=8)
STORY = Reply("Here is the story. ", loop=LOOP)
TASK, ADVICE = "Where is the dog?", "Look under the porch."
NAMED = {"X-Supervisor-Run": "job-7"}
OBSERVING = Policy(observe_only=True)
HOLDS = {"cancel": "cancelled", "pause": "paused"}
named_or_not = pytest.mark.parametrize("headers", [None, NAMED], ids=["unnamed", "named"])
in_both_modes = pytest.mark.parametrize("policy", [None, OBSERVING], ids=["enforcing", "observing"])


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.fleet)])
def either_journal(request, journal):
    return journal if request.param == "sqlite" else request.getfixturevalue("database")


@pytest.fixture(params=["in memory", "evicted"])
def memory(request, monkeypatch):
    if request.param == "evicted":
        monkeypatch.setattr(conversations, "KEPT_BYTES", 0)


async def order(running, run, action, text=None, expect=200):
    body = {"text": text} if text else {}
    answer = await fetch(running, f"/api/runs/{quote(run, safe='')}/{action}", body)
    assert answer.status == expect, answer.raw
    return answer.json


def runs_of(running):
    return [event.run for event in running.of("run_started")]


def life_of(running):
    return [each.type for each in running.events if each.type.startswith("run_")][1:]


async def in_flight(running, server, request):
    """Start a request, and return its task once the upstream has it and the journal has its run."""
    asked = len(server.requests)
    task = asyncio.create_task(request)
    await until(lambda: len(server.requests) > asked and runs_of(running), "the request never came")
    return task


async def refused(request, code):
    with pytest.raises((openai.APIError, anthropic.APIError)) as raised:
        await request
    assert f"'supervisor_{code}'" in str(raised.value.body)


async def half_streamed(running, server, request):
    task = await in_flight(running, server, request)
    sessions = running.supervisor._runtime.journal.attempts.values()

    def has_text():
        return task.done() or any(each.attempt.draft(None).text for each in sessions)

    await until(has_text, "no text came")
    return task


# Cancel, pause and continue


@named_or_not
@in_both_modes
@pytest.mark.parametrize("action", HOLDS)
async def test_a_hold_outlasts_new_prompts_and_restarts_until_it_is_lifted(journal, action, policy, headers):
    user = User("openai", headers=headers, retries=2).say(TASK)
    async with serve(READ, READ, ANSWER) as server:
        async with gateway(journal, server.provider("openai"), policy=policy) as first:
            user.give(await user.ask(first))
            fork = copy.deepcopy(user)
            user.give(await user.ask(first))
            [run] = runs_of(first)
            for _ in range(2):
                assert (await order(first, run, action))["status"] == HOLDS[action]
            await refused(user.ask(first), HOLDS[action])
        async with gateway(journal, server.provider("openai"), policy=policy) as second:
            for each in (
                user,
                fork,
                copy.deepcopy(fork).say("Try again."),
                copy.deepcopy(user).say("Go on."),
            ):
                await refused(each.ask(second), HOLDS[action])
            assert len(server.requests) == 2
            assert (await order(second, run, "continue"))["status"] == "waiting"
            assert (await user.ask(second)).text == ANSWER
            assert (await page(second, run))["turns"] == 3
    told = [event.type for event in (*first.events, *second.events) if event.type.startswith("run_")]
    between = ["run_paused", "run_continued"] if action == "pause" else ["run_finished", "run_restarted"]
    assert told == ["run_started", *between]


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize(
    ("style", "step", "action", "headers"),
    [("whole", HALF, "cancel", None), ("stream", HUNG, "pause", None), ("helper", HALF, "cancel", NAMED)],
)
async def test_a_hold_ends_the_first_request_in_flight(journal, api, style, step, action, headers):
    async with (
        serve(step, ANSWER) as server,
        gateway(journal, server.provider(api), policy=OBSERVING) as running,
    ):
        user = User(api, style, headers=headers, retries=2).say(TASK)
        task = await (half_streamed if step is HALF else in_flight)(running, server, user.ask(running))
        [run] = runs_of(running)
        assert (await order(running, run, action))["status"] == HOLDS[action]
        await refused(task, HOLDS[action])
        await server.requests[0].ended.wait()

        kept_half = copy.deepcopy(user)
        kept_half.history.append({"role": "assistant", "content": "The dog"})
        for each in (user, copy.deepcopy(user).say("Go on."), kept_half.say("Go on.")):
            await refused(each.ask(running), HOLDS[action])
        assert len(server.requests) == 1
        await order(running, run, "continue")
        assert (await user.ask(running)).text == ANSWER
        assert [each["role"] for each in (await page(running, run))["messages"]] == ["user", "assistant"]
    assert runs_of(running) == [run]


@pytest.mark.filterwarnings("ignore:Inheritance class AiohttpClientSession")
async def test_gemini_and_ollama_clients_are_refused_once(journal):
    async with serve(ANSWER) as server, gateway(journal, server.provider("openai")) as running:
        retrying = {"retry_options": types.HttpRetryOptions(attempts=3), "headers": NAMED}
        async with (
            async_client(running, **retrying) as gemini,
            ollama.AsyncClient(running.url, verify=False, trust_env=False, headers=NAMED) as local,
        ):
            await gemini.models.generate_content(model="p0", contents=TASK)
            await local.chat("p0", [{"role": "user", "content": TASK}])
            for run in runs_of(running):
                await order(running, run, "cancel")
            with pytest.raises(errors.ClientError, match="supervisor_cancelled") as raised:
                await gemini.models.generate_content(model="p0", contents=TASK)
            with pytest.raises(ollama.ResponseError, match=r"has cancelled this .*status code: 400"):
                await local.chat("p0", [{"role": "user", "content": TASK}])
    assert (raised.value.code, len(server.requests)) == (400, 2)


@asynccontextmanager
async def silent_upstream():
    """Give an address that never answers, and its connections' readers."""
    connections = []
    listener = await asyncio.start_server(lambda *ends: connections.append(ends), "127.0.0.1", 0)
    try:
        yield f"http://127.0.0.1:{listener.sockets[0].getsockname()[1]}/v1", connections
    finally:
        listener.close()
        for _, writer in connections:
            writer.close()


async def test_a_cancel_closes_an_upstream_that_has_sent_no_byte(journal):
    async with silent_upstream() as (url, connections), serve(ANSWER) as spare:
        silent = type(spare.provider("openai"))("test-model", base_url=url)
        async with gateway(journal, silent, spare.provider("openai")) as running:
            task = asyncio.create_task(fetch(running, "openai", asking("openai", stream=True)))
            await until(lambda: connections and runs_of(running), "the request never came")
            await order(running, runs_of(running)[0], "cancel")
            answer = await task
            assert TASK.encode() in await connections[0][0].read()
    assert (answer.status, answer.headers["x-should-retry"]) == (400, "false")
    assert answer.headers["x-supervisor-run"] == runs_of(running)[0]
    assert (len(connections), spare.requests, running.of("provider_failed")) == (1, [], [])


@pytest.mark.parametrize("action", ["cancel", "escalate"])
async def test_an_order_reaches_a_request_that_waits_for_a_slot(journal, action):
    async with serve(HUNG) as small, serve(ANSWER) as big:
        providers = small.provider("openai", max_concurrency=1), big.provider("openai")
        async with gateway(journal, *providers) as running:
            first = await in_flight(running, small, User("openai").say("Take your time.").ask(running))
            queued = asyncio.create_task(User("openai", headers=NAMED).say(TASK).ask(running))
            await until(lambda: len(runs_of(running)) == 2, "the second request never came")
            await order(running, "job-7", action)
            if action == "cancel":
                await refused(queued, "cancelled")
            else:
                assert (await queued).text == ANSWER
            assert not first.done()
            await order(running, runs_of(running)[0], "cancel")
            await refused(first, "cancelled")
    assert len(small.requests) == 1


async def test_a_hold_catches_no_other_conversation(journal, monkeypatch):
    def user(customer=17, **settings):
        made = User("openai", **settings)
        made.history.append({"role": "system", "content": f"You serve customer {customer}."})
        return made.say(TASK)

    async with serve(HUNG, ANSWER) as server, gateway(journal, server.provider("openai")) as running:
        task = await in_flight(running, server, user().ask(running))
        await order(running, runs_of(running)[0], "cancel")
        await refused(task, "cancelled")
        for other in (user(key="sk-another-0123456789"), user(headers=NAMED), user(customer=18)):
            assert (await other.ask(running)).text == ANSWER
        await order(running, "job-7", "cancel")
        assert (await user(key="sk-another-0123456789", headers=NAMED).ask(running)).text == ANSWER
        await refused(user().ask(running), "cancelled")
        monkeypatch.setattr(holds, "OPENING_SECONDS", 0)
        assert (await user().ask(running)).text == ANSWER


async def test_a_first_request_with_example_replies_is_held_no_longer_than_another(journal, monkeypatch):
    user = User("openai").say("Where is the cat?")
    user.history.append({"role": "assistant", "content": "On the mat."})
    async with serve(HUNG, ANSWER) as server, gateway(journal, server.provider("openai")) as running:
        task = await in_flight(running, server, user.say(TASK).ask(running))
        await order(running, runs_of(running)[0], "cancel")
        await refused(task, "cancelled")
        await refused(user.ask(running), "cancelled")
        monkeypatch.setattr(holds, "OPENING_SECONDS", 0)
        assert (await user.ask(running)).text == ANSWER


@pytest.mark.parametrize("other_name", [None, {"X-Supervisor-Run": "job-8"}])
async def test_a_conversation_that_began_with_the_same_reply_goes_on(journal, other_name):
    async with (
        serve("Hello.", "Hello.", READ, ANSWER) as server,
        gateway(journal, server.provider("openai")) as running,
    ):
        other, runaway = User("openai", headers=other_name).say("Hi."), User("openai").say("Hi.")
        for each in (other, runaway):
            await each.ask(running)
        resend = copy.deepcopy(runaway.say(TASK))
        runaway.give(await runaway.ask(running))
        await order(running, runs_of(running)[1], "cancel")
        for each in (runaway, resend):
            await refused(each.ask(running), "cancelled")
        assert (await other.say("Where is the cat?").ask(running)).text == ANSWER


async def test_a_fork_that_is_cancelled_before_its_first_reply_is_held(journal):
    async with (
        serve(READ, READ, HUNG, ANSWER) as server,
        gateway(journal, server.provider("openai")) as running,
    ):
        user = User("openai").say(TASK)
        await user.give(await user.ask(running)).ask(running, keep=False)
        task = await in_flight(running, server, user.ask(running))
        await until(lambda: len(runs_of(running)) == 2, "there was no fork")
        await order(running, fork := runs_of(running)[1], "cancel")
        for request in (task, user.ask(running)):
            await refused(request, "cancelled")
        await order(running, fork, "message", ADVICE)
        await user.ask(running)
        assert (await page(running, fork))["status"] == "idle"
    assert ADVICE.encode() in server.requests[3].raw
    assert len(runs_of(running)) == 2


async def test_a_hold_on_a_name_ends_each_request_under_it(journal):
    async with serve(HUNG) as server, gateway(journal, server.provider("openai")) as running:
        users = [User("openai", headers=NAMED).say(said) for said in (TASK, "Write a title.")]
        tasks = [await in_flight(running, server, user.ask(running)) for user in users]
        await until(lambda: len(runs_of(running)) == 2, "the second request has no run")
        await order(running, "job-7", "cancel")
        for request in (*tasks, *(user.ask(running) for user in users)):
            await refused(request, "cancelled")
    assert len(server.requests) == 2


async def test_orders_to_the_run_of_a_request_under_a_busy_name_follow_its_history(journal):
    async with serve(HUNG, READ, ANSWER) as server, gateway(journal, server.provider("openai")) as running:
        side = await in_flight(running, server, User("openai", headers=NAMED).say("A title.").ask(running))
        user = User("openai", headers=NAMED).say(TASK)
        user.give(await user.ask(running))
        await order(running, run := runs_of(running)[1], "cancel")
        await refused(user.ask(running), "cancelled")
        assert not side.done()
        side.cancel()
        await server.requests[0].ended.wait()
        await refused(user.ask(running), "cancelled")
        await order(running, run, "message", ADVICE)
        await user.ask(running)
    assert ADVICE.encode() in server.requests[2].raw


async def test_a_completion_can_only_be_held(journal):
    async with serve(HUNG) as server, gateway(journal, server.provider("completions")) as running:
        body = {"model": "p0", "prompt": "The dog was"}
        task = await in_flight(running, server, fetch(running, "/v1/completions", body))
        [run] = runs_of(running)
        assert (await page(running, run))["controls"] == ["pause", "cancel"]
        assert "plain completion" in (await order(running, run, "message", ADVICE, 409))["error"]["message"]
        await order(running, run, "cancel")
        for answer in (await task, await fetch(running, "/v1/completions", body)):
            assert answer.json["error"]["code"] == "supervisor_cancelled"


# Messages


@named_or_not
@in_both_modes
async def test_a_message_goes_with_the_next_request_and_stays(journal, memory, policy, headers):
    script = READ, Raw(400, {"error": {"message": "Not now."}}), READ, ANSWER
    async with (
        serve(*script) as server,
        gateway(journal, server.provider("anthropic"), policy=policy) as running,
    ):
        user = User("anthropic", headers=headers).say(TASK)
        user.give(await user.ask(running))
        await order(running, run := runs_of(running)[0], "message", ADVICE)
        with pytest.raises(anthropic.BadRequestError, match="Not now"):
            await user.ask(running)
        assert [each["state"] for each in (await page(running, run))["sent"]] != ["read"]
        await user.give(await user.ask(running), "It is a porch.").ask(running)
        assert [(each["text"], each["state"]) for each in (await page(running, run))["sent"]] == [
            (ADVICE, "read")
        ]
    assert [each.raw.count(ADVICE.encode()) for each in server.requests] == [0, 1, 1, 1]
    assert_extends(server.requests)
    assert ADVICE not in json.dumps(user.history)


@pytest.mark.parametrize(("style", "step"), [("whole", HALF), ("stream", HUNG)])
async def test_a_message_starts_a_reply_again_if_the_client_has_none_of_it(journal, style, step):
    async with serve(step, ANSWER) as server, gateway(journal, server.provider("openai")) as running:
        task = await in_flight(running, server, User("openai", style).say(TASK).ask(running))
        await order(running, runs_of(running)[0], "message", ADVICE)
        assert (await task).text == ANSWER
    assert ADVICE.encode() in server.requests[1].raw
    assert not running.of("provider_failed")


async def test_a_message_is_read_once_the_model_has_begun_to_answer_it(journal):
    async with serve(READ, HALF) as server, gateway(journal, server.provider("openai")) as running:
        user = User("openai", "stream", headers=NAMED).say(TASK)
        user.give(await user.ask(running))
        await order(running, "job-7", "message", ADVICE)
        task = await half_streamed(running, server, user.ask(running))
        await order(running, "job-7", "message", "And be quick.")
        await order(running, "job-7", "cancel")
        await refused(task, "cancelled")
        assert [each["state"] for each in (await page(running, "job-7"))["sent"]] == ["read", "unread"]


async def test_a_message_does_not_spoil_a_reply_that_the_client_is_reading(journal):
    async with serve(HALF, ANSWER) as server, gateway(journal, server.provider("openai")) as running:
        user = User("openai", "stream", headers=NAMED).say(TASK)
        task = await half_streamed(running, server, user.ask(running))
        await order(running, "job-7", "message", ADVICE)
        assert [each["state"] for each in (await page(running, "job-7"))["sent"]] == ["queued"]
        await order(running, "job-7", "pause")
        await refused(task, "paused")
        assert len(server.requests) == 1
        assert (await order(running, "job-7", "message", "And be quick."))["status"] == "paused"
        await order(running, "job-7", "continue")
        await user.ask(running)
    assert server.requests[1].raw.index(ADVICE.encode()) < server.requests[1].raw.index(b"And be quick.")


@pytest.mark.parametrize("turns", [1, 2])
async def test_a_side_request_does_not_use_up_a_message(journal, turns):
    script = *[READ] * turns, "The dog.", ANSWER
    async with serve(*script) as server, gateway(journal, server.provider("openai")) as running:
        user = User("openai", headers=NAMED).say(TASK)
        for _ in range(turns):
            user.give(await user.ask(running))
        await order(running, "job-7", "message", ADVICE)
        await fetch(running, "openai", asking("openai", "Write a title."), NAMED | {"x-api-key": KEY})
        await user.ask(running)
    assert [ADVICE.encode() in each.raw for each in server.requests[-2:]] == [False, True]
    assert runs_of(running) == ["job-7"]


@named_or_not
@pytest.mark.parametrize("stuck", [READ, STORY], ids=["calls", "first reply"])
async def test_a_message_reopens_a_halted_conversation(journal, memory, stuck, headers):
    async with (
        serve(lambda request: ANSWER if ADVICE.encode() in request.raw else stuck) as server,
        gateway(journal, server.provider("openai")) as running,
    ):
        user = User("openai", headers=headers).say(TASK)
        await refused(user.work(running), "halted")
        [run] = runs_of(running)
        assert (await page(running, run))["controls"] == ["message", "pause", "cancel"]
        await order(running, run, "continue", expect=409)
        await order(running, run, "pause")
        await refused(copy.deepcopy(user).say("Try again.").ask(running), "paused")
        assert (await order(running, run, "continue"))["status"] == "halted"
        assert (await order(running, run, "message", ADVICE))["status"] in ("waiting", "idle")
        assert (await user.ask(running)).text == ANSWER
        await user.say("Thank you. And the cat?").ask(running)
        assert (await page(running, run))["status"] == "idle"
    assert life_of(running) == ["run_finished", "run_paused", "run_continued", "run_restarted"]


async def test_too_much_unread_text_is_refused(journal):
    async with serve(READ) as server, gateway(journal, server.provider("openai")) as running:
        await User("openai", headers=NAMED).say(TASK).ask(running)
        await order(running, "job-7", "message", "x" * run_orders.UNREAD_CHARS)
        assert (
            "100,000 characters" in (await order(running, "job-7", "message", "x", 409))["error"]["message"]
        )


# Escalation


@in_both_modes
@pytest.mark.parametrize(("style", "step"), [("whole", HUNG), ("stream", HALF)])
async def test_an_escalation_leaves_a_provider_that_hangs(journal, monkeypatch, policy, style, step):
    monkeypatch.setattr(steering, "SILENT_SECONDS", 0.2)
    async with (
        serve(step) as small,
        serve(ANSWER) as big,
        gateway(journal, small.provider("openai"), big.provider("openai"), policy=policy) as running,
    ):
        user = User("openai", style).say(TASK)
        task = await (half_streamed if step is HALF else in_flight)(running, small, user.ask(running))
        [run] = runs_of(running)
        assert "escalate" in (await page(running, run))["controls"]
        assert (await order(running, run, "escalate"))["provider"] == "p1"
        assert (await task).text.endswith(ANSWER)
        await small.requests[0].ended.wait()
        assert "escalate" not in (await page(running, run))["controls"]
        assert "no fallback" in (await order(running, run, "escalate", expect=409))["error"]["message"]
        await user.say("And the cat?").ask(running)
    assert [(each.from_provider, each.to_provider) for each in running.of("escalated")] == [("p0", "p1")]
    assert big.requests[1].body["messages"][1]["content"] == ANSWER
    assert (len(small.requests), runs_of(running)) == (1, [run])


async def test_an_escalation_lets_a_reply_that_keeps_coming_finish(journal, monkeypatch):
    monkeypatch.setattr(steering, "SILENT_SECONDS", 60)
    async with (
        serve(Reply(ANSWER, at=8, gate=(gate := asyncio.Event()))) as small,
        serve("It is in the tree.") as big,
        gateway(journal, small.provider("openai"), big.provider("openai")) as running,
    ):
        user = User("openai", "stream", headers=NAMED).say(TASK)
        task = await half_streamed(running, small, user.ask(running))
        await order(running, "job-7", "escalate")
        gate.set()
        assert (await task).text == ANSWER
        assert (await user.say("And the cat?").ask(running)).text == "It is in the tree."


@pytest.mark.parametrize("observe_only", [False, True])
async def test_an_escalation_between_requests_lasts_for_return_after_turns(journal, memory, observe_only):
    def reply(request):
        return Reply(calls=[Call("read", {"path": f"{len(request.raw)}.txt"})])

    policy = Policy(return_after=1, observe_only=observe_only)
    async with (
        serve(reply) as small,
        serve(reply) as big,
        gateway(journal, small.provider("openai"), big.provider("openai"), policy=policy) as running,
    ):
        user = User("openai").say(TASK)
        user.give(await user.ask(running), "The garden has roses, a pond and a shed.")
        await order(running, runs_of(running)[0], "escalate")
        await user.give(await user.ask(running), "In the kitchen there is an empty bowl.").ask(running)
    assert [each.provider for each in running.of("turn_committed")] == ["p0", "p1", "p0"]


# Other processes, and races


@named_or_not
async def test_orders_reach_a_request_at_another_gateway(either_journal, headers):
    async with (
        serve(READ, HUNG, HUNG, ANSWER) as server,
        gateway(either_journal, server.provider("openai")) as theirs,
        gateway(either_journal, server.provider("openai")) as ours,
    ):
        user = User("openai", headers=headers).say(TASK)
        user.give(await user.ask(theirs))
        await order(ours, run := runs_of(theirs)[0], "pause")
        await refused(user.ask(theirs), "paused")
        await order(ours, run, "continue")

        task = await in_flight(theirs, server, user.ask(theirs))
        assert "no fallback" in (await order(ours, run, "escalate", expect=409))["error"]["message"]
        await order(ours, run, "message", ADVICE)
        await until(lambda: len(server.requests) == 3, "the reply did not start again")
        assert (await order(ours, run, "cancel"))["status"] == "cancelled"
        for request in (task, user.ask(ours), user.ask(theirs)):
            await refused(request, "cancelled")
        await order(ours, run, "continue")
        assert (await user.ask(theirs)).text == ANSWER
    assert [each.raw.count(ADVICE.encode()) for each in server.requests] == [0, 0, 1, 1]
    assert (runs_of(theirs), runs_of(ours)) == ([run], [])


@named_or_not
async def test_no_order_is_lost_or_doubled_while_requests_come_and_go(either_journal, headers):
    async with (
        serve(READ) as server,
        gateway(either_journal, server.provider("openai"), policy=OBSERVING) as first,
        gateway(either_journal, server.provider("openai"), policy=OBSERVING) as second,
    ):
        user = User("openai", headers=headers).say(TASK)
        user.give(await user.ask(first))
        [run] = runs_of(first)
        agent = asyncio.create_task(user.work(first, limit=2000))

        async def advise(running, name):
            for number in range(5):
                await order(running, run, "message", f"Advice {name}{number}.")

        await asyncio.gather(*map(advise, (first, first, second, second), "abcd"))
        await asyncio.gather(order(second, run, "cancel"), order(first, run, "cancel"))
        asked = len(server.requests)
        await refused(agent, "cancelled")
        assert len(server.requests) == asked
        await order(second, run, "continue")
        await user.ask(first)
        assert [each["state"] for each in (await page(first, run))["sent"]] == ["read"] * 20
    last = server.requests[-1].raw.decode()
    assert {last.count(f"Advice {name}{number}.") for name in "abcd" for number in range(5)} == {1}
    assert (runs_of(first), len(first.of("run_finished") + second.of("run_finished"))) == ([run], 1)


async def test_a_supervised_sdk_client_takes_orders_through_its_journal(journal):
    async with serve(HUNG) as server, gateway(journal, server.provider("openai")) as running:
        made = openai.AsyncOpenAI(base_url=f"{server.url}/v1", api_key="none", default_headers=NAMED)
        async with supervise(made, journal=journal) as client:
            task = asyncio.create_task(client.chat.completions.create(**asking("openai")))
            await until(lambda: server.requests, "the request never came")
            assert (await order(running, "job-7", "cancel"))["status"] == "cancelled"
            await refused(task, "cancelled")
    assert len(server.requests) == 1


async def test_a_callers_own_loop_takes_no_orders(journal):
    async with Supervisor(journal=journal) as supervisor:
        supervisor.register_provider("own", Scripted([ANSWER]))
        async with (
            supervisor.conversation("chat", provider="own") as chat,
            chat.turn([{"role": "user", "content": TASK}]) as turn,
        ):
            assert [item async for item in turn]
    async with serve(ANSWER) as server, gateway(journal, server.provider("openai")) as running:
        [run] = (await fetch(running, "/api/runs")).json["runs"]
        shown = await page(running, run["id"])
        assert (shown["controls"], "without a gateway" in shown["limited"]) == ([], True)
        await order(running, run["id"], "cancel", expect=409)


# A first request that was halted


async def test_a_halted_first_request_is_held_when_it_is_sent_again(journal):
    async with serve(STORY) as server:
        async with gateway(journal, server.provider("openai")) as first:
            answers = [await fetch(first, "openai", asking("openai"))]
            asked = len(server.requests)
            answers += [await fetch(first, "openai", asking("openai", stream=True)) for _ in range(3)]
        async with gateway(journal, server.provider("openai")) as second:
            answers += [await fetch(second, "openai", asking("openai")) for _ in range(3)]
            [run] = (await fetch(second, "/api/runs")).json["runs"]
    told = {(each.status, each.json["error"]["code"], each.headers["x-supervisor-run"]) for each in answers}
    assert told == {(400, "supervisor_halted", run["id"])}
    assert (len(server.requests), len(first.of("run_finished")), second.events) == (asked, 1, [])


async def test_another_gateway_that_is_at_work_knows_of_a_halted_first_request_at_once(either_journal):
    async with (
        serve(lambda request: STORY if TASK.encode() in request.raw else ANSWER) as server,
        gateway(either_journal, server.provider("openai")) as first,
        gateway(either_journal, server.provider("openai")) as second,
    ):
        halting = asyncio.create_task(fetch(first, "openai", asking("openai")))
        while not halting.done():
            await fetch(second, "openai", asking("openai", "Hello."))
        answer = await fetch(second, "openai", asking("openai"))
    assert (answer.status, answer.headers["x-supervisor-run"]) == (400, *runs_of(first))


async def test_a_halted_first_request_is_tried_again_once_anything_has_changed(journal, monkeypatch):
    script = [STORY]
    async with serve(lambda _: script[0]) as server, gateway(journal, server.provider("openai")) as running:
        assert (await fetch(running, "openai", asking("openai"))).status == 400
        script[0] = ANSWER
        for changes, headers in [
            ({"said": "Where is the cat?"}, {}),
            ({"temperature": 0.9}, {}),
            ({"model": "another"}, {}),
            ({}, {"authorization": "Bearer sk-another-0123456789"}),
            ({}, {"x-supervisor-mode": "observe"}),
            ({}, {"x-supervisor-preset": "chat"}),
        ]:
            assert (await fetch(running, "openai", asking("openai", **changes), headers)).status == 200
        assert (await fetch(running, "openai", asking("openai"))).status == 400
        monkeypatch.setattr(holds, "OPENING_SECONDS", 0)
        assert (await fetch(running, "openai", asking("openai"))).status == 200


@named_or_not
async def test_a_halt_is_announced_once_whatever_side_requests_follow(journal, headers):
    user = User("openai", headers=headers).say(TASK)
    async with (
        serve(READ, ANSWER) as server,
        gateway(journal, server.provider("openai"), stop=Turns(1)) as running,
    ):
        await refused(user.work(running), "halted")
        for side in ("Write a title.", "Write a summary."):
            await copy.deepcopy(user).say(side).ask(running)
            await refused(user.ask(running), "halted")
    assert [each.reason for each in running.of("run_finished")] == ["max_turns"]
