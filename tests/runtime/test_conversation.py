"""A caller's own loop."""

import asyncio
import contextlib
import copy
import json

import anyio
import pytest

from supervisor import ConfigError, Halted, Image, Message, ProvidersUnavailable, Text, UsageError
from supervisor.errors import ProviderError
from supervisor.messages import ToolSchema
from supervisor.testing import Reply, Scripted, call
from tests.runtime.kit import ANSWER, LOOPING, assert_grows, assert_valid, on_screen, read, sent, supervising

pytestmark = pytest.mark.anyio

LOOK = {"type": "function", "function": {"name": "look", "parameters": {"type": "object"}}}


def user(text):
    return {"role": "user", "content": text}


async def say(chat, messages, **settings):
    async with chat.turn(messages, **settings) as turn:
        items = [item async for item in turn]
    messages.append(turn.message)
    return items


async def kinds(chat):
    return [event.type for event in await read(chat.subscribe())]


async def test_dicts_go_in_unchanged_and_a_plain_dict_comes_out():
    provider = Scripted([LOOPING, Reply("Looking.", calls=[call("look", at="porch")], reasoning="Hm.")])
    picture = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AA==", "detail": "low"}}
    messages = [
        {"role": "developer", "content": "Be brief."},
        user([{"type": "text", "text": "See?"}, picture]),
    ]
    before = copy.deepcopy(messages)
    async with supervising(provider) as sup, sup.conversation("c", provider="p0") as chat:
        items = await say(chat, messages, tools=[LOOK], options={"seed": 1})
    function = {"name": "look", "arguments": '{"at":"porch"}'}
    calls = [{"id": "call_2_0", "type": "function", "function": function}]
    assert json.loads(json.dumps(messages)) == [
        *before,
        {"role": "assistant", "content": "Looking.", "tool_calls": calls},
    ]
    assert on_screen(items) == "Looking."
    first = provider.requests[0]
    assert first.messages == (
        Message("system", "Be brief."),
        Message("user", (Text("See?"), Image("data:image/png;base64,AA==", "low"))),
    )
    assert (first.tools, first.options) == ((ToolSchema("look", "", {"type": "object"}),), {"seed": 1})


async def test_structs_go_in_and_a_struct_comes_out():
    async with supervising(Scripted([ANSWER])) as sup, sup.conversation("c", provider="p0") as chat:
        messages = [Message("user", "Where?")]
        await say(chat, messages)
    assert (messages[1].role, messages[1].text) == ("assistant", ANSWER)


async def test_reasoning_survives_the_callers_dicts():
    provider = Scripted([Reply(ANSWER, reasoning="It likes shade."), "Since noon."])
    async with supervising(provider) as sup, sup.conversation("c", provider="p0") as chat:
        await say(chat, messages := [user("Where?")])
        await say(chat, [*messages, user("For how long?")])
    assert provider.requests[1].messages[1].reasoning == "It likes shade."


async def test_a_blocked_call_never_reaches_the_caller():
    provider = Scripted([*[Reply("Looking.", calls=[call("look")])] * 3, ANSWER, "Since noon."])
    messages, ran = [user("Where?")], 0
    async with supervising(provider) as sup, sup.conversation("c", provider="p0") as chat:
        while (items := await say(chat, messages, tools=[LOOK])) and "tool_calls" in messages[-1]:
            ran += 1
            messages.append(
                {"role": "tool", "tool_call_id": messages[-1]["tool_calls"][0]["id"], "content": "no"}
            )
        await say(chat, [*messages, user("For how long?")])
    assert (ran, on_screen(items), messages[-1]["content"]) == (2, ANSWER, ANSWER)
    assert "Replan" in sent(provider.requests[-1])
    assert_grows(provider.requests)


async def test_the_history_before_the_first_turn_is_evidence():
    messages = [user("Where was the dog?"), {"role": "assistant", "content": ANSWER}, user("And the cat?")]
    async with (
        supervising(Scripted([ANSWER]), Scripted(["On the roof."])) as sup,
        sup.conversation("c", provider="p0", preset="chat") as chat,
    ):
        await say(chat, messages)
    assert messages[-1]["content"] == "On the roof."


