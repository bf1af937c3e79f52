"""A history is read in blocks that are kept, and monitors are restored from snapshots. Neither may show."""

import json
import random
import re
from contextlib import closing, suppress

import pytest

from supervisor._gateway import conversations, history_copy, reading, run
from supervisor._journal.sqlite import SqliteStore
from supervisor._wire.registry import APIS as WIRE
from supervisor.detect import ProgressDetector
from tests.gateway.kit import LOOP, Said, User, asking, assert_extends, fetch, gateway, history_of
from tests.gateway.test_conversations import NAMED, named_or_not
from tests.gateway.test_load import made_up_call, prose
from tests.gateway.test_nothing_lost import REFUSED, reader
from tests.servers import APIS, Call, Reply, serve

pytestmark = pytest.mark.anyio
_RANDOM = re.compile(r'Note \w+|(?<=_)[0-9a-f]{16,}|(?<=id": )"\w{9}"|characters \d+ times')
"""Marks, made-up ids, and where a stream was cut, which a dropped attempt moves until the run is evicted."""


async def converse(journal, seed, api, upstream):
    """Return what the upstream was sent in a random conversation, and the interventions."""
    rng, chance = random.Random(seed), random.Random(-seed)

    def model(request):
        calls = [Call("read", {"path": chance.choice("aab")}) for _ in range(chance.choice((0, 1, 1, 1, 2)))]
        text, thought = prose(chance.random(), 4), chance.choice(("", "Let me see."))
        return Reply(text, loop=LOOP) if chance.random() < 0.15 else Reply(text, thought, calls)

    async with serve(model) as server, gateway(journal, server.provider(upstream)) as running:
        user = User(api, rng.choice(("whole", "stream")), headers=rng.choice((None, NAMED))).say("Find it.")
        for turn in range(12):
            with suppress(*REFUSED):
                if rng.random() < 0.2:
                    await user.ask(running, keep=False)
                if (said := await user.ask(running)).calls:
                    user.give(said, rng.choice(("No such file.", prose(turn, 9))))
                    continue
            user.say(prose(turn, 5))
    sent = [json.dumps(request.body) for request in server.requests]
    return [_RANDOM.sub("*", each) for each in sent], running.actions


@pytest.mark.parametrize(
    ("api", "upstream"), [(api, APIS[at - by]) for at, api in enumerate(APIS) for by in (0, 1)]
)
async def test_blocks_and_snapshots_change_nothing_that_a_provider_is_sent(
    journal, monkeypatch, api, upstream
):
    seed = 3 * APIS.index(api) + APIS.index(upstream) + 1
    monkeypatch.setattr(reading, "BLOCK_ITEMS", 10**6)
    monkeypatch.setattr(run, "SNAPSHOT_EVERY", 10**6)
    expected = await converse(journal, seed, api, upstream)
    assert expected[1]
    monkeypatch.setattr(reading, "BLOCK_ITEMS", 2)
    monkeypatch.setattr(run, "SNAPSHOT_EVERY", 1)
    assert await converse(journal.with_name("blocks.db"), seed, api, upstream) == expected
    monkeypatch.setattr(conversations, "KEPT_BYTES", 0)
    assert await converse(journal.with_name("evicted.db"), seed, api, upstream) == expected


@pytest.mark.parametrize("api", APIS)
async def test_a_known_prefix_is_not_parsed_again(journal, monkeypatch, api):
    user, read = User(api).say("Find the dog."), []
    async with serve(reader) as server, gateway(journal, server.provider(api)) as running:
        for turn in range(300):
            said = Said("", [(f"old_{turn}", "read", {"path": prose(turn, 1)})])
            user.history.append(made_up_call(api, said))
            user.give(said, prose(turn, 12))
        user.give(await user.ask(running))
        wire = WIRE[api]
        real = type(wire).read
        monkeypatch.setattr(
            type(wire), "read", lambda _, body: read.extend(body[wire.history_key]) or real(wire, body)
        )
        await user.ask(running)
    assert 0 < len(read) <= 2 * reading.BLOCK_ITEMS + 2
    assert history_of(server.requests[-1]) == user.history[: len(history_of(server.requests[-1]))]


