"""A stored run's requests for approval, as JSON data. A child's are kept by the run that was launched."""

import time
from typing import Any

from supervisor._journal.codec import decode
from supervisor._journal.records import Approval
from supervisor._journal.store import UNFINISHED, Store, StoredRun
from supervisor.events import ApprovalRequested

_DECISIONS = 100


def approvals_of(store: Store, run: StoredRun) -> list[Approval]:
    """Return the requests that a run and its descendants have made, oldest first."""
    if run.head.conversation:
        return []
    parents = {run.id: run.head.parent}

    def lineage(each: str) -> list[str]:
        if each not in parents:
            parents[each] = found.head.parent if (found := store.run(each)) else None
        return [each, *(lineage(parent) if (parent := parents[each]) else ())]

    launched = lineage(run.id)[-1]
    stored = (decode(body, Approval) for _, body in store.records(launched, "approval"))
    return [each for each in stored if launched == run.id or run.id in lineage(each.request.caller_run)]


def approval_fields(run: StoredRun, approvals: list[Approval]) -> dict[str, Any]:
    pending = [each.request for each in approvals if state_of(run, each) == "waiting"]
    decided = [each for each in approvals if state_of(run, each) != "waiting"]
    return {
        "approval_requests": [_request(each) for each in pending],
        "approval_decisions": [decision(run, each) for each in decided[-_DECISIONS:]],
    }


def decision(run: StoredRun, approval: Approval) -> dict[str, Any]:
    request = approval.request
    outcome = state_of(run, approval)
    return {"call_id": request.call_id, "tool": request.tool, "outcome": outcome, "reason": approval.reason}


def state_of(run: StoredRun, approval: Approval) -> str:
    """A request's outcome, or "waiting". Nothing waits in a run that was ended without being loaded."""
    return approval.outcome or ("waiting" if run.head.status in UNFINISHED else "withdrawn")


def _request(request: ApprovalRequested) -> dict[str, Any]:
    """One is `overdue` if its time has run out while no process had its run."""
    shown = ("call_id", "tool", "arguments", "caller", "caller_run", "time", "expires")
    overdue = request.expires is not None and request.expires < time.time()
    return {name: getattr(request, name) for name in shown} | {"overdue": overdue}
