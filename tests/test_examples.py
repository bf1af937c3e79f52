"""Every file in examples/ runs as a user would run it."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parent.parent / "examples"
HELPERS = {"models.py", "stuck_server.py"}  # The manual's examples run the server.
PRINTS = {
    "tool_agent.py": ["blocked count_stock", "completed: We have 12."],
    "custom_agent.py": ["completed:\nRivers carve valleys.\nOwls hunt by ear."],
    "own_loop_chat.py": ["> Where can I park?\n[A loop was cut short. main is trying again.]\nYou can park"],
    "fallback_chain.py": ["small -> second\nsecond failed: overloaded\ncompleted on third: Air scatters"],
    "crash_and_resume.py": [
        "paying invoice 7\nsecond process\ncompleted: I was told: The call was interrupted"
    ],
    "stuck_cli.py": ["2. cat notes.txt: ran\n3. cat notes.txt: denied."],
    "team.py": ["dba wants to call drop_table", "completed: Report(dropped=[], "],
    "event_subscriber.py": ['"monitor":"gives_up"', '"agent":"second"'],
}


def output_of(name, *arguments):
    env = {key: value for key, value in os.environ.items() if not key.endswith("MODEL")}
    command = [sys.executable, "-W", "error", EXAMPLES / name, *arguments]
    done = subprocess.run(command, env=env, input="", capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


@pytest.mark.parametrize("name", sorted({path.name for path in EXAMPLES.glob("*.py")} - HELPERS))
def test_example(name, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    if name == "stuck_cli.py":
        subprocess.run([sys.executable, "-m", "supervisor", "hook", "install", "claude"], check=True)
    output = output_of(name)
    for expected in PRINTS[name]:
        assert expected in output


def test_the_team_drops_the_table_once_that_is_approved():
    assert "completed: Report(dropped=['import_2024'], " in output_of("team.py", "--yes")
