"""Running a plan's probes at once, and reporting them in order."""

from collections.abc import Callable

import anyio

from supervisor._cli.check.checks import Check, Plan, Result, failed
from supervisor.errors import SupervisorError, describe


async def run_plan(plan: Plan, report: Callable[[str, Result], None]) -> None:
    """Call `report` with each check's subject and result, which have no secret in them."""
    results: dict[Check, Result] = {}
    finished = {check: anyio.Event() for check in plan.checks}

    async def result_of(check: Check) -> Result:
        await finished[check].wait()
        return results[check]

    async def run(check: Check) -> None:
        broken = [other.subject for other in check.needs if (await result_of(other)).status == "FAIL"]
        if broken:
            results[check] = Result("skip", f"not tried, since {' and '.join(broken)} failed")
        else:
            results[check] = await _try(check, plan.seconds)
        finished[check].set()

    try:
        async with anyio.create_task_group() as tasks:
            for check in plan.checks:
                tasks.start_soon(run, check)
            for check in plan.checks:
                status, text = await result_of(check)
                text = plan.secrets.hide(_without_subject(text, check.subject))
                report(plan.secrets.hide(check.subject), Result(status, text))
    finally:
        with anyio.CancelScope(shield=True):
            async with anyio.create_task_group() as tasks:
                for close in plan.closers:
                    tasks.start_soon(close)


async def _try(check: Check, seconds: float) -> Result:
    if isinstance(check.outcome, Result):
        return check.outcome
    with anyio.move_on_after(seconds):
        try:
            return await check.outcome()
        except SupervisorError as error:
            return failed(str(error))
        except Exception as error:  # The other checks must still be reported.
            return failed(describe(error))
    return failed(f"no answer in {seconds:g} s; {check.if_late}, or give a longer --timeout")


def _without_subject(text: str, subject: str) -> str:
    """The loader's errors begin with a key, and the line has already given the start of it."""
    for joint in (": ", "."):
        if text.startswith(subject + joint):
            return text.removeprefix(subject + joint)
    return text
