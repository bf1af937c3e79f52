"""History that outgrows a context window."""

import random

import pytest

from supervisor import Image, Message, ProviderError, Reasoning, Text
from supervisor._turn.compaction import GAP, compact, tokens
from supervisor.messages import ToolCall, Usage
from supervisor.testing import Reply, Scripted, call
from tests.runtime.kit import ANSWER, assert_grows, assert_valid, play, supervising

pytestmark = pytest.mark.anyio

TASK = "Read the whole book."
OVERFLOW = ProviderError("context_overflow", "too long")


async def page(number: int) -> str:
    rng = random.Random(number)
    return " ".join("".join(rng.choices("abcdefghijklmnop", k=7)) for _ in range(100))


def pages(count):
    return [call("page", number=number) for number in range(count)]


async def read_book(*providers):
    return await play(*providers, task=TASK, instructions="Be thorough.", tools=[page])


async def test_history_stays_inside_the_window_and_changes_only_at_a_compaction():
    provider = Scripted([*pages(200), ANSWER], context_window=4000)
    played = await read_book(provider)
    assert (played.result.output, played.actions) == (ANSWER, [])
    assert 10 < len(played.of("history_compacted")) < 40
    assert_grows(provider.requests, len(played.of("history_compacted")))
    for number, request in enumerate(provider.requests[1:]):
        assert tokens(request.messages) <= 3200
        assert [message.text for message in request.messages[:2]] == ["Be thorough.", TASK]
        assert request.messages[-1].text == await page(number)
        assert_valid(request.messages)


async def test_the_providers_own_count_and_the_room_for_its_reply_bring_compaction_forward():
    def counting(request):
        return Reply(calls=[next(script)], usage=Usage(2 * tokens(request.messages) + 100, 5))

    script = iter(pages(30))
    provider = Scripted([*[counting] * 30, ANSWER], context_window=4000, options={"max_tokens": 1500})
    await read_book(provider)
    assert max(2 * tokens(request.messages) for request in provider.requests) <= 2500


async def test_an_overflow_error_compacts_and_asks_the_same_provider_again():
    def model(request):
        return OVERFLOW if tokens(request.messages) > 2000 else next(script, ANSWER)

    script, fallback = iter(pages(30)), Scripted(["Unused."])
    played = await read_book(Scripted([model]), fallback)
    assert (played.result.output, fallback.requests, played.of("provider_failed")) == (ANSWER, [], [])
    assert {event.reason for event in played.of("history_compacted")} == {"overflow"}


async def test_a_fallback_with_a_smaller_window_gets_a_history_that_fits():
    small = Scripted([ANSWER], context_window=1000)
    played = await read_book(Scripted([*pages(30), ProviderError("auth", "expired")]), small)
    assert (played.result.output, played.of("history_compacted")[0].provider) == (ANSWER, "p1")
    assert tokens(small.requests[0].messages) < 800


async def test_a_task_that_cannot_fit_goes_whole_to_the_next_provider():
    task, large = await page(0) * 20, Scripted([ANSWER])
    played = await play(Scripted([OVERFLOW], context_window=1000), large, task=task)
    assert (large.requests[0].messages[0].text, played.of("history_compacted")) == (task, [])


async def test_the_monitors_remember_what_the_model_no_longer_sees():
    played = await read_book(Scripted(pages(6) * 20, context_window=1000))
    assert played.of("history_compacted")
    assert played.of("tool_blocked")


async def test_reading_again_what_was_removed_is_no_loop():
    played = await read_book(Scripted([*pages(12), *pages(5), ANSWER], context_window=1500))
    assert (played.result.output, played.of("tool_blocked")) == (ANSWER, [])


async def test_a_conversation_is_compacted_and_may_still_be_edited():
    provider = Scripted([lambda request: f"Noted, {request.messages[-1].text[:40]}."], context_window=2000)
    messages = []
    async with supervising(provider) as sup, sup.conversation("c", provider="p0") as chat:
        for number in range(30):
            messages.append(Message("user", await page(number)))
            if number == 20:
                messages[0] = Message("user", TASK)
            async with chat.turn(messages) as turn:
                messages.append(await turn.result())
            request = provider.requests[-1].messages
            assert (request[0].text, request[-1].text) == (messages[0].text, messages[-2].text)
            assert tokens(request) <= 1600


def random_history(rng):
    history = [Message("system", "Rules."), Message("user", TASK)]
    for step in range(rng.randint(1, 40)):
        calls = [
            ToolCall(f"c{step}_{at}", "t", "x" * rng.choice([2, 900])) for at in range(rng.randint(0, 3))
        ]
        history.append(
            Message("assistant", (Reasoning("hm " * 50, {"s": 1}), Text("So."), *calls), origin="o")
        )
        for made in calls:
            text = Text(rng.choice("a字") * rng.choice([5, 500, 20_000]))
            history.append(
                Message("tool", (text, Image("data:,")) if rng.random() < 0.1 else (text,), made.id)
            )
        if not calls or rng.random() < 0.1:
            history.append(Message("user", f"Request {step}."))
    return history


@pytest.mark.parametrize("seed", range(100))
def test_any_history_stays_valid_and_keeps_its_requests(seed):
    rng = random.Random(seed)
    history = random_history(rng)
    request = next(message for message in reversed(history) if message.role == "user")
    for target in (20_000, 5000):
        if tokens(history) > target:
            history = compact(history, target, 2 * target)
            assert tokens(history) <= target * 1.05
            assert_valid(history)
            assert (history[1].text, request in history, history.count(GAP) <= 1) == (TASK, True, True)
            assert not any(message.origin for message in history)


@pytest.mark.parametrize(("task_pages", "result_pages"), [(9, 2), (1, 12)])
async def test_the_newest_result_stays_whole_if_the_window_has_room_for_it(task_pages, result_pages):
    async def chapter(number: int) -> str:
        return " ".join([await page(number * 100 + at) for at in range(result_pages)])

    task = " ".join([await page(-1 - at) for at in range(task_pages)])
    provider = Scripted([*(call("chapter", number=n) for n in range(8)), ANSWER], context_window=4000)
    played = await play(provider, task=task, tools=[chapter])
    assert played.of("history_compacted")
    for number, request in enumerate(provider.requests[1:]):
        assert (request.messages[-1].text, tokens(request.messages) <= 3200) == (await chapter(number), True)
