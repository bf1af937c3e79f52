"""`supervisor run` and `resume` put requests for approval to a person, on a real terminal or without one."""

import json
import os
import pty
import shlex
import signal
import subprocess
import sys
import termios
import threading
from contextlib import suppress

import pytest

from supervisor._cli.requests import shown
from supervisor.events import ApprovalRequested
from tests.cli.harness import CONFIG, PATH, call, events, model_server, wait_for
from tests.cli.test_live import left_on_screen
from tests.forking import take_terminal
from tests.servers import Call, Reply

ASKING = CONFIG + 'tools = ["mine:drop"]\n[tools.drop]\napproval = true\n'
CODE = """
def drop(table: str) -> str:
    with open("dropped", "a") as file:
        print(table, file=file)
    return "dropped"
"""
PROMPT = "[y, or n and a reason] "
BOTH = Reply(calls=[Call("drop", {"table": "orders"}), Call("drop", {"table": "users"})])
views = pytest.mark.parametrize("term", ["xterm", "dumb"])


class Screen:
    """A pseudo-terminal, which is the controlling terminal of the process that is given its `streams`."""

    def __init__(self):
        self.ours, self.theirs = pty.openpty()
        termios.tcsetwinsize(self.theirs, (24, 100))
        self.modes = termios.tcgetattr(self.theirs)
        self.raw, self._seen = b"", 0
        self.streams = dict.fromkeys(("stdin", "stdout", "stderr"), self.theirs) | {
            "start_new_session": True,
            "preexec_fn": take_terminal,
        }
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self):
        with suppress(OSError):  # Linux ends a pty with EIO.
            while data := os.read(self.ours, 65536):
                self.raw += data

    def expect(self, *texts):
        for text in map(str.encode, texts):
            wait_for(lambda text=text: text in self.raw[self._seen :])
            self._seen = self.raw.index(text, self._seen) + len(text)

    def type(self, text):
        os.write(self.ours, text.encode())

    def close(self):
        """Return what is left on the screen, having checked that the terminal is as it was."""
        assert termios.tcgetattr(self.theirs) == self.modes
        os.close(self.theirs)
        self._reader.join(30)
        os.close(self.ours)
        assert self.raw.rfind(b"\x1b[?25h") >= self.raw.rfind(b"\x1b[?25l")
        return left_on_screen(self.raw.decode())


def dropped(folder):
    return sorted((folder / "dropped").read_text().split()) if (folder / "dropped").exists() else []


def offered(text, action):
    """The arguments of the last such command that the text gives."""
    return shlex.split(text[text.rindex(f"supervisor {action} ") :].splitlines()[0])[1:]


def read_note(stream):
    lines = [stream.readline()]
    while lines[-1] and "supervisor deny" not in lines[-1]:
        lines.append(stream.readline())
    return "".join(lines)


@pytest.mark.parametrize(
    "value",
    [
        "a\x1b[2K\x9b\x7f\rb\n",
        "\u202eexe\u200f\u061c\u2066",
        "a\u200b\u00a0\ufe0f\u3164\U000e0041",
        "x" * 99_999,
    ],
    ids=["controls", "directions", "blanks", "long"],
)
def test_the_arguments_are_shown_whole_as_the_same_json_with_nothing_unseen(value):
    arguments = json.dumps({"path": value, "größe": [1]}, ensure_ascii=False, indent="\t")
    fields = {"run": "r", "agent": "a", "seq": 1, "time": 0, "call_id": "c", "caller_run": "r"}
    _, *lines = shown(ApprovalRequested(**fields, tool="rm", caller="a", arguments=arguments)).splitlines()
    text = "".join(line.removeprefix("  | ") for line in lines)
    assert json.loads(text) == json.loads(arguments)
    assert {each for each in text if not " " <= each <= "~"} == {"ö", "ß"}


@views
def test_requests_are_asked_in_turn_and_nothing_typed_ahead_answers_one(start, tmp_path, term):
    screen = Screen()
    screen.type("y\ny\ny")
    with model_server(BOTH, "Done.") as (url, bodies):
        process = start(ASKING.format(url=url), code=CODE, env={"TERM": term}, **screen.streams)
        screen.expect('| {"table": "orders"}', PROMPT)
        screen.type("\n")
        screen.expect('| {"table": "orders"}', PROMPT)
        screen.type("yes, but only the old rows\n")
        screen.expect('Type "y" alone', PROMPT)
        assert dropped(tmp_path) == []
        screen.type("y\ny\n")
        screen.expect('| {"table": "users"}', PROMPT)
        screen.type("no, we need größe\n")
        assert process.wait() == 0
    assert dropped(tmp_path) == ["orders"]
    assert bodies[-1]["messages"][-1]["content"].endswith("The reason: we need größe")
    assert f"{PROMPT}no, we need größe\n" in screen.close()


@views
def test_other_runs_go_on_and_an_answer_from_elsewhere_drops_the_question(start, command, tmp_path, term):
    screen = Screen()
    code = CODE + (
        "import anyio, os\n"
        "async def other(ctx):\n"
        "    while not os.path.exists('go'): await anyio.sleep(0.02)\n"
        "    return 'The other is done.'\n"
    )
    with model_server(BOTH, "Done.") as (url, _):
        config = ASKING.format(url=url) + '[agents.other]\nprovider = "small"\nmain = "mine:other"'
        process = start(config, code=code, env={"TERM": term}, **screen.streams)
        screen.expect('"orders"', PROMPT)
        (tmp_path / "go").touch()
        screen.expect("The other is done.", '"orders"', PROMPT)
        screen.type("y")
        listing = command("runs", PATH)[1]
        assert command(*offered(listing[: listing.index('"users"')], "deny"))[0] == 0
        screen.expect("no longer waits for your answer", '"users"', PROMPT)
        screen.type("\n")
        screen.expect('"users"', PROMPT)
        screen.type("n\n")
        assert process.wait() == 0
    screen.close()
    assert dropped(tmp_path) == []


