"""A request and its stream, in the form that every API is translated to and from."""

from typing import Any

from msgspec import Struct

from supervisor.messages import Channel, Message, ToolSchema, Usage


class Request(Struct, frozen=True):
    """`options` are final: they already hold the provider's own, and its retry options after an abort."""

    messages: tuple[Message, ...]
    tools: tuple[ToolSchema, ...] = ()
    options: dict[str, Any] = {}


class Delta(Struct, frozen=True):
    """New content. `index` tells parallel calls' arguments apart.

    Empty `text` shows that the model is at work, as a signature does. Keep-alives yield nothing.
    """

    text: str
    channel: Channel = "text"
    index: int = 0


class Done(Struct, frozen=True):
    """The whole reply, whose text and reasoning are the deltas joined.

    `finish` is `stop`, `length`, `tool_calls`, `refusal`, `repetition`, or the provider's own word.
    """

    message: Message
    finish: str = "stop"
    usage: Usage | None = None


Chunk = Delta | Done
