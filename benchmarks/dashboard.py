"""Does the dashboard stay quick with 10,000 runs, and with a run of 5,000 turns?

Run from the project's root, with Chromium installed: python -m benchmarks.dashboard
"""

import statistics
import tempfile
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

import anyio

from benchmarks.long_runs import WINDOW_TOKENS, Model, read_file, working_reply
from supervisor import Agent, Message, Supervisor
from supervisor.stop import Turns
from tests.browser.chromium import new_page
from tests.operations.kit import process

SIZES = {"small": (50, 50), "large": (10_000, 5000)}
REPEATS = 7
_LONGEST_TASK = """new PerformanceObserver((list) => list.getEntries().forEach(
    (task) => (window.longest = Math.max(window.longest ?? 0, task.duration))
)).observe({ type: "longtask" })"""


async def fill(journal: Path, runs: int, turns: int) -> str:
    async with Supervisor(journal=journal) as sup:
        sup.register_provider("busy", Model(working_reply, context_window=WINDOW_TOKENS))
        sup.register_provider("brief", Model(lambda _: Message("assistant", "Done.")))
        long = await sup.launch(
            Agent("long", provider="busy", tools=[read_file], stop=Turns(turns)), "Read on."
        )
        await long.result()

        async def launch_some() -> None:
            for _ in range(runs // 50):
                await (await sup.launch(Agent("short", provider="brief"), "Finish.")).result()

        async with anyio.create_task_group() as tasks:
            for _ in range(50):
                tasks.start_soon(launch_some)
    return long.id


async def measure(page: Any, url: str, run: str) -> dict[str, float]:
    times: dict[str, list[float]] = {}

    async def timed(name: str, act: Callable[[], Awaitable[object]], shown: str) -> None:
        began = time.perf_counter()
        await act()
        await page.wait_for_function(f"() => {shown}")
        times.setdefault(name, []).append(1000 * (time.perf_counter() - began))

    rows = "document.querySelectorAll('tbody tr').length"
    first = "document.querySelector('.message')?.dataset.key"
    for _ in range(REPEATS):
        await page.goto("about:blank")
        await timed("open the list", lambda: page.goto(f"{url}/#/runs"), f"{rows} === 50")
        await timed("search it", lambda: page.get_by_role("searchbox").fill("long"), f"{rows} === 1")
        await page.goto("about:blank")
        await timed("open the run", lambda: page.goto(f"{url}/#/runs/{run}"), first)
        to_start = page.get_by_role("button", name="First").first
        await timed("turn a page", lambda: to_start.dispatch_event("click"), f"{first} === 'message 0'")  # noqa: B023
        times.setdefault("longest freeze (0 is under 50)", []).append(
            await page.evaluate("window.longest ?? 0")
        )
    return {name: statistics.median(each) for name, each in times.items()}


async def main() -> None:
    results = []
    for runs, turns in SIZES.values():
        with tempfile.TemporaryDirectory() as folder:
            run = await fill(Path(folder, "runs.db"), runs, turns)
            arguments = "serve", "--upstream", "http://127.0.0.1:9/v1", "--port", "0"
            async with process(folder, *arguments) as serving, new_page() as page:
                url = (await serving.stderr.readline()).decode().split()[3]
                await page.add_init_script(_LONGEST_TASK)
                results.append(await measure(page, url, run))
    print(f"Median of {REPEATS}, in ms, with (runs, turns) of {SIZES['small']} and of {SIZES['large']}")
    for name, small in results[0].items():
        large = results[1][name]
        print(f"{name:32}{small:6.0f}{large:6.0f}", f"  x{large / small:.1f}" if small else "")


if __name__ == "__main__":
    anyio.run(main)
