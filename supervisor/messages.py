"""Messages, their parts, and the items that a consumer reads from a live turn."""

from typing import Any, Literal

from msgspec import Struct

__all__ = [
    "Channel",
    "Image",
    "Item",
    "Marker",
    "Message",
    "Part",
    "Reasoning",
    "Retraction",
    "Role",
    "Text",
    "ToolCall",
    "ToolResult",
    "ToolSchema",
    "Usage",
]

Role = Literal["system", "user", "assistant", "tool"]
"""Who a message is from."""
Channel = Literal["text", "reasoning", "arguments"]
"""A part of a reply that streams by itself: its text, its reasoning, or a tool call's arguments."""


class Text(Struct, frozen=True, tag="text"):
    """Visible text: a part of a message, or the next piece of a live reply."""

    text: str


class Image(Struct, frozen=True, tag="image", omit_defaults=True):
    """An image, as an `https:` or a base64 `data:` URL."""

    url: str
    detail: str | None = None


class Reasoning(Struct, frozen=True, tag="reasoning", omit_defaults=True):
    """The model's thinking. `opaque` holds signatures, and returns only to the message's `origin`."""

    text: str
    opaque: dict[str, Any] | None = None


class ToolCall(Struct, frozen=True, tag="tool_call", omit_defaults=True):
    """A request to run a tool. `arguments` is JSON text as the model wrote it, so it may be invalid."""

    id: str
    name: str
    arguments: str = "{}"
    opaque: dict[str, Any] | None = None


Part = Text | Image | Reasoning | ToolCall
"""One part of a message's content."""


class Message(Struct, frozen=True, tag="message", omit_defaults=True, gc=False):
    """One entry of a history."""

    # A long history would make each garbage collection long, and a frozen message is in no cycle.
    role: Role
    """Who it is from."""
    content: str | tuple[Part, ...] = ""
    """Its text, or its parts."""
    tool_call_id: str | None = None
    """For a tool's result, the id of the call."""
    is_error: bool = False
    """For a tool's result, whether the call failed."""
    name: str | None = None
    origin: str | None = None
    """For a reply, identifies the endpoint and the model that wrote it."""

    @property
    def parts(self) -> tuple[Part, ...]:
        """The content as parts, even if it was given as a string."""
        if isinstance(self.content, str):
            return (Text(self.content),) if self.content else ()
        return tuple(self.content)

    @property
    def text(self) -> str:
        """The text parts. A reply's are pieces of one stream; any other message's are paragraphs."""
        if isinstance(self.content, str):
            return self.content
        if len(self.content) == 1:
            return only.text if isinstance(only := self.content[0], Text) else ""
        separator = "" if self.role == "assistant" else "\n\n"
        return separator.join([part.text for part in self.content if isinstance(part, Text)])

    @property
    def reasoning(self) -> str:
        """The text of the reasoning parts."""
        if isinstance(self.content, str):
            return ""
        if len(self.content) == 1:
            return only.text if isinstance(only := self.content[0], Reasoning) else ""
        return "".join([part.text for part in self.content if isinstance(part, Reasoning)])

    @property
    def tool_calls(self) -> tuple[ToolCall, ...]:
        """The parts that are tool calls."""
        if isinstance(self.content, str):
            return ()
        if len(self.content) == 1:
            return (only,) if isinstance(only := self.content[0], ToolCall) else ()
        return tuple([part for part in self.content if isinstance(part, ToolCall)])


class ToolSchema(Struct, frozen=True, omit_defaults=True):
    """What a model is told about a tool. `parameters` is a JSON Schema."""

    name: str
    description: str
    parameters: dict[str, Any]
    strict: bool | None = None


class ToolResult(Struct, frozen=True):
    """The outcome of a call. The model gets `text` and `images`; `value` is what the function returned.

    `progressed` is the tool's own word that it got something done, whatever its text.
    """

    call: ToolCall
    text: str
    is_error: bool = False
    blocked: bool = False
    images: tuple[Image, ...] = ()
    value: Any = None
    progressed: bool = False


class Usage(Struct, frozen=True):
    """Token counts."""

    input_tokens: int = 0
    """Tokens of input, including `cached_tokens` and `cache_write_tokens`."""
    output_tokens: int = 0
    """Tokens that the model wrote."""
    cached_tokens: int = 0
    """Tokens of input that were read from a prompt cache."""
    estimated: bool = False
    """Whether some request reported no usage, and was counted at four characters a token."""
    cache_write_tokens: int = 0
    """Tokens of input that were written to a prompt cache."""

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cached_tokens + other.cached_tokens,
            self.estimated or other.estimated,
            self.cache_write_tokens + other.cache_write_tokens,
        )


class Retraction(Struct, frozen=True, tag="retraction"):
    """Withdraws the last `chars` of the reply's text, and the last `reasoning_chars` of its reasoning."""

    chars: int
    reasoning_chars: int = 0


class Marker(Struct, frozen=True, tag="marker"):
    """Tells the person who reads a reply what the supervisor did."""

    text: str
    """The words to show."""
    reason: Literal["loop", "repeat", "provider_failed", "halt", "missed"]
    """Why: a loop was cut short, the reply repeats an earlier one, a provider failed, the run was halted, or
    the reader fell behind and missed items.
    """
    provider: str | None = None
    """The name of the provider that answers next, if one does."""


Item = Text | Reasoning | Retraction | Marker
"""What a reader gets from a reply as it is written."""
