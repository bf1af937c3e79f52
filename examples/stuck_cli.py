"""A script that plays Claude Code with a stuck model, to show what the installed hook does.

    supervisor hook install claude
    python examples/stuck_cli.py

It finds the hook in Claude Code's settings, and sends it the events of a session in which the model asks for
the same command again and again. It needs no Claude Code, runs no such command and changes no setting.
"""

import json
import os
import subprocess
import sys
import uuid
from pathlib import Path

COMMAND = "cat notes.txt"
RESULT = "cat: notes.txt: No such file or directory"
SESSION = str(uuid.uuid4())


def find_hook() -> str:
    """Return our hook's command line. Any other hooks in the settings are left alone."""
    settings = Path(os.environ.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude", "settings.json")
    events = json.loads(settings.read_bytes()).get("hooks", {}) if settings.exists() else {}
    for group in events.get("PreToolUse", []):
        for hook in group["hooks"]:
            if "supervisor._hooks" in hook.get("command", ""):
                return hook["command"]
    sys.exit(f"There is no hook in {settings}. Run `supervisor hook install claude` first.")


def send(hook: str, name: str, **fields: object) -> dict:
    event = json.dumps({"hook_event_name": name, "session_id": SESSION, **fields})
    done = subprocess.run(hook, shell=True, input=event, capture_output=True, text=True, check=True)
    return json.loads(done.stdout or "{}")


hook = find_hook()
send(hook, "UserPromptSubmit", prompt="Summarise my notes.")
for number in range(1, 11):
    call = {"tool_name": "Bash", "tool_input": {"command": COMMAND}, "tool_use_id": f"call_{number}"}
    answer = send(hook, "PreToolUse", **call)
    denial = answer.get("hookSpecificOutput", {}).get("permissionDecisionReason")
    if "stopReason" in answer:
        print(f"{number}. {COMMAND}: halted. {answer['stopReason']}")
        break
    if denial:
        print(f"{number}. {COMMAND}: denied. {denial}")
    else:
        print(f"{number}. {COMMAND}: ran")
        send(hook, "PostToolUseFailure", **call, error=RESULT)
    send(hook, "PostToolBatch", tool_calls=[call | {"tool_response": denial or RESULT}])
send(hook, "SessionEnd")
