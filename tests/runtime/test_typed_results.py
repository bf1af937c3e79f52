"""Agents with an `output_type`."""

import json
import pickle
from dataclasses import dataclass, field
from typing import Annotated, Literal, TypedDict

import msgspec
import pydantic
import pytest

from supervisor import Agent, ConfigError, Policy
from supervisor.stop import Mentions
from supervisor.testing import Reply, Scripted, call
from tests.runtime.kit import assert_grows, assert_valid, next_reply, play, sent, supervising, watch

pytestmark = pytest.mark.anyio


@dataclass
class Report:
    title: str
    count: int


class StructReport(msgspec.Struct):
    title: str
    count: int


class DictReport(TypedDict):
    title: str
    count: int


class ModelReport(pydantic.BaseModel):
    title: str
    count: int


@dataclass
class Remark:
    title: str = ""


@dataclass
class Tree:
    name: str
    children: list["Tree"] = field(default_factory=list)


DATA = {"title": "Dogs", "count": 3}
GOOD, BAD, REPORT = json.dumps(DATA), '{"title": "Dogs", "count": "three"}', Report(**DATA)
SCHEMA = {
    "type": "object",
    "properties": {"title": {"type": "string"}, "count": {"$ref": "#/$defs/count"}},
    "required": ["title", "count"],
    "$defs": {"count": {"type": "integer"}},
}
KINDS = [
    (Report, REPORT),
    (StructReport, StructReport(**DATA)),
    (DictReport, DATA),
    (ModelReport, ModelReport(**DATA)),
    (SCHEMA, DATA),
]


async def look(place: str) -> str:
    return f"Under the {place} are {len(place)} paw prints."


@pytest.mark.parametrize(("kind", "expected"), KINDS)
async def test_an_invalid_answer_goes_back_with_its_error_and_the_output_has_the_type(kind, expected):
    provider = Scripted([call("look", place="porch"), BAD, GOOD])
    played = await play(provider, output_type=kind, tools=[look], instructions="Count dogs.")

    assert (type(played.result.output), played.result.output) == (type(expected), expected)
    assert json.loads(played.events[-1].output) == DATA
    system = provider.requests[0].messages[0].text
    assert system.startswith("Count dogs.")
    schema = json.loads(system.splitlines()[-1])
    assert (list(schema["properties"]), set(schema["required"])) == (["title", "count"], {"title", "count"})
    assert "$.count" in provider.requests[-1].messages[-1].text
    assert ([event.missing for event in played.of("completion_rejected")], played.actions) == (
        [("output_type",)],
        [],
    )
    assert_valid(provider.requests[-1].messages)
    assert_grows(provider.requests)


@pytest.mark.parametrize(
    ("kind", "reply", "expected"),
    [
        (Report, f"```json\n{GOOD}\n```", REPORT),
        (Report, f"```json {GOOD}```", REPORT),
        (Report, f"Here it is [1]: {GOOD}. Anything else?", REPORT),
        (Report, f"A draft:\n```\n{BAD}\n```\nCorrected:\n```json\n{GOOD}\n```", REPORT),
        (Report, f"<think>Perhaps {BAD}?</think>\n{GOOD}", REPORT),
        (Report, f"Perhaps {BAD}?</think>\n```json\n{GOOD}\n```", REPORT),
        (Remark, '{"title": "</think> ```\\n{}\\n```"}', Remark("</think> ```\n{}\n```")),
        (list[ModelReport], f"The list:\n[{GOOD}]", [ModelReport(**DATA)]),
        (Remark | Report, GOOD, REPORT),
        (Report | None, "null", None),
        (Literal["yes", "no"], "no", "no"),
        (Literal["yes", "no"], '"no"', "no"),
        (str, "Use {braces} here.", "Use {braces} here."),
        (int, "0", 0),
        (Tree, '{"name": "a", "children": [{"name": "b"}]}', Tree("a", [Tree("b")])),
    ],
)
async def test_json_is_found_as_models_write_it(kind, reply, expected):
    played = await play(Scripted([reply]), output_type=kind)
    assert (played.result.status, played.result.output) == ("completed", expected)


