"""Gemini CLI's own reader of streams, which is not the Python SDK's, on what the gateway adds to one."""

import shutil

import pytest

from tests.clients.coding_clis import INSTALLED, session
from tests.clients.command import actions, supervisor_serve
from tests.clients.kit import ANSWER, LOOP
from tests.gemini.server import serve_in_thread
from tests.servers import Call, Reply

pytestmark = pytest.mark.clients


def run(folder, *script):
    """Return how the CLI ended, and the events of its one run. Keep-alives fill each pause of the model."""
    if not shutil.which("npm"):
        pytest.skip("the coding CLIs are installed with npm, which is not on PATH")
    if not (INSTALLED / ".bin/gemini").exists():
        pytest.fail("the coding CLIs are not installed; run make test-clients", pytrace=False)
    (config := folder / "gateway.toml").write_text("[gateway]\nkeep_alive_seconds = 0.01\n")
    with (
        serve_in_thread(*script) as server,
        supervisor_serve(folder, config, "--upstream", server.url) as gateway,
        session("gemini", folder, None) as it,
    ):
        it.variables["GOOGLE_GEMINI_BASE_URL"] = gateway.url
        done = it.run("Find Rex.")
    [events] = gateway.runs.values()
    return done, events


def test_keep_alives_and_a_second_attempt_make_one_reply(tmp_path):
    done, events = run(tmp_path, Reply("Here is a story. ", loop=LOOP), Reply(ANSWER, delay=0.1))
    assert (done.returncode, actions(events)) == (0, ["abort"]), done.stderr
    assert done.stdout.strip().endswith(f"is trying again.]\n\n{ANSWER}")


@pytest.mark.parametrize("delay", [0, 0.05])
def test_a_halt_after_some_text_is_shown(tmp_path, delay):
    stuck = Reply("Let me look.", calls=[Call("read_file", {"file_path": "dog.txt"})], delay=delay)
    done, events = run(tmp_path, stuck)
    assert (done.returncode != 0, actions(events)[-1]) == (True, "halt")
    assert "loop-supervisor halted this agent (loop)" in done.stderr
