"""Reads a completion."""

from typing import Any

from supervisor._wire.chat.stream import ChatDecoder
from supervisor._wire.fields import string
from supervisor._wire.types import Delta


class CompletionDecoder(ChatDecoder):
    """The chunks are those of Chat Completions, but a choice has plain `text`, in which a tag is text."""

    def _on_choice(self, choice: dict[str, Any], key: str, finish: str) -> None:
        self._emit(Delta(string(choice.get("text"))))
