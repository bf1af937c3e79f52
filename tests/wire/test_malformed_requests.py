"""A request that an API has read can be rewritten and translated. Any other is refused by field."""

from contextlib import suppress

import pytest

from supervisor._wire.registry import APIS
from supervisor._wire.served import Placed
from supervisor._wire.text import dumps
from supervisor._wire.types import BadRequest, Request
from supervisor.errors import ProviderError
from tests.wire.mutations import ABSENT, mutated, names_field, paths, valid, values_for

SETTINGS = {"openai": {"dialect": "generic"}, "anthropic": {"max_tokens": 99}, "responses": {}}
each_api = pytest.mark.parametrize("name", SETTINGS)


def rewrite(api, request):
    placed = []
    for entry in request.entries:
        notes = ("A note.",) if entry.raw and entry.message.role != "assistant" else ()
        placed.append(Placed(entry.message, entry, notes, entry.source))
    api.write_history(body := dict(request.body), placed, "generic")
    api.fit_options(body, reversed(body[api.history_key]))
    dumps(api.streamed(body, {"temperature": 0.7}))


def translate(api, request, name):
    options, _ = APIS[name].adopt(api.export(request.body)[0])
    asked = Request(tuple(entry.message for entry in request.entries), tuple(request.tools), options)
    with suppress(ProviderError):
        dumps(APIS[name].encode(asked, model="m", origin="o", **SETTINGS[name])[0])


@each_api
def test_every_value_in_every_field_is_usable_or_refused_by_name(name):
    api, body, refused = APIS[name], valid(name, native=True), []
    cases = [(path, value) for path in paths(body) for value in values_for(path)]
    for path, value in cases:
        try:
            request = api.read(mutated(body, path, value))
        except BadRequest as error:
            refused.append((str(error), path))
            continue
        rewrite(api, request)
        for other in SETTINGS:
            translate(api, request, other)
    assert [each for each in refused if not names_field(*each)] == []
    assert 0 < len(refused) < len(cases)


@pytest.mark.parametrize(
    ("name", "path", "value", "said"),
    [
        ("openai", ("messages", 4, "tool_calls", 1, "function", "name"), 7, "a string"),
        ("openai", ("messages", 1, "content", 1), "dog.png", "an object"),
        ("anthropic", ("messages", 4, "content", 1, "content"), 7, "a string or a list of objects"),
        ("anthropic", ("messages", 2, "role"), "tool", "one of user, assistant, system"),
        ("anthropic", ("thinking", "budget_tokens"), "2000", "a number"),
        ("responses", ("tools", 1, "tools", 0, "name"), ABSENT, "a string"),
    ],
)
def test_a_refusal_gives_the_path_and_what_belongs_there(name, path, value, said):
    with pytest.raises(BadRequest) as refusal:
        APIS[name].read(mutated(valid(name), path, value))
    written = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path)
    assert str(refusal.value) == f"{written[1:]}: expected {said}"


def test_a_schema_that_is_no_object_is_refused_only_in_translation():
    body = mutated(valid("anthropic"), ("tools", 0, "input_schema"), "any")
    assert APIS["anthropic"].read(body).foreign == ["the input_schema of the tool 'read'"]


@each_api
def test_a_history_reads_the_same_apart_from_the_other_fields(name):
    api, body = APIS[name], valid(name)
    whole, rest = api.read(body), api.read(body | {api.history_key: []})
    history = api.read({api.history_key: body[api.history_key]})
    assert rest.entries + history.entries == whole.entries
    assert (rest.tools, rest.structured, history.structured) == (whole.tools, True, False)


def test_input_that_is_too_deep_to_write_is_refused():
    deep = {}
    for _ in range(100_000):
        deep = {"a": deep}
    with pytest.raises(BadRequest, match="nested too deeply"):
        APIS["anthropic"].read(mutated(valid("anthropic"), ("messages", 3, "content", 2, "input"), deep))
