"""Sends a request again without the fields that it can do without, when a server refuses them.

Which model takes which option changes with every release, so there is no table. Two kinds of field are
optional: the extras that the supervisor adds unasked, and tuning that was chosen for another model.

A field that the error names goes first. If it names none, all of that tuning goes, which is a guess and so
is not remembered. After that the extras go, but only if the error speaks of an unknown field or gives no
reason. `stream`, `stream_options` and a token limit go only when they are named.
"""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from supervisor._wire.options import TOKEN_LIMITS
from supervisor._wire.tuning import TUNING
from supervisor._wire.types import Json, Request
from supervisor.errors import ProviderError

Path = tuple[str, ...]
"""The keys that lead to a field. A list on the way stands for each of its items."""

_TUNING: tuple[Path, ...] = (
    *(("text", "verbosity"), ("reasoning", "summary"), ("reasoning", "effort"), ("output_config", "effort")),
    ("generationConfig", "thinkingConfig"),
    *((name,) for name in (*TUNING, "thinking", "think")),
)
_ASKED_AS: dict[Path, str] = {("think",): "reasoning_effort"}
_GENEROUS_LIMIT = 4096
"""A refused limit above this is more than the model can write, so the model's own is the tighter one."""
_UNKNOWN_FIELD = re.compile(
    r"extra (?:input|field|key)|extraneous|additional propert|validation ?(?:error|exception)"
    r"|(?:unknown|unrecognized|unexpected|unsupported|invalid) "
    r"(?:\w+ )?(?:field|param|key\b|argument|propert)"
    r"|^HTTP \d+\W*(?:(?:invalid|bad) request(?: body)?\W*)?$",  # A server that will not say what is wrong.
    re.I,
)
_KEPT_REFUSALS = 1024


class _Field(NamedTuple):
    path: Path
    value: str
    is_extra: bool


Refusals = dict[tuple[str, _Field], None]
"""What each model has been seen to refuse, from the oldest."""


class OptionalFields:
    """One request's `body`, which loses optional fields until the server takes it."""

    def __init__(self, body: Json, request: Request, origin: str, refusals: Refusals) -> None:
        self.body = body
        self._origin, self._refusals = origin, refusals
        self._left = list(_optional_fields(body, request))
        self._blamed: list[_Field] = []
        self._drop([field for field in self._left if (origin, field) in refusals])

    def give_up_some(self, error: ProviderError) -> bool:
        """Take out what this error may be about. Return whether there is anything new to send."""
        if error.kind != "bad_request":
            return False
        if named := next((field for field in self._left if _names(str(error), field.path)), None):
            self._blamed.append(named)
            return self._drop([named])
        if self._drop([each for each in self._left if not each.is_extra and each.path in _TUNING]):
            return True  # A guess, so it is not held against later requests.
        extras = [field for field in self._left if field.is_extra and field.path != ("stream_options",)]
        if not _UNKNOWN_FIELD.search(str(error)):
            return False
        self._blamed += extras
        return self._drop(extras)

    def accepted(self) -> None:
        """Spare later requests the refusals that this one has met."""
        self._refusals.update(dict.fromkeys((self._origin, field) for field in self._blamed))
        while len(self._refusals) > _KEPT_REFUSALS:
            del self._refusals[next(iter(self._refusals))]

    def _drop(self, fields: list[_Field]) -> bool:
        for field in fields:
            self.body = _without(self.body, field.path)
            self._left.remove(field)
            if field.path == ("stream",):
                self.body = _without(self.body, ("stream_options",))
        return bool(fields)


def _optional_fields(body: Json, request: Request) -> Iterator[_Field]:
    extras: list[Path] = [("stream_options",)]
    if request._proxy is None or request._proxy.body is None:
        ours = (("cache_control",), ("tools", "eager_input_streaming"))
        extras += (path for path in ours if path[-1] not in request.options)
    tuning = [path for path in _TUNING if not request._optional.isdisjoint((path[0], _ASKED_AS.get(path)))]
    if not request._optional.isdisjoint(TOKEN_LIMITS):
        tuning += (
            (key,) for key in TOKEN_LIMITS if type(body.get(key)) is int and body[key] > _GENEROUS_LIMIT
        )
    # Some accounts and deployments may not stream, and their client may not have asked for it.
    streaming = [("stream",)] if "stream" in request._optional and body.get("stream") else []
    for path in (*extras, *tuning, *streaming):
        if (value := _value_at(body, path)) is not None:
            yield _Field(path=path, value=repr(value)[:200], is_extra=path in extras)


def _names(wording: str, path: Path) -> bool:
    """Servers write a field's name as `top_p`, `topP` or `top p`."""
    name = "[_ .]?".join(path[-1].split("_"))
    return bool(re.search(rf"(?<![a-z]){name}(?![a-z])", wording, re.I))


def _value_at(node: Any, path: Path) -> Any:
    for key in path:
        node = node[0] if isinstance(node, list) and node else node
        node = node.get(key) if isinstance(node, dict) else None
    return node


def _without(node: Any, path: Path) -> Any:
    """Return a copy that lacks the field, and any object that held nothing else."""
    if isinstance(node, list):
        return [_without(item, path) for item in node]
    if not isinstance(node, dict) or path[0] not in node:
        return node
    if len(path) > 1 and (inner := _without(node[path[0]], path[1:])):
        return node | {path[0]: inner}
    return {key: value for key, value in node.items() if key != path[0]}
