"""Which messages a run gives, and what they say."""

import json
import re
from types import SimpleNamespace

import anyio
import pytest

from supervisor import Agent, Policy, events
from supervisor._config.webhooks import read_webhooks
from supervisor._telemetry.delivery import notify
from supervisor._telemetry.interventions import Gatherer
from supervisor.stop import Turns
from supervisor.testing import Reply, Scripted, call
from tests.runtime.kit import ANSWER, LOOPING, read, supervising
from tests.telemetry.kit import VIRTUAL

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return VIRTUAL


async def look(path: str = "a") -> str:
    return "Nothing."


def listen(sup, secrets=(), **table):
    [webhook], messages = read_webhooks([{"url": "https://example.com", **table}]), []
    sup._runtime.secrets.add(secrets)
    notify(
        sup,
        [
            SimpleNamespace(
                webhook=webhook, served_at=None, put=lambda body: messages.append(json.loads(body))
            )
        ],
    )
    return messages


@pytest.mark.parametrize("journal", [False, True])
@pytest.mark.parametrize("observe_only", [False, True])
@pytest.mark.parametrize(
    "step",
    [Reply(LOOPING.forever * 100), call("look"), Reply(calls=[call("look"), call("look", path="b")]), ""],
)
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_each_intervention_is_one_message_with_all_its_events(step, observe_only, journal, tmp_path):
    policy = Policy(observe_only=observe_only)
    file = tmp_path / "runs.db" if journal else None
    async with supervising(Scripted([step]), Scripted([step]), policy=policy, journal=file) as sup:
        messages = listen(sup, events=["loop_detected"])
        run = await sup.launch(Agent("a", provider="p0", tools=[look], stop=Turns(14)), "Go")
        expected = {}
        for event in await read(run.subscribe()):
            if hasattr(event, "intervention"):
                expected.setdefault(event.intervention, []).append(event.seq)
        assert expected
        assert [(m["intervention"], [e["seq"] for e in m["events"]]) for m in messages] == [*expected.items()]


async def test_a_re_ask_a_persons_escalation_and_a_pause_are_each_a_message():
    async with supervising(Scripted([ANSWER, "On the roof."]), Scripted(["In the barn."])) as sup:
        messages = listen(sup)
        run = await sup.launch(
            Agent("a", provider="p0", preset="chat", interactive=True), "Where is the dog?"
        )
        await anyio.sleep(1)
        await run.send("Where is the dog?")
        await anyio.sleep(1)
        run.escalate()
        run.pause()
    assert [(m["action"], *(e["type"] for e in m["events"])) for m in messages] == [
        ("steer", "steered"),
        ("escalate", "escalated"),
        (None, "run_paused"),
    ]


async def test_an_intervention_that_is_cut_short_is_sent_once():
    shared = {"run": "r", "agent": "a", "seq": 1, "time": 0, "intervention": "r/1", "turn": 0}
    shared |= {"monitor": "turn", "kind": "k", "evidence": "e"}
    gatherer = Gatherer((sent := []).append)
    gatherer.take(detected := events.LoopDetected(**shared, action="steer", enforced=True, strikes=1))
    await anyio.sleep(60)
    assert sent == [[detected]]
    gatherer.take(events.Steered(**shared, note="late"))
    gatherer.end()
    assert sent == [[detected]]


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        ({"actions": ["halt"]}, ["halt"]),
        ({"statuses": ["completed"]}, ["run_finished"]),
        ({"events": ["escalated"]}, ["escalate"]),
        ({"events": ["turn_aborted", "run_finished"], "actions": ["halt"]}, ["halt", "run_finished"]),
        ({"events": ["run_started"], "agents": ["well"]}, ["run_started"]),
        ({"agents": ["well"]}, []),
    ],
)
async def test_filters(table, expected):
    async with supervising(Scripted([LOOPING]), Scripted([LOOPING])) as sup:
        sup.register_provider("good", Scripted([ANSWER]))
        messages = listen(sup, **table)
        for agent in (Agent("stuck", provider="p0"), Agent("well", provider="good")):
            await (await sup.launch(agent, "Go")).result()
    assert [message["action"] or message["type"] for message in messages] == expected


async def test_an_errors_text_cannot_mention_link_or_format_in_slack():
    async def main(ctx):
        said = "<!channel> <@U1> @here <https://example.com|x> www.example.com [a](b) *b*\n\ud800 sk-hush "
        raise ValueError(said + "&" * 9000)

    async with supervising() as sup:
        messages = listen(sup, ["sk-hush"], format="slack")
        await (await sup.launch(Agent("a", main=main))).result()
    [message] = messages
    [block] = message["blocks"]
    assert (message["mrkdwn"], block["text"]["type"]) == (False, "plain_text")
    for text in (message["text"], block["text"]["text"]):
        assert not re.search(r"[<>\n]|&(?!amp;|lt;|gt;)|@\w|://|\.com|\]\(|hush", text)
        assert ("&lt;!channel&gt;" in text, len(text) <= 3000) == (True, True)