@named_or_not
@pytest.mark.parametrize("event", ["restart", "resend", "side request"])
async def test_the_monitors_read_only_a_few_steps_again(journal, monkeypatch, headers, event):
    user, observed, real = User("openai", headers=headers).say("Read it all."), [], ProgressDetector.observe
    monkeypatch.setattr(
        ProgressDetector, "observe", lambda self, seen: observed.append(1) or real(self, seen)
    )
    async with serve(reader) as server:
        async with gateway(journal, server.provider("openai")) as running:
            for turn in range(25):
                user.give(await user.ask(running), prose(turn, 12))
            if event == "resend":
                await user.ask(running, keep=False)
            elif event == "side request":
                await User("openai", headers=headers).say("Write a title.").ask(running)
            observed.clear()
            if event != "restart":
                await user.ask(running)
        if event == "restart":
            async with gateway(journal, server.provider("openai")) as running:
                await user.ask(running)
    assert 2 <= len(observed) <= 2 + (0 if event == "side request" else run.SNAPSHOT_EVERY + 2)


@pytest.mark.parametrize("where", [0, 40, 80])
async def test_an_item_that_is_not_strict_json_is_mended_and_a_bad_one_is_named(journal, where):
    body = asking("openai")
    body["messages"] = [{"role": ("user", "assistant")[n % 2], "content": f"Line {n}"} for n in range(81)]
    async with serve("Yes.") as server, gateway(journal, server.provider("openai")) as running:
        body["messages"][where]["content"] = "half \ud83d"
        for _ in range(2):
            assert (await fetch(running, "openai", body)).status == 200
            assert history_of(server.requests[-1])[where]["content"] == "half \ufffd"
        body["messages"][where]["role"] = "narrator"
        refusal = await fetch(running, "openai", body)
    assert (refusal.status, f"messages[{where}].role" in refusal.json["error"]["message"]) == (400, True)


async def test_memory_is_bounded_by_bytes(journal, monkeypatch):
    monkeypatch.setattr(conversations, "KEPT_BYTES", 2_000_000)
    monkeypatch.setattr(reading, "KEPT_BYTES", 500_000)
    made = []
    for kind in (conversations.GatewayConversations, reading.HistoryReader):
        monkeypatch.setattr(kind, "__init__", lambda s, *a, real=kind.__init__: made.append(s) or real(s, *a))
    async with serve("Yes.") as server, gateway(journal, server.provider("openai")) as running:
        kept = []
        for text in (prose("short", 10), prose("long", 30_000)):
            for number in range(20):
                user = User("openai").say(f"{prose(number, 5)} {text}")
                user.history.append({"role": "assistant", "content": "I see."})
                await user.say("Well?").ask(running)
            kept.append(len(made[0]._runs))
    assert (kept[0], 1 <= kept[1] <= 5, 1 <= len(made[1]._blocks) <= 2) == (20, True, True)


@named_or_not
@pytest.mark.parametrize("api", APIS)
async def test_a_gateway_that_starts_knows_a_long_conversation_that_was_under_way(
    journal, monkeypatch, api, headers
):
    monkeypatch.setattr(reading, "BLOCK_ITEMS", 4)
    monkeypatch.setattr(history_copy, "SHORTEST_BYTES", 1000)
    user, script, read = User(api, headers=headers).say("Read it all."), [Reply("Once ", loop=LOOP)], []
    options = {"openai": {}, "anthropic": {"system": "Be brief."}, "responses": {"instructions": "Be brief."}}
    async with serve(lambda request: script.pop() if script else reader(request)) as server:
        async with gateway(journal, server.provider(api)) as running:
            for turn in range(20):
                user.give(await user.ask(running, **options[api]), prose(turn, 12))
        async with gateway(journal, server.provider(api)) as restarted:
            wire, real = WIRE[api], type(WIRE[api]).read
            monkeypatch.setattr(
                type(wire), "read", lambda _, body: read.extend(body[wire.history_key]) or real(wire, body)
            )
            await user.ask(restarted, **options[api])
    assert 0 < len(read) < len(user.history) / 2
    assert_extends(server.requests[1:])
    assert [(event.type, event.run) for event in restarted.events] == [
        ("turn_committed", running.events[0].run)
    ]
    with closing(SqliteStore(journal, read_only=True)) as store:
        assert len(store.links_under("copy ")) == 1
