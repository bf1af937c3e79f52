import anyio
import pytest

from supervisor.messages import ToolCall
from supervisor.testing import Reply, Scripted
from supervisor.tools import report_progress
from supervisor.tools._toolbox import Toolbox
from tests.runtime.kit import play

pytestmark = pytest.mark.anyio


def in_thread(report: bool):
    if report:
        report_progress()
    return "ok"


async def on_loop(report: bool):
    await anyio.lowlevel.checkpoint()
    return in_thread(report)


def failing(report: bool):
    raise OSError(in_thread(report))


@pytest.mark.parametrize("function", [in_thread, on_loop, failing])
async def test_a_report_belongs_to_the_call_that_made_it(function):
    toolbox, progressed = Toolbox([function]), {}

    async def run(report):
        result = await toolbox.run(ToolCall("1", function.__name__, f'{{"report": {report}}}'))
        progressed[report] = result.progressed

    async with anyio.create_task_group() as tasks:
        for report in ("true", "false"):
            tasks.start_soon(run, report)
    assert progressed == {"true": True, "false": False}


def test_a_tool_that_reports_can_be_called_directly():
    assert in_thread(True) == "ok"


@pytest.mark.parametrize(("report", "blocked"), [("true", 0), ("false", 2)])
async def test_a_run_is_not_blocked_while_its_tool_reports(report, blocked):
    calls = [Reply(calls=[ToolCall(f"c{n}", "in_thread", f'{{"report": {report}}}')]) for n in range(19)]
    played = await play(Scripted([*calls, "Done."]), tools=[in_thread])
    assert (played.result.output, len(played.of("tool_blocked"))) == ("Done.", blocked)
