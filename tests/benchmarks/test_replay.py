"""The replay passes what the product leaves alone, and fails what a faulty product changes."""

import json
import lzma
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.gemini.kit import QUESTION, SSE, WHOLE
from tests.gemini.server import chunk

ROOT = Path(__file__).parents[2]
USAGE = {"promptTokenCount": 9, "candidatesTokenCount": 4, "thoughtsTokenCount": 2, "totalTokenCount": 15}
CALL = {"functionCall": {"name": "read", "args": {"path": "dog.txt"}}, "thoughtSignature": "c2lnbmVk"}
CHUNKS = [chunk({"text": "Let me "}), chunk({"text": "look."}, CALL, finish="STOP", usageMetadata=USAGE)]
LINE = {
    "model": "m",
    "message": {"role": "assistant", "content": "Here."},
    "done": True,
    "done_reason": "stop",
}
EXCHANGES = [
    (
        "gemini",
        SSE,
        QUESTION | {"labels": {}},
        "".join(f"data: {json.dumps(each)}\r\n\r\n" for each in CHUNKS),
    ),
    ("gemini", f"/proxy{WHOLE}", QUESTION, json.dumps(CHUNKS[1], indent=2)),
    (
        *("ollama", "/api/chat", {"model": "m", "messages": [{"role": "user", "content": "Where?"}]}),
        json.dumps(LINE | {"prompt_eval_count": 9, "eval_count": 2}) + "\n",
    ),
]
FAULTS = {
    "decoded": ("usage.py", ' + count(reported, "thoughtsTokenCount")', ""),
    "request": ("gemini/routes.py", '"root", "alt")', '"root", "alt", "labels")'),
    "reply": (
        "gemini/outgoing.py",
        'data.replace(b"\\n", b"")',
        'data.replace(b"thoughtSignature", b"lost")',
    ),
    "assembled": ("gemini/outgoing.py", "parts := joiner.whole()", "parts := joiner.whole()[1:]"),
    "array": ("gemini/outgoing.py", 'request.stream and not request.body.get("alt")', "False"),
}


def replay(folder, exchanges=EXCHANGES):
    """Run it in a folder, on any copy of the product there. Return its exit status and its last line."""
    with lzma.open(recordings := folder / "recordings.jsonl.xz", "wt") as file:
        for number, (api, path, request, body) in enumerate(exchanges):
            record = {"source": "tests", "file": str(number), "n": 0, "api": api, "path": path}
            print(
                json.dumps(record | {"request": request, "status": 200, "headers": {}, "body": body}),
                file=file,
            )
    done = subprocess.run(
        [sys.executable, "-m", "benchmarks.replay", recordings],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": str(ROOT)},
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.stderr == ""
    return done.returncode, json.loads(done.stdout.splitlines()[-1])


def test_exchanges_that_are_left_alone_pass(tmp_path):
    stages = {"decoded": [3, 3], "request": [3, 3], "reply": [3, 3], "assembled": [2, 2], "array": [1, 1]}
    assert replay(tmp_path) == (
        0,
        stages | {"whole": 3, "noted": 0, "shortened": 0, "wrong": 0, "interventions": {}},
    )


@pytest.mark.parametrize("stage", FAULTS)
def test_each_stage_finds_a_fault_in_the_product(tmp_path, stage):
    name, right, wrong = FAULTS[stage]
    file = shutil.copytree(ROOT / "supervisor", tmp_path / "supervisor") / "_wire" / name
    assert right in file.read_text()
    file.write_text(file.read_text().replace(right, wrong))
    status, score = replay(tmp_path, EXCHANGES[:1])  # It goes through every stage.
    passed, run = score[stage]
    assert (status, passed < run, score["wrong"] > 0) == (1, True, True)
