"""Requests for approval as a person reads them, with the commands that answer them."""

import time
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import msgspec

from supervisor._cli.stored import launched_run, order_command
from supervisor._cli.text import one_line, visible
from supervisor._journal.records import pending_approvals
from supervisor._journal.store import Store, StoredRun
from supervisor._views.wording import clock
from supervisor.events import ApprovalRequested

_ONE_LINE_CHARS = 72


def waiting_in(store: Store, run: StoredRun) -> list[ApprovalRequested]:
    """A launched run's are those of its whole family. A child's are those of it and its descendants."""
    launched = launched_run(store, run)

    def is_under_run(caller: str | None) -> bool:
        while caller and caller != run.id:
            caller = stored.head.parent if (stored := store.run(caller)) else None
        return caller is not None

    requests = pending_approvals(store, launched.id) if launched.head.approvals else []
    return [each for each in requests if launched is run or is_under_run(each.caller_run)]


def has_expired(request: ApprovalRequested) -> bool:
    return request.expires is not None and request.expires < time.time()


def call_shown(request: ApprovalRequested) -> str:
    """Lines that are safe for a terminal, with all of the arguments."""
    heading = f"{request.caller} asks to call {request.tool} (run {request.run}, call {request.call_id})"
    lines = [heading, *(f"  | {line}" for line in _laid_out(request.arguments))]
    return "".join(f"{visible(line)}\n" for line in lines)


def shown(request: ApprovalRequested, file: str | None = None) -> str:
    """The call and its time limit. With a `file`, the commands follow."""
    if has_expired(request):
        return f"{call_shown(request)}  Its time has run out, so it will be denied.\n"
    lines = [f"With no answer by {clock(request.expires)}, it is denied."] if request.expires else []
    lines += _commands(request, file).values() if file else ()
    return call_shown(request) + "".join(f"  {one_line(line)}\n" for line in lines)


def listed(requests: Iterable[ApprovalRequested], file: str) -> str:
    return "\n".join(shown(request, file) for request in requests)


def as_note(request: ApprovalRequested, file: str) -> str:
    return f"note: {shown(request, file)}"


def request_fields(request: ApprovalRequested, file: str) -> dict[str, Any]:
    names = ("run", "call_id", "tool", "arguments", "caller", "caller_run", "time", "expires")
    return {name: getattr(request, name) for name in names} | _commands(request, file)


def _commands(request: ApprovalRequested, file: str) -> dict[str, str]:
    return {each: order_command(each, request.run, file, request.call_id) for each in ("approve", "deny")}


def _laid_out(arguments: str) -> list[str]:
    """Only the space between JSON's tokens changes."""
    with suppress(msgspec.DecodeError, RecursionError, UnicodeError):
        if len(line := msgspec.json.format(arguments, indent=0)) <= _ONE_LINE_CHARS:
            return [line]
        return msgspec.json.format(arguments, indent=2).split("\n")
    return [arguments]
