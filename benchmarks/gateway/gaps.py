"""The gaps between the chunks of paced streams, with and without one client that sends huge histories."""

import statistics
from itertools import pairwise

from benchmarks.gateway import processes
from benchmarks.gateway.clients import paced_streams, warm_up
from benchmarks.gateway.processes import Bench, Server
from benchmarks.gateway.targets import at_most

STREAMS = 20
ROUNDS = 3
ARRIVAL_SECONDS = 1.0


async def _percentile_99(server: Server, name: str) -> float:
    """In milliseconds. Chunks that arrive together are one read, so no gaps of zero hide a stall."""
    gaps = [
        1e3 * (later - earlier)
        for _ in range(ROUNDS)
        for timing in await paced_streams(server, STREAMS, ARRIVAL_SECONDS)
        for earlier, later in pairwise(timing.reads)
    ]
    assert len(gaps) > 1, "every stream came in one piece"
    high = statistics.quantiles(gaps, n=100, method="inclusive")[-1]
    print(f"{name}: the 99th-percentile gap is {high:.0f} ms, and the longest {max(gaps):.0f} ms.")
    return high


async def beside_heavy_client(bench: Bench) -> None:
    for kind in ("growing", "new"):
        with bench.gateway(kind) as server:
            await warm_up(server)
            alone = await _percentile_99(server, "Alone")
            with processes.heavy_client(server, kind) as answered:
                beside = await _percentile_99(server, f"Beside 10 MB histories, {kind}")
        print(f"Meanwhile, {len(answered)} of those histories were answered.")
        at_most(f"Milliseconds added to the 99th-percentile gap, {kind}", beside - alone, 50)