async def test_evidence_outlasts_a_trimmed_history_and_a_reopened_conversation():
    async with supervising(Scripted([ANSWER]), Scripted(["On the roof."])) as sup:
        for name, question, answer in [
            ("ann", "Where was the dog?", ANSWER),
            ("bob", "And the cat?", ANSWER),
            ("ann", "And the cat?", "On the roof."),
        ]:
            async with sup.conversation(name, provider="p0", preset="chat") as chat:
                await say(chat, messages := [user(question)])
            assert messages[-1]["content"] == answer


async def test_a_history_trimmed_in_the_middle_of_a_tool_call_is_made_valid():
    provider = Scripted([ANSWER])
    dangling = {"role": "assistant", "tool_calls": [{"id": "y", "function": {"name": "look"}}]}
    messages = [{"role": "tool", "tool_call_id": "x", "content": "a porch"}, dangling, user("Well?")]
    async with supervising(provider) as sup, sup.conversation("c", provider="p0") as chat:
        await say(chat, messages)
    assert_valid(provider.requests[0].messages)
    assert "a porch" in sent(provider.requests[0])


async def test_asking_for_another_answer_is_a_re_ask():
    async with (
        supervising(Scripted([ANSWER])) as sup,
        sup.conversation("c", provider="p0", preset="chat") as chat,
    ):
        for _ in range(2):
            assert on_screen(await say(chat, [user("Where was the dog?")])) == ANSWER
    assert "loop_detected" not in await kinds(chat)


async def test_background_ticks_count_toward_duplicates():
    async with (
        supervising(Scripted([ANSWER]), Scripted(["Nothing new."])) as sup,
        sup.conversation("c", provider="p0", preset="chat") as chat,
    ):
        for expected in (ANSWER, "Nothing new."):
            assert on_screen(await say(chat, [user("Check on the dog.")], background=True)) == expected


@pytest.mark.parametrize("chunk_seconds", [0, 1])
async def test_leaving_early_keeps_the_conversation_and_what_was_heard(chunk_seconds):
    provider = Scripted([ANSWER], chunk_seconds=chunk_seconds)
    messages = [user("Where was the dog?")]
    async with supervising(provider) as sup, sup.conversation("c", provider="p0", preset="chat") as chat:
        async with chat.turn(messages) as turn:
            heard = await anext(turn)
        assert (turn.message, turn.finish) == ({"role": "assistant", "content": heard.text}, None)
        messages += [turn.message, user("Sorry, go on.")]
        assert on_screen(await say(chat, messages)) == ANSWER
    assert [message.text for message in provider.requests[1].messages[1:]] == [heard.text, "Sorry, go on."]
    assert await kinds(chat) == ["run_started", "turn_committed", "run_finished"]


async def test_a_turn_can_be_cancelled_before_any_word():
    provider = Scripted([Reply(fail_at=0), ANSWER])
    messages = [user("Where?")]
    async with supervising(provider) as sup, sup.conversation("c", provider="p0") as chat:
        with anyio.move_on_after(1):
            async with chat.turn(messages) as turn:
                await turn.result()
        messages += [turn.message, user("Hello?")]
        assert on_screen(await say(chat, messages)) == ANSWER
    assert [message.role for message in provider.requests[1].messages] == ["user", "user"]


async def test_a_halt_is_raised_and_only_a_person_lifts_it():
    provider = Scripted([*[LOOPING] * 4, ANSWER])
    messages = [user("Tell me a story.")]
    async with supervising(provider) as sup, sup.conversation("c", provider="p0") as chat:
        with pytest.raises(Halted) as halt:
            await say(chat, messages)
        with pytest.raises(Halted):
            await say(chat, [*messages, user("tick")], background=True)
        assert (halt.value.reason, len(provider.requests)) == ("loop", 4)
        assert on_screen(await say(chat, [*messages, user("Just say where it was.")])) == ANSWER


