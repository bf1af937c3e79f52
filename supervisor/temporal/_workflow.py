"""One workflow for each run, with the run's id. It outlives a release, so a new command needs a patch."""

import asyncio
from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError

WORKFLOW = "loop-supervisor"
ACTIVITY = "loop-supervisor-run"
CANCEL = "loop-supervisor-cancel"
WAKE = "wake"


@workflow.defn(name=WORKFLOW, sandboxed=False)
class RunWorkflow:
    def __init__(self) -> None:
        self._woken = False

    @workflow.signal(name=WAKE)
    def wake(self) -> None:
        """The journal has a command for the run, which the activity that is just ending may have missed."""
        self._woken = True

    @workflow.run
    async def run(self, run: str, takeover_seconds: float) -> str:
        while True:
            self._woken = False
            try:
                status = await _execute(ACTIVITY, run, takeover_seconds)
            except (ActivityError, asyncio.CancelledError):
                # It is retried without limit, so this is a cancel that no worker has carried out.
                if not workflow.patched(CANCEL):
                    raise
                await _execute(CANCEL, run, takeover_seconds)
                raise asyncio.CancelledError from None
            if not self._woken:
                return status


async def _execute(activity: str, run: str, takeover_seconds: float) -> str:
    status: str = await workflow.execute_activity(
        activity,
        run,
        start_to_close_timeout=timedelta(days=3650),
        heartbeat_timeout=timedelta(seconds=takeover_seconds),
        retry_policy=RetryPolicy(maximum_interval=timedelta(seconds=10)),
        cancellation_type=workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
    )
    return status
