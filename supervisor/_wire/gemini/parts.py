"""Joins the parts that a stream brings into those of the whole reply."""

from supervisor._wire.chat.calls import MAX_CALLS
from supervisor._wire.fields import string
from supervisor._wire.gemini.calls import SIGNATURE, add_argument
from supervisor._wire.text import Pieces, dumps
from supervisor._wire.types import Delta, Json
from supervisor.errors import ProviderError


class PartJoiner:
    def __init__(self) -> None:
        self._parts: list[Json] = []
        self._calls = 0
        self.open_call: Json | None = None
        """The part of a call whose arguments are still coming."""

    def add(self, candidate: Json) -> list[Delta]:
        """Take one event's parts. Only the first can be more of an earlier text."""
        deltas = []
        for at, part in enumerate((candidate.get("content") or {}).get("parts") or ()):
            if part.get("functionCall") is not None:
                deltas += self._add_call(part)
            elif part.get("text") is not None:
                deltas += self._add_text(part, may_go_on=at == 0)
            else:
                self._parts.append(part)
                deltas.append(Delta(""))
        return deltas

    def whole(self) -> list[Json]:
        return [
            part | {"text": text.text} if isinstance(text := part.get("text"), Pieces) else part
            for part in self._parts
        ]

    def _add_text(self, part: Json, *, may_go_on: bool) -> list[Delta]:
        """Empty text is a keep-alive, and gives no delta."""
        text, thought, signed = string(part["text"]), bool(part.get("thought")), bool(part.get(SIGNATURE))
        if not (text or signed):
            return []
        last = self._parts[-1] if self._parts else {}
        goes_on = isinstance(last.get("text"), Pieces) and bool(last.get("thought")) == thought
        if not (goes_on and may_go_on) or (signed and last.get(SIGNATURE)):
            self._parts.append(last := {"text": Pieces()})
        last |= {key: value for key, value in part.items() if key != "text" and value is not None}
        return [Delta(last["text"].add(text), "reasoning" if thought else "text")]

    def _add_call(self, part: Json) -> list[Delta]:
        call = dict(part["functionCall"])
        pieces, goes_on = call.pop("partialArgs", None) or (), call.pop("willContinue", False)
        written = []
        if call.get("name"):
            if self._calls == MAX_CALLS:
                raise ProviderError("truncated", f"the reply has over {MAX_CALLS} tool calls")
            self._calls += 1
            self.open_call = part | {"functionCall": call}
            self._parts.append(self.open_call)
            written.append(dumps(call["args"]).decode() if call.get("args") else "")
        elif self.open_call is None:
            return []
        elif signature := part.get(SIGNATURE):
            self.open_call[SIGNATURE] = signature
        for piece in pieces:
            written.append(add_argument(self.open_call["functionCall"].setdefault("args", {}), piece))
        if not goes_on:
            self.open_call = None
        return [Delta("".join(written), "arguments", self._calls - 1)]