async def test_a_failure_is_raised_and_the_turn_can_be_tried_again():
    async with (
        supervising(Scripted([ProviderError("auth", "bad key"), ANSWER])) as sup,
        sup.conversation("c", provider="p0") as chat,
    ):
        with pytest.raises(ProvidersUnavailable, match="p0: bad key"):
            await say(chat, [user("Where?")])
        assert on_screen(await say(chat, [user("Where?")])) == ANSWER


@pytest.mark.parametrize(
    ("messages", "tools", "error"),
    [
        ([], None, "at least one"),
        ("Hello", None, "expected a list"),
        ([user("Hi"), {"role": "robot"}], None, r"messages\[1\].*robot"),
        ([{"role": "tool", "content": "x"}], None, "tool_call_id"),
        ([user([{"type": "input_audio"}])], None, "'input_audio' part"),
        ([user("Hi")], [print], r"tools\[0\]"),
    ],
)
async def test_bad_input_is_refused_by_name(messages, tools, error):
    async with supervising(Scripted([ANSWER])) as sup, sup.conversation("c", provider="p0") as chat:
        with pytest.raises(ConfigError, match=error):
            chat.turn(messages, tools=tools)


async def test_turns_and_conversations_do_not_overlap():
    async with supervising(Scripted([ANSWER])) as sup, sup.conversation("c", provider="p0") as chat:
        with pytest.raises(UsageError, match="already open"):
            await sup.conversation("c", provider="p0").__aenter__()
        async with chat.turn([user("Hi")]) as turn:
            with pytest.raises(UsageError, match="only after"):
                await say(chat, [user("Hi")])
            assert (await turn.result())["content"] == ANSWER


@pytest.mark.parametrize("read_to_the_end", [False, True])
async def test_an_interrupted_reply_may_be_given_again(read_to_the_end):
    messages = [user("Where was the dog?")]
    async with (
        supervising(Scripted([ANSWER], chunk_seconds=1)) as sup,
        sup.conversation("c", provider="p0", preset="chat") as chat,
    ):
        async with chat.turn(messages) as turn:
            spoken = "".join([(await anext(turn)).text for _ in range(10)])
            if read_to_the_end:
                await turn.result()
        messages += [{"role": "assistant", "content": spoken}, user("Sorry, I cut you off.")]
        assert on_screen(await say(chat, messages)) == ANSWER
    assert "loop_detected" not in await kinds(chat)


async def test_asyncios_own_cancel_at_any_moment_leaves_the_conversation_usable():
    async def leave_early(chat, name):
        async with chat.turn([user(f"Where was {name}?")]) as turn:
            await anext(turn)

    async with supervising(Scripted([ANSWER])) as sup:
        for moment in range(60):
            async with sup.conversation(f"c{moment}", provider="p0") as chat:
                task = asyncio.create_task(leave_early(chat, "the cat"))
                for _ in range(moment):
                    await asyncio.sleep(0)
                task.cancel()
                await asyncio.wait([task])
                assert on_screen(await say(chat, [user("And the dog?")])) == ANSWER


async def test_a_shutdown_does_not_pass_half_a_reply_off_as_whole():
    async def talk(sup):
        async with sup.conversation("c", provider="p0") as chat, chat.turn([user("Where?")]) as turn:
            return await turn.result()

    async with supervising(Scripted([ANSWER], chunk_seconds=1)) as sup:
        task = asyncio.create_task(talk(sup))
        await anyio.sleep(3)
    with pytest.raises(UsageError, match="closed before the turn ended"):
        await task


@pytest.mark.parametrize(("screens", "stuck"), [("ab" * 12, True), ("abcdefghijklmnopqrstuvwx", False)])
async def test_screenshots_after_results_count_only_while_they_are_new(screens, stuck):
    messages = [user("Page through the report.")]
    async with supervising(Scripted([call("next")])) as sup, sup.conversation("c", provider="p0") as chat:
        with contextlib.suppress(Halted):
            for screen in screens:
                await say(chat, messages)
                picture = {"type": "image_url", "image_url": f"data:image/png;base64,{screen}AAA"}
                result = {
                    "role": "tool",
                    "tool_call_id": messages[-1]["tool_calls"][0]["id"],
                    "content": "ok",
                }
                messages += [result, user([picture])]
    assert ("tool_blocked" in await kinds(chat)) == stuck
