"""The command's lines and its exit code."""

from collections import Counter

import anyio

from supervisor._cli.check.checks import Result, Status
from supervisor._cli.check.plan import make_plan
from supervisor._cli.check.running import run_plan
from supervisor._cli.output import Output
from supervisor._cli.signals import stop_on_signals
from supervisor._cli.text import complain, one_line
from supervisor._views.wording import count
from supervisor.errors import ConfigError

_WIDEST_SUBJECT = 40
_LONGEST_SECONDS = 86400


def check_config(path: str, seconds: float) -> int:
    """Print a line for each part of the config. Return 0 if all were tried and none failed, or else 1."""
    if not 0 < seconds <= _LONGEST_SECONDS:
        raise ConfigError(f"--timeout: {seconds:g} is not valid; give seconds above 0, and up to a day")
    # Standard output is taken first, since the user's modules may print as they are imported.
    output = Output(json=False)
    plan = make_plan(path, seconds)
    width = min(max(len(check.subject) for check in plan.checks), _WIDEST_SUBJECT)
    statuses = Counter[Status]()

    def report(subject: str, result: Result) -> None:
        statuses[result.status] += 1
        output.write(one_line(f"{result.status:4}  {subject:{width}}  {result.text}") + "\n")

    async def check_all() -> None:
        with anyio.CancelScope() as until_stopped:
            stop_on_signals(lambda _: until_stopped.cancel(), None)
            await run_plan(plan, report)
            output.write(_summary(statuses) + "\n")
        await output.drain()

    if any(check.subject.startswith("providers.") and callable(check.outcome) for check in plan.checks):
        complain("note", "each provider gets one short request, which may cost a few tokens")
    anyio.run(check_all)
    if output.error and not isinstance(output.error, BrokenPipeError | ConnectionResetError):
        complain("error", f"the output could not be written: {output.error.strerror}")
        return 1
    return 1 if statuses["FAIL"] or statuses.total() < len(plan.checks) else 0


def _summary(statuses: Counter[Status]) -> str:
    checks = count(statuses.total(), "check")
    if statuses["FAIL"]:
        return f"{statuses['FAIL']:,} of {checks} failed."
    return f"{checks} passed" + (f", with {count(statuses['warn'], 'warning')}." if statuses["warn"] else ".")
