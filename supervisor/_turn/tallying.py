"""Keeps a run's tally, from its interventions and its replies."""

from collections.abc import Sequence

from supervisor._guard.intervention import Intervention
from supervisor._journal.tally import Spent, Tally
from supervisor._turn.routing import Endpoint
from supervisor.detect._types import Finding
from supervisor.events import TurnCommitted
from supervisor.messages import Message, Usage
from supervisor.providers._price import cost_of


class Tallying:
    """It remembers, within a turn, what was judged and what was found in it."""

    def __init__(self) -> None:
        self.judged: Message | None = None
        """The latest finished reply."""
        self._inside_reply: Finding | None = None

    def intervened(self, tally: Tally, made: Intervention) -> Tally:
        finding = made.finding
        calls = self.judged.tool_calls if self.judged and not finding.channel else ()
        tool = next(
            (call.name for call in calls if call.id in finding.call_ids or not finding.call_ids), None
        )
        self._inside_reply = finding if finding.channel else None
        return tally.intervened(made.decided, made.action is not None, made.turn, finding.kind, tool)

    def replied(
        self, tally: Tally, event: TurnCommitted, reply: Message, since: int, chain: Sequence[Endpoint]
    ) -> Tally:
        found, self._inside_reply, after_onset = self._inside_reply, None, None
        if found:
            price = next((each.provider.price for each in chain if each.name == event.provider), None)
            usage = Usage(0, round(event.usage.output_tokens * _share_after_onset(reply, found)))
            after_onset = Spent.of(usage, cost_of(usage, price))
        return tally.replied(
            event.turn,
            since,
            Spent.of(event.usage, event.cost),
            is_answer=bool(event.text.strip() and not event.tools),
            after_onset=after_onset,
        )


def _share_after_onset(reply: Message, found: Finding) -> float:
    arguments = [len(call.arguments) for call in reply.tool_calls]
    lengths = {
        "text": len(reply.text),
        "reasoning": len(reply.reasoning),
        "arguments": max(arguments, default=0),
    }
    looped = max(lengths[found.channel or "text"] - (found.onset or 0), 0)
    return looped / max(len(reply.text) + len(reply.reasoning) + sum(arguments), 1)
