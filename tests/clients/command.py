"""`supervisor serve`, in a process of its own."""

import json
import re
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass, field


@dataclass
class Served:
    """`runs` has each run's events, in the order in which the runs began, once the gateway has stopped."""

    url: str
    runs: dict[str, list[dict]] = field(default_factory=dict)


@contextmanager
def supervisor_serve(folder, *arguments):
    log, journal = folder / "events.jsonl", folder / "runs.db"
    command = [sys.executable, "-m", "supervisor", "serve", *arguments, "--port", "0", "--json"]
    with (
        log.open("w") as out,
        subprocess.Popen(
            [*command, "--journal", journal], stdout=out, stderr=subprocess.PIPE, text=True
        ) as process,
    ):
        try:
            greeting = process.stderr.readline()
            address = re.search(r"listening on (\S+)", greeting)
            assert address, greeting
            yield (served := Served(address[1]))
            process.terminate()
            assert (process.communicate(timeout=60)[1], process.returncode) == ("", 0)
        finally:
            process.kill()
    for event in map(json.loads, log.read_text().splitlines()):
        served.runs.setdefault(event["run"], []).append(event)


def actions(events):
    return [event["action"] for event in events if event["type"] == "loop_detected"]
