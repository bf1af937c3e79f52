"""How long a hook's process takes, over a bare interpreter's start, early and late in a conversation.

    python -m benchmarks.hook_time

It installs the hook for Claude Code in a temporary HOME, and starts that command through a shell, as the CLI
does. The agent reads 4 kB pieces of Python's own library. Each event is timed in turn with `python -c pass`,
and the medians are compared.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from supervisor._hooks.options import Options
from supervisor._hooks.payloads import read_event
from supervisor._hooks.session import Session

CASES = ((10, False), (1000, False), (1000, True))
"""The turn, and whether the hook has a config."""
ROUNDS = 21
Json = dict[str, Any]


def event(name: str, **fields: Any) -> Json:
    return {"hook_event_name": name, "session_id": "benchmark", **fields}


def turn(command: str, text: str, number: int) -> dict[str, Json]:
    call = {"tool_name": "Bash", "tool_input": {"command": command}, "tool_use_id": f"toolu_{number}"}
    return {
        "Before a call": event("PreToolUse", **call),
        "After a call": event("PostToolUse", **call, tool_response={"stdout": text, "stderr": ""}),
        "After a reply's calls": event("PostToolBatch", tool_calls=[call | {"tool_response": text}]),
    }


def work() -> Iterator[dict[str, Json]]:
    """Private modules are left out, since conda's Pythons have two that are nearly the same."""
    number = 0
    for path in sorted(Path(os.__file__).parent.glob("[!_]*.py")):
        text = path.read_text(encoding="utf-8")
        for start in range(0, len(text) - 2000, 3000):
            number += 1
            yield turn(f"tail -c +{start} {path.name} | head -c 4000", text[start : start + 4000], number)


def seconds(command: list[str], given: Json, home: str) -> tuple[float, bytes]:
    start = time.perf_counter()
    done = subprocess.run(command, input=json.dumps(given).encode(), capture_output=True, env={"HOME": home})
    return time.perf_counter() - start, done.stdout


def measure(home: str, turns: int, has_config: bool) -> dict[str, float]:
    (config := Path(home, "my.toml")).write_text('[policy.signature]\npoll_tools = ["job_status"]\n')
    subprocess.run(
        [sys.executable, "-m", "supervisor", "hook", "install", "claude", *["--config", config] * has_config],
        env={"HOME": home},
        check=True,
        capture_output=True,
    )
    hooks = json.loads(Path(home, ".claude/settings.json").read_text())["hooks"]
    command = ["/bin/sh", "-c", hooks["PreToolUse"][0]["hooks"][0]["command"]]
    state = Path(home, ".local/state/loop-supervisor")
    options, steps = Options(cli="claude", state=str(state)), work()

    def send_here(events: dict[str, Json]) -> None:
        for each in events.values():
            if read := read_event("claude", each, time.time()):
                Session(options, "benchmark").take(read)

    prompt = event(
        "UserPromptSubmit", prompt="Read the library, and list 3 modules that we could do without."
    )
    send_here({"": prompt})
    for _ in range(turns):
        send_here(next(steps))
    assert not (state / "outbox").exists(), "a monitor intervened in the healthy turns"
    [file] = state.glob("sessions/*/*")
    early, healthy = file.read_bytes(), next(steps)
    failing = [turn("cat dog.txt", "cat: dog.txt: No such file or directory", -n) for n in range(3)]
    send_here(failing[0])
    send_here(failing[1])
    stuck, times = file.read_bytes(), defaultdict[str, list[float]](list)
    for _ in range(ROUNDS):
        file.write_bytes(early)
        for name, given in (
            *healthy.items(),
            ("A prompt", prompt),
            ("A denial", failing[2]["Before a call"]),
        ):
            if name == "A denial":
                file.write_bytes(stuck)
            times["bare"].append(seconds([sys.executable, "-c", "pass"], {}, home)[0])
            taken, answer = seconds(command, given, home)
            assert bool(answer) == (name == "A denial"), (name, answer)
            times[name].append(taken)
        while any(state.glob("outbox/*")):
            time.sleep(0.1)
        time.sleep(0.2)  # The journal's writer is ending.
    assert not any(state.glob("activity/*.fault"))
    return {name: statistics.median(each) for name, each in times.items()}


def main() -> None:
    for turns, has_config in CASES:
        with tempfile.TemporaryDirectory() as home:
            medians = measure(home, turns, has_config)
        bare = medians.pop("bare")
        print(
            f"At turn {turns:,}{' with a config' * has_config}, beside a bare start of {bare * 1000:.1f} ms"
        )
        for name, median in medians.items():
            print(f"  {name:24}{median * 1000:6.1f} ms {median / bare:5.2f}")


if __name__ == "__main__":
    main()
