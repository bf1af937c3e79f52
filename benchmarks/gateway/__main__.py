"""What does the gateway cost, what does it store, and can one client stall another?

Run from the project's root, on Linux: python -m benchmarks.gateway [--only PART ...]
"""

import argparse
import asyncio
import os
import tempfile
from pathlib import Path

from benchmarks.gateway import chunks, crowd, gaps, histories, processes, storage

PARTS = {
    "streams": chunks.compare_proxies,
    "conversation": histories.long_conversation,
    "note": histories.long_conversation_with_note,
    "side": histories.side_request,
    "window": histories.sliding_window,
    "twice": storage.sent_twice,
    "prompt": storage.shared_prompt,
    "screenshots": storage.screenshots,
    "crowd": crowd.hold_open,
    "gaps": gaps.beside_heavy_client,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS, help="the parts to run")
    parser.add_argument(
        "--source", type=Path, default=processes.ROOT, metavar="FOLDER", help="the gateway's source tree"
    )
    parser.add_argument(
        "--litellm", type=Path, metavar="PROGRAM", help="`litellm`, in an environment with `litellm[proxy]`"
    )
    arguments, load = parser.parse_args(), os.getloadavg()[0]
    if not (arguments.source / "supervisor").is_dir():
        parser.error(f"--source: {arguments.source} has no supervisor folder")
    for part in arguments.only:
        print(f"== {part}", flush=True)
        with tempfile.TemporaryDirectory() as name, processes.upstream(folder := Path(name)) as upstream:
            bench = processes.Bench(folder, upstream, arguments.source.resolve(), arguments.litellm)
            asyncio.run(PARTS[part](bench))
        print()
    print(f"Load average: {load:.1f} before, {os.getloadavg()[0]:.1f} after, on {os.cpu_count()} cores.")


if __name__ == "__main__":
    main()
