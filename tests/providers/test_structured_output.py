"""A typed agent asks for each provider's own structured output, where that does no harm."""

from dataclasses import dataclass, field
from typing import Annotated

import msgspec
import pytest

from supervisor import Agent, ConfigError
from supervisor._wire.reply_format import strict
from tests.gemini import server as gemini
from tests.runtime.kit import play, supervising
from tests.runtime.test_typed_results import GOOD, REPORT, SCHEMA, Report, Tree, look
from tests.servers import Call, Raw, Reply, serve

pytestmark = pytest.mark.anyio

PLACES = {
    "openai": ("response_format", "json_schema", "schema"),
    "responses": ("text", "format", "schema"),
    "anthropic": ("output_config", "format", "schema"),
    "ollama": ("format",),
    "gemini": ("generationConfig", "responseJsonSchema"),
}
LOOK = Reply(calls=[Call("look", {"place": "porch"})])
PROSE = "There are three dogs."


def schema_in(request):
    node = request.body
    for key in PLACES[request.api]:
        node = node.get(key, {})
    return node


def shapes(server):
    """Whether each request had tools, and a format."""
    return [(bool(each.body.get("tools")), bool(schema_in(each))) for each in server.requests]


def serving(api, *script):
    return (gemini.serve if api == "gemini" else serve)(*script)


def provider_of(server, api, *, as_vendor=False, **settings):
    if as_vendor and api == "openai":
        settings["dialect"] = "openai"
    provider = server.provider(**settings) if api == "gemini" else server.provider(api, **settings)
    provider._endpoint.is_vendor = as_vendor
    return provider


@pytest.mark.parametrize("api", PLACES)
async def test_the_schema_is_in_the_prompt_and_in_the_format(api):
    async with serving(api, GOOD) as server:
        played = await play(provider_of(server, api), output_type=Report)
    [request] = server.requests
    assert (played.result.output, set(schema_in(request)["required"])) == (REPORT, {"title", "count"})
    assert b"fits this JSON schema" in request.raw


@pytest.mark.parametrize("api", PLACES)
async def test_on_other_servers_a_format_never_stands_in_the_way_of_a_tool(api):
    async with serving(api, LOOK, PROSE, '{"title": "Dogs"}', GOOD) as server:
        played = await play(provider_of(server, api), output_type=Report, tools=[look])
    assert played.result.output == REPORT
    assert [has_format for _, has_format in shapes(server)] == [False, False, True, False]
    assert b"paw prints" in server.requests[2].raw
    assert [b'"place":{' in each.raw for each in server.requests] == [True, True, False, True]


@pytest.mark.parametrize("api", ["openai", "responses", "anthropic", "gemini"])
async def test_a_vendor_gets_tools_and_format_together(api):
    async with serving(api, LOOK, GOOD) as server:
        played = await play(provider_of(server, api, as_vendor=True), output_type=Report, tools=[look])
    assert (played.result.output, shapes(server)) == (REPORT, [(True, True)] * 2)


async def test_a_model_that_refuses_the_two_together_still_gets_the_format_alone():
    said = "Function calling with a response mime type: 'application/json' is unsupported"
    refusal = Raw(400, gemini.error(400, "INVALID_ARGUMENT", said))
    async with gemini.serve(refusal, LOOK, PROSE, GOOD) as server:
        played = await play(provider_of(server, "gemini", as_vendor=True), output_type=Report, tools=[look])
    assert played.result.output == REPORT
    assert shapes(server) == [(True, True), (True, False), (True, False), (False, True)]


@pytest.mark.parametrize("api", ["openai", "responses", "anthropic", "ollama"])
@pytest.mark.parametrize(
    ("status", "said"), [(400, "Bad request"), (422, "Unknown field"), (500, "invalid JSON schema in format")]
)
async def test_a_refused_format_is_left_out_and_not_sent_again(api, status, said):
    def answer(request):
        return Raw(status, {"error": {"message": said}}) if schema_in(request) else GOOD

    async with serve(answer) as server, supervising(provider_of(server, api)) as sup:
        for _ in range(2):
            run = await sup.launch(Agent("a", provider="p0", output_type=Report), "Count.")
            assert (await run.result()).output == REPORT
    *refused, last, next_run = (has_format for _, has_format in shapes(server))
    assert (all(refused), 1 <= len(refused) <= 2, last, next_run) == (True, True, False, False)