@pytest.mark.parametrize(
    ("kind", "reply"),
    [
        (Report, f'{{"reports": [{GOOD}, '),
        (Report, f"<think>Perhaps {GOOD}"),
        (list[int], "I could not find out [1]."),
        (Report, "[" * 2000 + " \ud800"),
        ({"type": "number"}, "NaN"),
    ],
)
async def test_what_only_looks_like_an_answer_is_not_taken(kind, reply):
    played = await play(Scripted([reply]), output_type=kind)
    assert (played.result.status, played.result.output) == ("halted", None)


class Cat(pydantic.BaseModel):
    kind: Literal["cat"]


class Dog(pydantic.BaseModel):
    kind: Literal["dog"]


@pydantic.dataclasses.dataclass
class Litter:
    size: int = pydantic.Field(ge=1)


@dataclass
class Filed:
    entry: Report | Tree


@pytest.mark.parametrize(
    ("kind", "bad", "good", "expected"),
    [
        (list[Cat | Dog], [{"kind": "cow"}], [{"kind": "dog"}], [Dog(kind="dog")]),
        (Annotated[Cat | Dog, pydantic.Field(discriminator="kind")], {}, {"kind": "cat"}, Cat(kind="cat")),
        (Litter, {"size": 0}, {"size": 2}, Litter(2)),
        (list[Litter], [{"size": 0}], [{"size": 2}], [Litter(2)]),
        (Filed, {"entry": {}}, {"entry": DATA}, Filed(REPORT)),
    ],
)
async def test_pydantic_reads_the_types_that_msgspec_cannot(kind, bad, good, expected):
    played = await play(Scripted([json.dumps(bad), json.dumps(good)]), output_type=kind)
    assert (played.result.output, len(played.of("completion_rejected"))) == (expected, 1)


def test_a_postponed_annotation_that_cannot_be_looked_up_is_explained():
    @dataclass
    class Inner:
        count: int

    @dataclass
    class Outer:
        inner: "Inner"

    with pytest.raises(ConfigError, match=r"'Inner' is not defined.*top of the module"):
        Agent("a", provider="p0", output_type=Outer)


@pytest.mark.parametrize(("kind", "expected"), KINDS)
async def test_a_typed_agent_can_be_pickled(kind, expected):
    agent = pickle.loads(pickle.dumps(Agent("a", provider="p0", output_type=kind)))
    async with supervising(Scripted([GOOD])) as sup:
        assert (await (await sup.launch(agent, "Count.")).result()).output == expected


async def test_a_refusal_is_no_answer_and_is_named():
    played = await play(Scripted([Reply("I cannot help.", finish="refusal")]), output_type=str)
    assert played.result.reason == "invalid_output"
    assert played.result.detail.endswith("The provider declined to answer.")


ALIKE = {
    "rows": [{"id": at, "errors": [], "note": "No problems were found in this file."} for at in range(800)],
    "verdicts": [{"verdict": "pass", "reason": "Meets every requirement."}] * 120,
    "flags": [False] * 400,
    "count": list(range(1500)),
}


@pytest.mark.parametrize("items", ALIKE)
@pytest.mark.parametrize("way", ["compact", "fenced", "finish_task", "main"])
async def test_an_answer_whose_items_are_alike_is_no_loop(items, way):
    data = {"items": ALIKE[items]}
    reply = {
        "compact": json.dumps(data),
        "main": json.dumps(data),
        "fenced": f"Here it is:\n```json\n{json.dumps(data, indent=2)}\n```",
        "finish_task": call("finish_task", answer=data),
    }[way]
    provider = Scripted([reply], chunk_chars=256)
    main = (lambda ctx: ctx.answer()) if way == "main" else None
    played = await play(provider, output_type=dict, tools=[look], checklist=[lambda answer: True], main=main)
    assert (played.result.output, played.actions) == (data, [])


@pytest.mark.parametrize(
    ("start", "forever", "most"),
    [
        ('{"title": "', "I am so glad, so glad. ", 2000),
        ('{"count": 3,', "\n", 5000),
        ("[", '"dog", ', 40_000),
    ],
)
async def test_a_loop_within_json_is_still_cut(start, forever, most):
    provider = Scripted([Reply(start, forever=forever * 20), GOOD], chunk_chars=64)
    played = await play(provider, output_type=Report)
    assert (played.result.output, played.actions) == (REPORT, ["abort"])
    assert played.of("tokens_quarantined")[0].chars < most


