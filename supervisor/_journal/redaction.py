"""What is stored when the config says `transcripts = false`: no text of a user's, a model's or a tool's.

Only what is listed here gets through, so a new kind of record is left out until someone has thought about it.
"""

from msgspec.structs import replace

from supervisor._journal.changes import Kind
from supervisor._journal.head import Head
from supervisor._journal.records import ELSEWHERE, Node
from supervisor.events import Event

CONTENT = ("text", "output", "note", "detail", "arguments")
"""The fields of events that may quote a conversation. Providers' errors and exceptions quote their input."""
KINDS: tuple[Kind, ...] = ("sent",)
"""An operator's messages are kept, since they must reach the model even after a restart."""


def bare_event(event: Event) -> Event:
    quoting = (name for name in CONTENT if getattr(event, name, None))
    return event if getattr(event, "reason", None) == "loop" else replace(event, **dict.fromkeys(quoting, ""))


def bare_head(head: Head) -> Head:
    return replace(head, task=None, detail=head.detail if head.reason == "loop" else None, transcripts=False)


def is_kept(link: object) -> bool:
    """A link that is a string is a digest or a run's id."""
    return isinstance(link, str | Node | None)


def bare_link(link: object) -> object:
    if not isinstance(link, Node):
        return link
    ids = tuple(call.id for call in link.messages[-1].tool_calls) if link.messages else None
    return replace(
        link,
        notes=(),
        messages=(),
        evidence=(),
        stored=None,
        snapshot=False,
        call_ids=ids,
        position=ELSEWHERE,
    )