async def test_a_refusal_for_another_reason_is_not_held_against_the_format():
    refusal = Raw(400, {"error": {"message": "The prompt was flagged."}})
    async with serve(refusal, refusal, GOOD) as server, supervising(server.provider("openai")) as sup:
        agent = Agent("a", provider="p0", output_type=Report)
        results = [await (await sup.launch(agent, "Count.")).result() for _ in range(2)]
    assert [result.status for result in results] == ["failed", "completed"]
    assert [has_format for _, has_format in shapes(server)] == [True, False, True]


@dataclass
class Rated:
    stars: Annotated[int, msgspec.Meta(ge=1)]
    reports: list[Report] = field(default_factory=list)


async def format_at_openai(kind, reply):
    async with serve(reply) as server:
        played = await play(server.provider("openai", dialect="openai"), output_type=kind)
    assert played.result.status == "completed"
    return server.requests[0].body.get("response_format", {}).get("json_schema")


async def test_openai_gets_its_strict_subset_where_that_keeps_the_meaning():
    form = await format_at_openai(Rated, '{"stars": 1, "reports": []}')
    schema = form["schema"]
    assert (form["strict"], schema["required"]) == (True, ["stars", "reports"])
    assert schema["additionalProperties"] is schema["properties"]["reports"]["items"]["additionalProperties"]
    assert (schema["additionalProperties"], schema["properties"]["stars"]) == (False, {"type": "integer"})
    assert (await format_at_openai(dict[str, int], '{"dogs": 3}'))["strict"] is False
    assert await format_at_openai(list[Report], f"[{GOOD}]") is None


@pytest.mark.parametrize(
    "inner",
    [{}, True, {"type": "object"}, {"type": "array"}, {"type": "array", "prefixItems": [{"type": "null"}]}],
)
def test_a_schema_with_a_free_part_has_no_strict_form(inner):
    schema = {"type": "object", "properties": {"a": inner}, "required": ["a"]}
    assert strict(schema, all_required=False) is None


@pytest.mark.parametrize(
    ("choice", "typed"),
    [
        ({"enum": ["a", "b"]}, {"type": "string", "enum": ["a", "b"]}),
        ({"const": 1}, {"type": "integer", "enum": [1]}),
        (
            {"enum": ["a", 1]},
            {"anyOf": [{"type": "string", "enum": ["a"]}, {"type": "integer", "enum": [1]}]},
        ),
    ],
)
def test_a_choice_is_given_the_type_that_openai_requires(choice, typed):
    schema = {"type": "object", "properties": {"a": choice}, "required": ["a"]}
    assert strict(schema, all_required=True)["properties"]["a"] == typed


@pytest.mark.parametrize(
    ("kind", "reply", "has_format"),
    [
        (Tree, '{"name": "a"}', False),
        ({"type": "array", "items": {"$ref": "#"}}, "[]", False),
        ({"enum": [[1], [2]]}, "[1]", False),
        (SCHEMA, GOOD, True),
    ],
)
async def test_anthropic_gets_no_format_that_it_would_refuse(kind, reply, has_format):
    async with serve(reply) as server:
        played = await play(provider_of(server, "anthropic", as_vendor=True), output_type=kind)
    assert (played.result.status, shapes(server)) == ("completed", [(False, has_format)])


def test_a_field_that_has_no_default_is_not_made_required():
    schema = {"type": "object", "properties": {"a": {"type": "string"}}}
    assert strict(schema, all_required=True) is None
    assert strict(schema, all_required=False)["required"] == []


@pytest.mark.parametrize(
    ("api", "table", "own"),
    [("responses", "text", {"verbosity": "low"}), ("anthropic", "output_config", {"effort": "low"})],
)
async def test_the_format_joins_the_other_options_in_its_table(api, table, own):
    async with serve(GOOD) as server:
        await play(provider_of(server, api, options={table: own}), output_type=Report)
    assert server.requests[0].body[table].keys() == {"format", *own}


async def test_a_format_of_the_users_own_is_refused_and_none_switches_formats_off():
    own = {"response_format": {"type": "json_object"}}
    with pytest.raises(ConfigError, match="of agent 'a' have response_format"):
        Agent("a", provider="p0", output_type=Report, options=own)
    async with serve(GOOD) as server, supervising(server.provider("openai", options=own)) as sup:
        with pytest.raises(ConfigError, match="of provider 'p0' have response_format"):
            await sup.launch(Agent("a", provider="p0", output_type=Report), "Count.")
        agent = Agent("a", provider="p0", output_type=Report, options={"response_format": None})
        assert (await (await sup.launch(agent, "Count.")).result()).output == REPORT
    assert "response_format" not in server.requests[0].body
