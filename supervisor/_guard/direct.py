"""Takes a `GuardCore` through a reply that is already whole, calling the monitors directly.

`Guard.check` and `scan` use this. The supervised turn makes the same calls, with the actors in between.
"""

from collections.abc import Callable, Collection, Sequence

from supervisor._guard.core import GuardCore
from supervisor._guard.history import News
from supervisor._guard.intervention import Intervention
from supervisor._guard.ladder import Source
from supervisor._guard.monitors import Query
from supervisor._guard.review import FINAL_FINISHES, Review
from supervisor._guard.silence import has_answered
from supervisor._guard.stream_monitor import is_too_short
from supervisor._wire.types import Done
from supervisor.detect._types import Committed, Draft, Finding, Looped, Observation
from supervisor.messages import Message


def observe_news(
    core: GuardCore,
    news: News,
    source: Source,
    now: float,
    blocked: Collection[str | None],
    dated: Callable[[Observation], Observation] = lambda seen: seen,
) -> list[Intervention]:
    """Give the monitors what came before a reply, and return the hints that it earned.

    `dated` may give each observation a time other than `now`.
    """
    hints = []
    for seen, old in core.read(news, source, now, blocked):
        hints += _observe(core, dated(seen), old)
    if core.state.replies is None:
        core.take_replies(core.monitors.answer(Query(core.evidence.total)))
    return hints


def review_reply(
    core: GuardCore,
    done: Done,
    history: Sequence[Message],
    now: float,
    *,
    may_repeat: bool,
    may_be_empty: bool = False,
    others: Sequence[Finding] = (),
) -> list[Intervention]:
    """Judge a reply, and commit it unless it is aborted. Return its intervention, and then any hint."""
    reply, state = done.message, core.state
    draft = Draft(reply, history, now, state.loopy.value, retry=state.aborted is not None)
    # Most replies are a short call in which no monitor finds anything, and those need no review.
    is_plain = done.finish != "repetition" and not core.health.fatal and is_too_short(reply, core.policy)
    findings = _check(core, draft, others) if is_plain else []
    made = []
    if findings or not is_plain:
        review = Review(core, core.policy, history, may_repeat=may_repeat)
        review.finish(reply, now)
        if not (is_plain or review.cut):
            findings = _check(core, draft, others)
        may_be_empty |= done.finish in FINAL_FINISHES or (
            not reply.text.strip() and has_answered(history, reply)
        )
        review.judge(None if review.cut else done, findings, may_be_empty)
        if review.looped:
            core.take_loopy(core.monitors.answer(Query(core.evidence.total, Looped())))
        made = [review.intervention] if review.intervention else []

    if not (made and made[0].effect == "abort"):
        core.count_turn()
        made += _observe(core, Committed(reply, now), quiet=False)
    if made and made[0].action == "halt":
        core.halt_for(made[0])
    return made


def _check(core: GuardCore, draft: Draft, others: Sequence[Finding]) -> list[Finding]:
    answers = core.monitors.answer(Query(core.evidence.total, draft))
    return core.findings(draft.message, answers, others, draft.time)


def _observe(core: GuardCore, seen: Observation, quiet: bool) -> list[Intervention]:
    return core.take_readings([seen], core.monitors.answer(core.record(seen)), quiet)