def test_a_question_is_dropped_when_its_time_runs_out(start, tmp_path):
    screen = Screen()
    with model_server(call("drop", table="orders"), "Done.") as (url, bodies):
        config = ASKING.format(url=url) + "approval_seconds = 1"
        assert start(config, code=CODE, env={"TERM": "xterm"}, **screen.streams).wait() == 0
    assert "\nfixer approval expired" in screen.close()
    assert "no one gave it in time" in bodies[-1]["messages"][-1]["content"]


@views
def test_ctrl_c_cancels_the_run_and_its_call(start, tmp_path, term):
    screen = Screen()
    with model_server(call("drop", table="orders")) as (url, _):
        process = start(ASKING.format(url=url), code=CODE, env={"TERM": term}, **screen.streams)
        screen.expect(PROMPT)
        screen.type("y\x03")
        assert process.wait() == 1
    assert "\nnote: fixer cancelled" in screen.close()
    assert dropped(tmp_path) == []


def test_resume_asks_again_and_json_stays_clean(start, spawn, tmp_path):
    screen = Screen()
    with model_server(call("drop", table="orders"), "Done.") as (url, _):
        process = start(ASKING.format(url=url), code=CODE, env={"TERM": "xterm"}, **screen.streams)
        screen.expect(PROMPT)
        screen.type("echo half")
        screen.expect("half")
        process.send_signal(signal.SIGTERM)
        assert process.wait() == 1
        screen.type("\n")
        assert os.read(screen.theirs, 100) == b"\n"  # The shell gets none of it.
        process = spawn("resume", PATH, "--json", **screen.streams | {"stdout": subprocess.PIPE})
        screen.expect('| {"table": "orders"}', PROMPT)
        screen.type("y\n")
        assert events(process.communicate()[0])[-1]["status"] == "completed"
    screen.close()
    assert dropped(tmp_path) == ["orders"]


@pytest.mark.parametrize("journal", ["true", "false"])
def test_after_the_end_of_input_it_is_as_with_no_terminal(start, command, tmp_path, journal):
    screen = Screen()
    with model_server(call("drop", table="orders"), "Done.") as (url, _):
        config = f"journal = {journal}\n{ASKING.format(url=url)}"
        process = start(config, code=CODE, env={"TERM": "xterm"}, **screen.streams)
        screen.expect(PROMPT)
        screen.type("y\x04\x04")
        screen.expect("The input has ended")
        if journal == "true":
            screen.expect("supervisor deny", "\n")
            assert command(*offered(screen.raw.decode(), "deny"))[0] == 0
        assert process.wait() == 0
    assert ("there is no one to ask" in screen.close()) == (journal == "false")
    assert dropped(tmp_path) == []


def test_a_job_in_the_background_is_not_stopped_and_asks_in_the_foreground(project, tmp_path):
    screen = Screen()
    with model_server(call("drop", table="orders"), "Done.") as (url, _):
        (project / "agents.toml").write_text(ASKING.format(url=url))
        (project / "mine.py").write_text(CODE)
        script = f"set -m; {shlex.join([sys.executable, '-m', 'supervisor', 'run', PATH])} & read; jobs; fg"
        with subprocess.Popen(["bash", "-c", script], cwd=tmp_path, **screen.streams) as shell:
            try:
                screen.expect("supervisor approve")
                screen.type("\n")
                screen.expect("Running", PROMPT)
                screen.type("y\n")
                assert shell.wait(60) == 0
            finally:
                shell.kill()
    screen.close()
    assert dropped(tmp_path) == ["orders"]


def test_with_no_terminal_and_no_journal_a_call_is_denied_at_once(run, tmp_path):
    with model_server(call("drop", table="orders"), "Done.") as (url, bodies):
        code, out, err = run(f"journal = false\n{ASKING.format(url=url)}", "--json", code=CODE)
    assert (code, dropped(tmp_path), events(out)[-1]["status"]) == (0, [], "completed")
    assert err.startswith("note: fixer's call to drop is denied: there is no one to ask")
    assert "there is no one to ask" in bodies[-1]["messages"][-1]["content"]


def test_with_only_a_journal_it_waits_for_the_command_that_it_gives(start, command, tmp_path):
    with model_server(call("drop", table="orders"), "Done.") as (url, _):
        process = start(ASKING.format(url=url), "--json", code=CODE, stdin=subprocess.PIPE)
        print("y", file=process.stdin, flush=True)
        note = read_note(process.stderr)
        assert '| {"table": "orders"}' in note
        assert (process.poll(), dropped(tmp_path)) == (None, [])
        code, out, _ = command(*offered(note, "approve"))
        assert (code, out.splitlines()[1]) == (0, '  | {"table": "orders"}')
        assert events(process.communicate()[0])[-1]["status"] == "completed"
    assert (process.returncode, dropped(tmp_path)) == (0, ["orders"])


def test_an_agent_that_is_only_a_specialist_is_not_launched(run):
    with model_server("Done.") as (url, _):
        config = CONFIG.format(url=url) + 'agents = ["clerk"]\n[agents.clerk]\nprovider = "small"'
        code, out, _ = run(config, "--json")
    assert (code, {event["agent"] for event in events(out)}) == (0, {"fixer"})
