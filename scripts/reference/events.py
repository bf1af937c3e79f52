"""The page of events and their fields."""

from collections.abc import Iterator, Sequence

import msgspec
from msgspec import Struct

from scripts.reference import source
from scripts.reference.markdown import paragraph, table
from scripts.reference.values import JSON, type_words
from supervisor.events import _TYPES, Event, Loopy, Saving, _Intervention
from supervisor.messages import Usage


def blocks() -> Iterator[str]:
    yield "# Event types"
    yield paragraph(
        "Every event and its fields, as JSON. [Events](../events.md) shows how to follow them, and there is "
        "a JSON [schema](../events.schema.json). In Python, each is a frozen struct in `supervisor.events`."
    )
    yield "## Fields of every event"
    yield field_table(Event, first=[("`type`", "string", source.description(vars(Event)["type"].fget))])
    yield "## Interventions"
    yield source.description(_Intervention)
    yield field_table(_Intervention, Event)
    yield from _events(_Intervention)
    yield "## Other events"
    yield from _events(Event)
    yield "## Objects in events"
    for struct in (Loopy, Saving, Usage):
        yield from (f"### {struct.__name__}", source.description(struct), field_table(struct))


def _events(base: type[Event]) -> Iterator[str]:
    for name, event in _TYPES.items():
        if issubclass(event, _Intervention) == (base is _Intervention):
            yield f"### `{name}`"
            yield f"{source.description(event)}\nIts class is `{event.__name__}`."
            yield field_table(event, base)


def field_table(
    struct: type[Struct], base: type[Struct] = Struct, first: Sequence[Sequence[str]] = ()
) -> str:
    """Return a table of the fields that `base` lacks, after the rows in `first`."""
    rows, meanings = list(first), source.attributes(struct)
    for field in msgspec.structs.fields(struct):
        if field.name not in base.__struct_fields__:
            meaning = source.required(meanings.get(field.name), f"{struct.__name__}.{field.name}")
            rows.append((f"`{field.name}`", type_words(field.type, JSON), meaning))
    return table(["Field", "Type", "Meaning"], rows)
