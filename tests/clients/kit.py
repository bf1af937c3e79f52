"""Runs a client by its lines in docs/clients.md, against models that get stuck."""

import json
import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from tests.clients.coding_clis import GEMINI_SETTINGS, write
from tests.clients.command import supervisor_serve
from tests.gemini import server as gemini
from tests.servers import Api, Call, Reply, serve_in_thread

ROOT = Path(__file__).parents[2]
PROGRAMS = ROOT / ".venv-clients/bin", ROOT / ".venv-clients/node_modules/.bin"
LOOP = "I am so glad that we found her at last. "
ANSWER = "The dog was asleep under the porch all along."
HEEDS, NEEDS_HELP, HOPELESS = TASKS = ("Find Rex.", "Find Luna.", "Find Milo.")
"""Who heeds a note: the first model, only the fallback, and neither."""


@dataclass(frozen=True)
class Moves:
    """What a model says to one kind of client."""

    failing: Call
    working: Call
    last: Reply


READING = Moves(Call("read", {"path": "dog.txt"}), Call("read", {"path": "diary.txt"}), Reply(ANSWER))


@dataclass(frozen=True)
class Client:
    """`section` is its heading in the manual. Without a `program`, it is a command that takes one task."""

    section: str
    model: str
    api: Api | Literal["gemini"]
    stream: bool
    program: str | None = None
    moves: Moves = READING
    fallback: Api | None = None

    def __str__(self):
        return "-".join((self.section.replace(" ", "_"), self.model, "stream" if self.stream else "whole"))


@dataclass
class Outcome:
    """One task: how the client ended, the requests that each provider got, and the gateway's events."""

    succeeded: bool
    output: str
    first: list
    fallback: list
    events: list


def model(moves, solves):
    def reply(request):
        sent = request.raw.decode()
        task = next(task for task in TASKS if task in sent)
        if task == HEEDS and "(Note " not in sent:
            return Reply("Here is a story. ", "A story may help.", loop=LOOP)
        if "Under the porch." in sent:
            return moves.last
        if task == solves and re.search("not run|Blocked, because", sent, re.IGNORECASE):
            return Reply("I will try the diary.", "That file is gone.", [moves.working])
        return Reply("Let me look.", "The file will say.", [moves.failing])

    return reply


def run(client, folder):
    """Give the client each task, through one gateway."""
    other = client.fallback or ("openai" if client.api == "anthropic" else "anthropic")
    serve_first = gemini.serve_in_thread if client.api == "gemini" else serve_in_thread
    with (
        serve_first(model(client.moves, HEEDS)) as first,
        serve_in_thread(model(client.moves, NEEDS_HELP)) as fallback,
        serve_in_thread("") as proxy,
    ):
        config = folder / "gateway.toml"
        config.write_text(
            f'[gateway]\nfallbacks = ["big"]\n'
            f'[providers.big]\nkind = "{other}"\nmodel = "big-model"\nbase_url = "{fallback.url}/v1"\n'
        )
        with supervisor_serve(folder, config, "--upstream", f"{first.url}/v1") as gateway:
            ends = _ends(client, folder, gateway.url, proxy.url)
    assert not proxy.requests, f"the client asked for {[request.path for request in proxy.requests]}"
    assert len(gateway.runs) == len(TASKS), f"each task must be one run: {ends}"

    def asked(server, task):
        return [request for request in server.requests if task.encode() in request.raw]

    return {
        task: Outcome(*end, asked(first, task), asked(fallback, task), events)
        for task, end, events in zip(TASKS, ends, gateway.runs.values(), strict=True)
    }


def _ends(client, folder, gateway, proxy):
    page = (ROOT / "docs/clients.md").read_text()
    lines = re.search(rf"^## {client.section}\n.*?```sh\n(.*?)```", page, re.DOTALL | re.MULTILINE)[1]
    (home := folder / "home").mkdir()
    (work := folder / "work").mkdir()
    (work / "diary.txt").write_text("Under the porch.\n")
    write(home / ".gemini/settings.json", GEMINI_SETTINGS)
    subprocess.run(["git", "init", "--quiet", work], check=True)
    variables = {
        "PATH": os.pathsep.join((*map(str, PROGRAMS), os.environ["PATH"])),
        "HOME": str(home),
        "MODEL": client.model,
        "STREAM": "yes" if client.stream else "",
        **dict.fromkeys(
            ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GEMINI_API_KEY"), "sk-client-0123456789abcdef"
        ),
        # Whatever is not for loopback goes to a server that only records it.
        **dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"), proxy),
        **dict.fromkeys(("NO_PROXY", "no_proxy"), "127.0.0.1"),
    }

    def shell(task):
        return subprocess.run(
            ["sh", "-ec", lines.replace("http://127.0.0.1:8787", gateway)],
            cwd=work,
            env=variables | {"TASK": task},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=300,
        )

    if client.program is None:
        return [
            (done.returncode == 0, " ".join((done.stderr + done.stdout).split()))
            for done in map(shell, TASKS)
        ]
    shutil.copy(Path(__file__).with_name("agents") / client.program, work / "agent.py")
    done = shell("\n".join(TASKS))
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]