async def test_an_observed_list_that_runs_on_is_reported_and_not_cut():
    dogs = ["dog"] * 5000
    policy = Policy(observe_only=True, run_on_chars=100)
    played = await play(Scripted([json.dumps(dogs)], chunk_chars=256), output_type=list, policy=policy)
    assert (played.result.output, played.actions) == (dogs, ["abort"])


async def test_a_reply_that_the_token_limit_cut_is_no_answer():
    provider = Scripted([Reply("12", finish="length"), "123"])
    played = await play(provider, output_type=int)
    assert (played.result.output, played.result.reason) == (123, None)
    assert "cut off" in provider.requests[-1].messages[-1].text


@pytest.mark.parametrize(
    ("kind", "said"),
    [
        (REPORT, "is not a type"),
        ("Report", "is not a type"),
        (Scripted, "Scripted cannot come from JSON"),
        ({"type": "objekt"}, "not a valid JSON schema"),
        ({"$schema": []}, "not a valid JSON schema"),
        ({"type": "string", "pattern": "("}, "not a valid JSON schema"),
        ({"title": str}, "not JSON"),
        ({"name": "string"}, "no keyword"),
        ({"properties": {"a": {"$ref": "http://127.0.0.1:9/a.json"}}}, "nothing is fetched"),
        ({"properties": {"a": {"$ref": "#/$defs/gone"}}}, "not within the schema"),
        ({"$ref": "#"}, "circle"),
    ],
)
def test_a_type_that_cannot_work_is_refused_at_once(kind, said):
    with pytest.raises(ConfigError, match=f"output_type: .*{said}"):
        Agent("a", provider="p0", output_type=kind)


