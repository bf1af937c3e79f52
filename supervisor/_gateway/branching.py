"""Choosing the branch of a run that serves a request, once the journal has said where that goes on from."""

from msgspec.structs import replace

from supervisor._gateway.branch import Branch
from supervisor._gateway.finding import Found
from supervisor._gateway.history_copy import Copied
from supervisor._gateway.loading import Line, load_line
from supervisor._gateway.run import GatewayRun
from supervisor._guard.history import SyncState
from supervisor._journal.journal import Journal
from supervisor._journal.records import ELSEWHERE, BudgetState, Node, State
from supervisor.policy import Policy


async def choose_branch(
    journal: Journal, run: GatewayRun, source: GatewayRun | None, found: Found, policy: Policy
) -> None:
    """Go on with a branch that stands at the base, or copy one that has passed it, or else load it.

    `source` is the run that `found` describes, if it is in memory. A halt is always loaded.
    """
    base, node = found.base or "", found.nodes.get(found.base or "")
    known = [each for each in (source.branches if source else ()) if each.policy == policy]
    if source is run and found.stem is None and not found.halt:
        for each in known:
            if each.head == base and each.stem is None and not each.session.halt_error:
                run.switch_to(each)
                return

    # A run's state is later than its head's node, by any requests that have got no response since.
    latest = found.state if found.run_id == run.id and found.head == found.base else None
    # What the monitors saw of such a request is not stored, so they must see it again.
    sync = replace(latest.sync, seen=(), standing=None) if latest and latest.sync else SyncState()
    branch, passed = run.new_branch(policy), next((each for each in known if each.has_passed(base)), None)
    if passed and node and not found.halt:
        branch.fork(passed, base, node, sync)
    else:
        line = await journal.look(lambda lookup: load_line(lookup, found, policy)) if node else Line()
        branch.restore(line, found, sync)
    if passed and found.stem is None:
        branch.copy_history(passed)
    elif found.state and found.state.copy and found.stem is None:
        branch.copied = Copied(found.state.copy[0])
    branch.session.budget.state = _budget(found.halt, latest, node)
    run.switch_to(branch)
    if last := found.halt or node:
        _place_in_tree(run, branch, found, last)


def _budget(halt: Node | None, latest: State | None, node: Node | None) -> BudgetState:
    if halt:
        return halt.state.budget
    return (latest or node.state).budget if node else BudgetState()


def _place_in_tree(run: GatewayRun, branch: Branch, found: Found, last: Node) -> None:
    """Find the message that the branch goes on from. A new run inherits all up to there."""
    tip = ELSEWHERE
    if last.position is None:
        if last.run == run.id and found.head == found.base and run.tree.length:
            tip = run.tree.length - 1  # Format 1 holds only the latest history.
    elif last.run == run.id:
        tip = last.position
    elif last.run == found.run_id and 0 <= last.position < found.length and not (run.tree.length or run.name):
        run.tree.inherit(last.run, (tip := last.position) + 1)
    branch.transcript.tip = tip
    if found.base and not found.halt:
        branch.positions[found.base] = tip
