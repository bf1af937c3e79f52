"""The type that an agent's output must have: its schema, and the reading of an answer as that type."""

import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from supervisor._agents.json_text import readings
from supervisor._agents.outcome import RunResult, stored_result
from supervisor._agents.type_schema import Decode, schema_and_decoders
from supervisor._agents.values import encode_other, know_classes, pack, unpack
from supervisor._journal.records import Packed
from supervisor._journal.store import Head
from supervisor._wire.reply_format import own_format
from supervisor._wire.text import mend
from supervisor.errors import ConfigError, describe
from supervisor.tools._results import fit
from supervisor.tools._schema import Schema

_ERROR_CHARS = 2000
_BY_NAME = "fields by name"


class Invalid(Exception):
    """An answer does not have the output type. The text is written for the model."""


class Answer(NamedTuple):
    """`text` is what the checklist sees, which for a typed agent is the JSON that `value` was read from."""

    text: str
    value: Any


class OutputType:
    """It keeps nothing of a run. A type or schema that cannot work raises `ConfigError` here."""

    def __init__(self, given: Any) -> None:
        self._given = given
        if isinstance(given, Mapping):
            from supervisor._agents.json_schema import SchemaDecoder  # Slow to import.

            decoder = SchemaDecoder(given)
            self.schema: Schema = decoder.schema
            self._decoders: list[Decode] = [decoder.decode]
        else:
            self.schema, self._decoders = schema_and_decoders(given)
            know_classes(given)
        written = json.dumps(self.schema, ensure_ascii=False, separators=(",", ":"))
        self.instructions = mend(
            f"Give your final answer as JSON that fits this JSON schema, with no other text:\n{written}"
        )

    def __reduce__(self) -> tuple[Any, ...]:
        """Decoders cannot be pickled, so they are made again."""
        return OutputType, (self._given,)

    def read(self, reply: str, *, is_cut: bool = False) -> Answer:
        """Find the answer in a model's text. Raises `Invalid`, with the fault of the likeliest reading."""
        fault = None
        for text in readings(mend(reply), is_cut=is_cut):
            try:
                return Answer(text, self._decode(text))
            except Invalid as error:
                fault = fault or error
        if is_cut:
            raise Invalid("It was cut off before its end. Give a shorter one.")
        raise fault or Invalid("It is empty.")

    def take(self, value: Any) -> Answer:
        """The same for a value from code or from the journal."""
        try:
            text = msgspec.json.encode(value, enc_hook=encode_other).decode()
        except Exception as error:  # a class's own serialiser may raise anything
            raise Invalid(f"It has no JSON form: {error}") from None
        is_record = not isinstance(value, str | int | float | list | dict | tuple | None)
        return Answer(text, value if is_record and self._is_instance(value) else self._decode(text))

    def pack(self, answer: Answer) -> Packed:
        """Take the first form that reads back as the same value, and failing that the answer's JSON.

        A validator or a serialiser may change a value on each pass, and a Pydantic model that `main` made
        may write other names than it reads.
        """
        value, as_json = answer.value, Packed(json.loads(answer.text))
        forms: tuple[Callable[[], Packed], ...] = (
            lambda: pack(value),
            lambda: as_json,
            lambda: Packed(value.model_dump(mode="json", by_alias=False, round_trip=True), _BY_NAME),
        )
        for form in forms:
            with suppress(Exception):
                if self.unpack(packed := form()) == value:
                    return packed
        return as_json

    def unpack(self, packed: Packed) -> Any:
        """Raises `Invalid` if the type has changed, so that what was stored no longer fits."""
        if packed.type == _BY_NAME:
            with suppress(Exception):
                return self._given.model_validate_json(json.dumps(packed.data), by_alias=False, by_name=True)
        return self.take(unpack(packed)).value

    def _is_instance(self, value: Any) -> bool:
        with suppress(TypeError):  # A schema, a TypedDict or a generic alias.
            return isinstance(value, self._given)
        return False

    def _decode(self, text: str) -> Any:
        values, faults = [], []
        for decode in self._decoders:
            try:
                values.append(decode(text))
            except Exception as error:  # A type's own validator may raise anything.
                faults.append(_explain(error))
        if not values:
            raise Invalid(fit(" Or: ".join(dict.fromkeys(faults)), _ERROR_CHARS))
        # Unknown fields are ignored, so several of a union's members may fit.
        return max(values, key=lambda value: _fields_kept(value, text)) if values[1:] else values[0]


def refuse_own_format(options: Mapping[str, Any], whose: str) -> None:
    if name := own_format(options):
        raise ConfigError(
            f"output_type: the options of {whose} have {name}, which sets the reply's form too; remove it"
        )


def result_in_journal(head: Head, output: Packed | None, kind: OutputType | None) -> RunResult | None:
    """Return the result that the journal holds, or None if the run has not ended."""
    if (result := stored_result(head, None)) is None or result.status != "completed":
        return result
    try:
        return replace(result, output=(kind.unpack if kind else unpack)(output or Packed(None)))
    except Invalid as error:
        detail = f"it completed, but its stored output does not fit the agent's present output_type: {error}"
        return replace(result, status="failed", reason="invalid_output", detail=detail)


def _fields_kept(value: Any, text: str) -> int:
    given = json.loads(text)
    kept = msgspec.to_builtins(value, enc_hook=encode_other, str_keys=True)
    if isinstance(given, dict) and isinstance(kept, dict):
        return len(given.keys() & kept.keys())
    return type(given) is type(kept)


def _explain(error: Exception) -> str:
    if type(error).__module__.startswith("pydantic") and hasattr(error, "errors"):
        faults = (
            f"{each['msg']} - at `{'.'.join(map(str, ('$', *each['loc'])))}`" for each in error.errors()
        )
        return "; ".join(faults)
    return str(error) if isinstance(error, ValueError | msgspec.MsgspecError) else describe(error)
