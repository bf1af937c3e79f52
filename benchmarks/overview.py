"""Does the overview open in under a second with 100,000 runs?

Run from the project's root, with Chromium installed: python -m benchmarks.overview [postgresql://URL]
The database must be empty. The runs are copies of a real gateway conversation's head and state, spread over
30 days, 40 users, 6 clients and 8 models. One in 20 has an intervention.
"""

import random
import statistics
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path
from typing import Any

import anyio
from msgspec.structs import replace

from supervisor._journal.changes import Batch
from supervisor._journal.codec import encode
from supervisor._journal.location import Location, is_url, open_store
from supervisor._journal.tally import OUTCOMES, STOPS, Spent, Tally
from supervisor.testing import Scripted, call
from tests.browser.chromium import new_page
from tests.gateway.kit import User
from tests.operations.kit import ANSWER, command, process, server

SIZES = (100, 100_000)
REPEATS = 5
PAGES = (
    ("the overview of 7 days", "/", ".tile"),
    ("the overview of all", "/?period=all", ".tile"),
    ("a search of the list", "/runs?search=parser+login", "table.runs tbody tr"),
)
_WORDS = [
    "fix",
    "the",
    "failing",
    "parser",
    "test",
    "rename",
    "module",
    "add",
    "retry",
    "docs",
    "upgrade",
    "database",
    "schema",
    "cache",
    "login",
]


async def fill(journal: Location, runs: int) -> None:
    """Add runs until there are that many."""
    async with server(
        journal, Scripted([*(call("read", path=f"{n}.py") for n in range(12)), ANSWER])
    ) as served:
        await User("openai").say("Read the files.").work(served.api)
    chance = random.Random(runs)
    with closing(open_store(journal)) as store:
        [newest] = store.runs(limit=1)
        [(state,)] = store._query("SELECT state FROM runs WHERE id = ?", newest.id)
        [(present,)] = store._query("SELECT count(*) FROM runs")

        def batch() -> Batch:
            tally = Tally()
            if chance.random() < 0.05:
                outcome, kind, tool = (
                    chance.choice(OUTCOMES[1:]),
                    f"kind {chance.randrange(8)}",
                    f"tool {chance.randrange(20)}",
                )
                tally = Tally(
                    outcome, kind, tool, outcome in STOPS and chance.random() < 0.5, Spent(9000, 0.03)
                )
            head = replace(
                newest.head,
                user=f"user {chance.randrange(40)}",
                client=f"client {chance.randrange(6)}",
                model=f"model {chance.randrange(8)}",
                task=" ".join(chance.choices(_WORDS, k=30)),
                tally=tally,
            )
            return Batch(chance.randbytes(6).hex(), 0, encode(head), state)

        for start in range(present, runs, 1000):
            store.write([batch() for _ in range(min(1000, runs - start))])
            age = 30 * 86400 * (1 - start / runs)
            query = "UPDATE runs SET created = created - ?, updated = updated - ? WHERE created > ?"
            store._query(query, age, age, newest.created)
        if is_url(journal):  # As the server would have by itself, over those 30 days.
            store._query("VACUUM ANALYZE runs")


async def measure(page: Any, url: str, folder: str, journal: Location) -> dict[str, float]:
    times: dict[str, list[float]] = {}

    def note(name: str, began: float) -> None:
        times.setdefault(name, []).append(1000 * (time.perf_counter() - began))

    for _ in range(REPEATS):
        for name, address, shown in PAGES:
            await page.goto("about:blank")
            await page.request.get(
                f"{url}/api/runs?limit=1&counts=0"
            )  # It waits behind the last page's reads.
            began = time.perf_counter()
            await page.goto(f"{url}/#{address}")
            await page.wait_for_function("(shown) => document.querySelector(shown)", arg=shown)
            note(name, began)
        began = time.perf_counter()
        code, _, said = await command(folder, "report", str(journal), "--json")
        assert code == 0, said
        note("supervisor report", began)
    return {name: statistics.median(each) for name, each in times.items()}


async def main() -> None:
    results = []
    with tempfile.TemporaryDirectory() as folder:
        journal: Location = sys.argv[1] if sys.argv[1:] else Path(folder, "runs.db")
        for runs in SIZES:
            await fill(journal, runs)
            arguments = "serve", "--journal", str(journal), "--port", "0"
            async with process(folder, *arguments) as serving, new_page() as page:
                url = (await serving.stderr.readline()).decode().split()[3]
                results.append(await measure(page, url, folder, journal))
    print(f"Median of {REPEATS}, in ms, with {SIZES[0]:,} runs and with {SIZES[1]:,}")
    for name, small in results[0].items():
        print(f"{name:32}{small:6.0f}{results[1][name]:6.0f}  x{results[1][name] / small:.1f}")


if __name__ == "__main__":
    anyio.run(main)
