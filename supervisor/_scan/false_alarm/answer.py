"""Picks the setting for a false alarm, and says why."""

import re
import time
from collections.abc import Iterator
from typing import Any

import tomli_w
from msgspec import Struct
from msgspec.structs import replace

from supervisor._journal.store import Store
from supervisor._scan.false_alarm.cases import Case, StoppedRun, why_unreadable, why_unseen
from supervisor._scan.false_alarm.effect import Effect, effects
from supervisor._scan.false_alarm.search import Search
from supervisor._scan.false_alarm.settings import Proposal, Setting, applied, for_one_model, table_of
from supervisor._views.timeline import number_of
from supervisor.errors import JournalError
from supervisor.events import LoopDetected
from supervisor.policy import Policy

SEARCH_SECONDS = 10.0
EFFECT_SECONDS = 5.0
"""Of CPU, so that a busy machine gives the same answer."""
_INVISIBLE = re.compile("[\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_NO_SETTING = (
    "No setting that was tried lets it pass. If such work is usual for that client or agent, "
    "only observe it: a gateway's client can send X-Supervisor-Mode: observe."
)


class Answer(Struct, frozen=True, kw_only=True):
    """`changes` is `toml` as data. `alternatives` also work, but change more."""

    toml: str | None = None
    changes: dict[str, Any] = {}
    why: str
    effect: Effect | None = None
    passes: bool = False
    """The replay is not stopped under the policy in force."""
    alternatives: list["Answer"] = []


def setting_for(store: Store, run: str, number: int, policy: Policy) -> Answer:
    """`policy` is the one in force."""
    if (stored := store.run(run)) is None:
        raise JournalError(f"run {run} has just been pruned")
    if why := why_unreadable(store, run):
        return Answer(why=f"No setting can be tried, because {why}.")
    stopped = StoppedRun(store, stored, policy)
    if (this := stopped.stop_of(number)) is None:
        return Answer(why="This was only a steer, and no stop followed from it, so no setting is needed.")
    case = stopped.around(this)
    if why := why_unseen(store, this) or (None if case.lines else "the journal lacks the reply at fault"):
        return Answer(why=f"No setting can be tried, because {why}.")
    alone = stopped.around(this, alone=True)
    if why := _why_it_passes(alone, policy):
        return Answer(why=why, passes=not (alone.preset and alone.first_stop(policy)))

    deadline = time.process_time() + SEARCH_SECONDS
    for tried in (case, alone) if case != alone else (case,):
        if proposals := (search := Search(tried, policy, deadline)).proposals(enforced=this.enforced):
            break
    else:
        return Answer(
            why="The run is so long that the search ran out of time." if search.hurried else _NO_SETTING
        )

    if tried is not case:
        notes = ["With it, a replay passes this stop. No setting that was tried passes the run's others too."]
    elif stopped.verdict == "right":
        notes = ["With it, a replay passes the conversation, apart from what is marked right."]
    else:
        notes = ["With it, a replay passes the whole conversation, as far as it is stored."]
    if number_of(this) != number:
        notes.insert(0, "It is for the stop that followed this steer, and the steer may remain.")
    if tried != alone:
        notes.append("That takes in another stop in this run; if that one was right, mark it so.")
    notes += _caveats(this, tried)
    if search.hurried:
        notes.append("The search ran out of time, so a smaller setting may do.")
    if not stored.head.conversation:
        notes.append("An agent's own policy overrides it.")
    best, *others = (
        _answer(proposal, effect, notes) for proposal, effect in _ranked(store, run, tried, policy, proposals)
    )
    return replace(best, alternatives=others)


def _why_it_passes(case: Case, policy: Policy) -> str | None:
    if case.first_stop(policy):
        if case.preset and not replace(case, preset=None).first_stop(policy):
            return (
                f"It had the preset {case.preset}, and passes under the preset that is in force. "
                f"If its client or agent still asks for {case.preset}, take that out."
            )
        return None
    if case.first_stop(Policy()):
        return "The policy in force already lets it pass, as far as it is stored."
    return (
        "A replay under the policy in force does not stop it. Either it ran under a stricter policy, "
        "or the stop rested on something that a replay lacks, such as a request that was sent again."
    )


def _ranked(
    store: Store, run: str, case: Case, policy: Policy, proposals: list[Proposal]
) -> list[tuple[Proposal, Effect]]:
    """Put first what frees the fewest other runs. One model's table is used only where it frees fewer."""
    model = case.lines[0].names[1]
    scoped = [for_one_model(each, model) for each in proposals if model]
    tried = proposals + [each for each in scoped if not case.first_stop(applied(policy, each))]
    policies = [applied(policy, each) for each in tried]
    found = effects(store, run, policy, policies, time.process_time() + EFFECT_SECONDS)
    best: dict[object, tuple[Proposal, Effect]] = {}
    for proposal, effect in sorted(zip(tried, found, strict=True), key=lambda pair: pair[1].harm()):
        best.setdefault(tuple((each.path, new) for each, new in proposal.items()), (proposal, effect))
    return list(best.values())


def _answer(proposal: Proposal, effect: Effect, notes: list[str]) -> Answer:
    changes = {"policy": table_of(proposal)}
    # Such a character can only be in a quoted name, where its escape can be read and copied.
    toml = _INVISIBLE.sub(lambda found: f"\\u{ord(found[0]):04x}", tomli_w.dumps(changes))
    done = ", and ".join(_described(each, new) for each, new in proposal.items())
    return Answer(toml=toml, changes=changes, why=" ".join([f"This {done}.", *notes]), effect=effect)


def _described(setting: Setting, new: Any) -> str:
    scope = "" if setting.model is None else f" under the pattern {setting.model} in [policy.models]"
    if setting.reach == "poll":
        return f"declares {new[0]} a poll{scope}, so that time bounds its calls and no count does"
    if setting.path == ("preset",):
        return f"changes the preset from {setting.old} to {new}{scope}"
    is_tools = setting.reach in ("tool", "pause")
    name = f"{setting.path[-1]} for {setting.path[-2]}" if is_tools else ".".join(setting.path)
    return (
        f"{'raises' if new > setting.old else 'lowers'} {name} from {setting.old:,.10g} to {new:,.10g}{scope}"
    )


def _caveats(this: LoopDetected, case: Case) -> Iterator[str]:
    if this.enforced:
        yield "The stop was enforced, so what would have come after it is unknown, and may need more."
    if this.monitor == "stream" and any(line.is_cut for line in case.lines):
        yield "The reply was cut, so the threshold is at least doubled."
    if case.preset:
        yield f"It was replayed under the preset {case.preset}, which it had."
