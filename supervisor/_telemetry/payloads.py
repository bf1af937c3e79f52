"""The body of a webhook's message, as JSON or in Slack's format."""

import html
import re
from collections.abc import Sequence
from typing import Any
from urllib.parse import quote

from supervisor._journal.codec import encode
from supervisor._telemetry.interventions import Part, action_of
from supervisor._telemetry.webhook import Webhook
from supervisor._views.wording import describe, money
from supervisor.events import ApprovalRequested, Event, LoopDetected, RunFinished, TokensQuarantined

_LINE_CHARS = 500
"""Even when escaped, a line this long fits the 3,000 characters of a Slack block."""
_LINES = 8
# Where a bare mention or address would be recognised, by Slack or by a service that copies its format.
_LINK_OR_MENTION = re.compile(r"(?<=@)(?=\w)|(?<=:)(?=//)|(?<=\w\.)(?=[^\W\d_]{2})|(?<=\])(?=\()")


def render(webhook: Webhook, events: Sequence[Event], served_at: str | None, *, has_journal: bool) -> bytes:
    """`served_at` is this process's own dashboard. A request for approval links to it for want of another."""
    base, first, commands = webhook.dashboard_url, events[0], []
    if isinstance(first, ApprovalRequested):
        base = base or served_at
        commands = _commands(first) if has_journal else []
    link = base and f"{base}/#/runs/{quote(first.run, safe='', errors='replace')}"
    return encode((_slack if webhook.format == "slack" else _json)(events, commands, link))


def _commands(request: ApprovalRequested) -> list[str]:
    """They go through the journal. A request's ids hold nothing that a shell would read."""
    target = f"{request.run} {request.call_id} CONFIG"
    return [
        f"To see the call: supervisor show {request.run} CONFIG",
        f"To approve: supervisor approve {target}",
        f'To deny: supervisor deny {target} --reason "why not"',
    ]


def _json(events: Sequence[Event], commands: list[str], link: str | None) -> dict[str, Any]:
    first, last = events[0], events[-1]
    part = first if isinstance(first, Part) else None
    return {
        "type": "intervention" if part else first.type,
        "run": first.run,
        "agent": first.agent,
        "time": first.time,
        "intervention": part.intervention if part else None,
        "action": action_of(part) if part else None,
        "status": last.status if isinstance(last, RunFinished) else None,
        "text": "\n".join(_lines(events) + commands),
        "url": link,
        "events": events,
    }


def _slack(events: Sequence[Event], commands: list[str], link: str | None) -> dict[str, Any]:
    """Slack shows the blocks, in which `plain_text` is never parsed, and notifies with `text`.

    The commands are only in the blocks, since the escapes that `text` needs would spoil them for a shell.
    """
    heading, *lines = map(_escape_for_slack, _lines(events))
    plain = [{"type": "plain_text", "text": line, "emoji": False} for line in (heading, *lines, *commands)]
    blocks: list[dict[str, Any]] = [{"type": "section", "text": plain[0]}]
    blocks += ({"type": "context", "elements": [line]} for line in plain[1:])
    if link:
        lines.append(link := html.escape(link, quote=False))
        label = "See the call, and answer" if isinstance(events[0], ApprovalRequested) else "Open the run"
        anchor = {"type": "mrkdwn", "text": f"<{link}|{label}>"}
        blocks.append({"type": "context", "elements": [anchor]})
    return {
        "text": "\n".join((heading, *lines)),
        "blocks": blocks,
        "mrkdwn": False,
        "unfurl_links": False,
        "unfurl_media": False,
    }


def _lines(events: Sequence[Event]) -> list[str]:
    first = events[0]
    told = (": ".join(filter(None, describe(e))) for e in events if not isinstance(e, TokensQuarantined))
    lines = list(dict.fromkeys(map(_one_line, told)))[:_LINES]
    lines[0] = _one_line(f"{first.agent[:100]} (run {first.run[:130]}) {lines[0]}")
    if isinstance(first, LoopDetected) and (saved := first.saved):
        cost = f" and a cost of {money(saved.cost)}" if saved.cost else ""
        lines.append(f"saved: up to {saved.tokens:,} tokens{cost}, {saved.method}")
    return lines


def _one_line(text: str) -> str:
    text = " ".join("".join(c if c.isprintable() else " " for c in text[: 2 * _LINE_CHARS]).split())
    return text if len(text) <= _LINE_CHARS else text[: _LINE_CHARS - 3] + "..."


def _escape_for_slack(line: str) -> str:
    return html.escape(_LINK_OR_MENTION.sub("\N{ZERO WIDTH SPACE}", line), quote=False)
