import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from benchmarks.loopset.generate import generate
from benchmarks.loopset.label import propose
from benchmarks.loopset.prompts import PROMPTS
from benchmarks.loopset.record import record
from benchmarks.loopset.score import DetectorError, load, score, truths

ROOT = Path(__file__).parents[2]
DETECTOR = """
import json, sys
for row in map(json.loads, open(sys.argv[-1])):
    assert row.keys() == {"id", "messages"} and row["id"].isdigit()
    text = row["messages"][-1]["content"]
    print(json.dumps({"id": row["id"], "findings": FINDINGS}))
"""


def detector(findings):
    return [sys.executable, "-c", DETECTOR.replace("FINDINGS", findings)]


def case(name, label, *texts, onset=None):
    messages = [{"role": "assistant", "content": text} for text in texts]
    return {"id": name, "label": label, "onset": onset, "messages": messages}


def test_the_same_seed_gives_the_same_bytes_in_any_process():
    def written(seed, hash_seed):
        command = [sys.executable, "-m", "benchmarks.loopset.generate", "--seed", seed]
        return subprocess.check_output(command, cwd=ROOT, env=os.environ | {"PYTHONHASHSEED": hash_seed})

    assert written("3", "1") == written("3", "2") != written("4", "1")


def test_every_case_is_a_labelled_conversation_with_its_own_name():
    cases = load(0)
    assert len({each["id"] for each in cases}) == len(cases) > len(list(generate())) > 300
    assert {each["label"] for each in cases} == {"clean", "loop", "productive", "stuck"}
    for each, truth in zip(cases, truths(cases), strict=True):
        assert truth.one_reply == (each["label"] in ("clean", "loop"))
        assert truth.looped == (truth.onset is not None)


def test_a_blind_detectors_answers_are_matched_to_their_cases():
    cases = [case(f"fine {n}", "clean", "abc") for n in range(9)]
    cases += [
        case("hit", "loop", "ab!!!!", onset=2),
        case("miss", "loop", "aaaa"),
        case("oops", "clean", "!"),
    ]
    figures = score(
        cases, detector('[dict(turn=0, action="abort", offset=text.find("!") + 1)] * ("!" in text)')
    )
    assert (figures["missed"], figures["falsely_stopped"]) == (["miss"], ["oops"])
    assert (figures["streams"]["chars_saved_rate"], figures["unconfirmed_stops"]) == (0.75, 0)


def test_hindsight_is_exposed():
    cases = [case("reply", "loop", "ab!", onset=1), case("run", "stuck", "a", "b", "!", onset=1)]
    figures = score(cases, detector('[dict(turn=0, action="abort", offset=1)] * ("!" in text)'))
    assert figures["unconfirmed_stops"] == 2


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ([sys.executable, "-c", "pass"], "no answer for 1 of 1"),
        ([sys.executable, "-c", "raise SystemExit(2)"], "exited 2"),
        (detector('[dict(turn=0, action="kill")]'), "line 1 .*'kill'"),
        ([str(ROOT / "absent")], "could not be run"),
    ],
)
def test_a_broken_contract_is_named(command, cause):
    with pytest.raises(DetectorError, match=cause):
        score([case("a", "clean", "a")], command)


def test_the_recorder_keeps_what_the_server_answered(monkeypatch):
    class Echo(BaseHTTPRequestHandler):
        def do_POST(self):
            asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            message = {"content": f"{self.path} {asked['temperature']} {asked['max_tokens']}"}
            self.send_response(200)
            self.end_headers()
            self.wfile.write(
                json.dumps({"choices": [{"finish_reason": "stop", "message": message}]}).encode()
            )

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Echo) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        row = record(f"http://127.0.0.1:{server.server_port}/v1/", "m", "tides", 0.5, 9)
    assert [message["content"] for message in row["messages"]] == [
        PROMPTS["tides"],
        "/v1/chat/completions 0.5 9",
    ]
    assert (row["id"], row["finish_reason"]) == ("m/tides/0.5", "stop")


def test_the_hindsight_rule_needs_a_recycled_tail_that_was_cut_off():
    start, unit = "Here is my answer:", " the river runs down to the sea."
    assert propose(start + unit * 20, finished=False) == {"label": "loop", "onset": len(start + unit)}
    assert propose(start + unit * 20, finished=True) == {"label": None}
    assert propose(start + unit, finished=False) == {"label": "clean"}