PLACES = ["porch", "old barn", "hedge by the lane", "kitchen table", "car", "apple tree", "stairs", "bed"]
WAYS = {
    "answer": ([BAD], {}),
    "prose": (
        ["I am sorry, but I really cannot give that answer in the form that you ask for here. " * 2],
        {},
    ),
    "progress": ([step for at in PLACES for step in (call("look", place=at), BAD)], {"tools": [look]}),
    "finish_task": (
        [step for at in PLACES for step in (call("look", place=at), call("finish_task", answer={"at": at}))],
        {"tools": [look], "checklist": [lambda answer: True]},
    ),
    "custom": ([BAD], {"main": lambda ctx: ctx.answer()}),
    "mention": ([BAD], {"stop": Mentions("Dogs")}),
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("observe_only", [False, True])
async def test_invalid_answers_escalate_and_then_halt(way, observe_only):
    script, more = WAYS[way]
    first, second = Scripted(script), Scripted(script[6:] or script)
    played = await play(first, second, output_type=Report, policy=Policy(observe_only=observe_only), **more)

    result = played.result
    assert (result.status, result.reason, result.output) == ("halted", "invalid_output", None)
    assert result.detail.startswith("7 answers in a row did not fit the output type. The last: ")
    assert len(played.of("completion_rejected")) == 7
    assert bool(second.requests) == bool(played.of("escalated")) != observe_only


async def test_the_fallback_answers_after_three_invalid_answers():
    first = Scripted([BAD])
    played = await play(first, Scripted([GOOD]), output_type=Report)
    assert (played.result.output, len(first.requests), played.actions) == (REPORT, 3, ["escalate"])


async def test_a_person_gives_a_halted_run_all_its_tries_again():
    async with supervising(Scripted([BAD] * 9 + [GOOD])) as sup:
        run = await sup.launch(Agent("a", provider="p0", output_type=Report), "Count.")
        assert (await run.result()).reason == "invalid_output"
        await run.send("Use a figure.")
        assert (await run.result()).output == REPORT


@pytest.mark.parametrize("arguments", [{"answer": DATA}, {"answer": GOOD}, {"summary": GOOD}, DATA])
async def test_finish_task_takes_the_type_and_the_checklist_sees_only_valid_json(arguments):
    seen = []

    def counted(answer):
        seen.append(json.loads(answer))
        return len(seen) > 1

    claim = call("finish_task", **arguments)
    provider = Scripted([call("finish_task", answer=json.loads(BAD)), claim, claim])
    played = await play(provider, output_type=SCHEMA, tools=[look], checklist=[counted])

    assert (played.result.output, seen) == (DATA, [DATA, DATA])
    assert "$.count" in provider.requests[1].messages[-1].text
    offered = provider.requests[0].tools[-1].parameters
    assert (offered["properties"]["answer"]["properties"], offered["$defs"]) == (
        SCHEMA["properties"],
        SCHEMA["$defs"],
    )


@pytest.mark.parametrize("background", [False, True])
async def test_an_interactive_agent_may_give_the_same_answer_to_each_question(background):
    reply = json.dumps({"title": "This message is not spam, and it needs no action from anyone.", "count": 0})
    async with supervising(Scripted([reply])) as sup:
        run = await sup.launch(Agent("a", provider="p0", output_type=Report, interactive=True))
        async with run.stream() as items:
            for place in PLACES:
                await run.send(f"Is this spam? See you at the {place}.", background=background)
                await next_reply(items)
        run.finish()
        played = await watch(run)
    assert (played.result.output, played.actions) == (Report(**json.loads(reply)), [])


async def test_an_interactive_agent_that_was_never_asked_does_not_complete():
    async with supervising(Scripted([GOOD])) as sup:
        run = await sup.launch(Agent("a", provider="p0", output_type=Report, interactive=True))
        run.finish()
        result = await run.result()
    assert (result.status, result.reason) == ("cancelled", "no_output")


async def test_a_mention_ends_the_run_once_the_answer_has_the_type():
    provider = Scripted(["We are DONE.", GOOD])
    played = await play(provider, output_type=Report, interactive=True, stop=Mentions("DONE"))
    assert played.result.output == REPORT


async def test_the_model_puts_its_own_text_right_and_main_does_not_run_again():
    starts = []

    async def main(ctx):
        starts.append(ctx.task)
        return (await ctx.answer()).text

    provider = Scripted(["There are three dogs.", BAD, GOOD])
    played = await play(provider, output_type=Report, main=main)
    assert (played.result.output, len(starts)) == (REPORT, 1)
    assert [sent(request).count('"properties"') for request in provider.requests] == [0, 1, 1]


@pytest.mark.parametrize(
    ("returned", "status", "output"),
    [
        (REPORT, "completed", REPORT),
        (DATA, "completed", REPORT),
        (None, "failed", None),
        ("3", "failed", None),
    ],
)
async def test_what_main_makes_itself_is_converted_or_fails_the_run(returned, status, output):
    async def main(ctx):
        return returned

    result = (await play(Scripted([GOOD]), output_type=Report, main=main)).result
    assert (result.status, result.output) == (status, output)
    assert status == "completed" or "does not fit the output type" in result.detail


@pytest.mark.parametrize(("kind", "expected"), KINDS)
async def test_a_specialist_gives_the_model_json_and_code_the_value(kind, expected):
    async def main(ctx):
        result = await ctx.call("counter", task="Count them.")
        return result.value, json.loads(result.text)

    counter = Agent("counter", provider="p0", output_type=kind)
    assert (await play(Scripted([GOOD]), main=main, tools=[counter])).result.output == (expected, DATA)


@pytest.mark.parametrize(
    ("kind", "finish", "output"),
    [
        (Report, lambda text: text, Report("Cats", 1)),
        (Report, json.loads, Report("Cats", 1)),
        (Report, lambda text: Report(**json.loads(text)), Report("Cats", 1)),
        (Report, lambda text: Report("My own", 0), Report("My own", 0)),
        (Report, lambda text: '{"title": "My own", "count": 0}', Report("My own", 0)),
        (None, str.strip, "Very well."),
    ],
)
async def test_the_answer_to_a_late_steer_replaces_an_output_that_was_only_the_reply(kind, finish, output):
    async def main(ctx):
        reply = await ctx.answer()
        await ctx.run.steer("Count the cats instead.")
        return finish(reply.text)

    provider = Scripted([f"{GOOD}\n", "Very well.", '{"title": "Cats", "count": 1}'])
    assert (await play(provider, output_type=kind, main=main)).result.output == output
    assert provider.requests[1].messages[-1].text == "Count the cats instead."
