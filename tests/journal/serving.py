"""A real `supervisor serve` process, a model for it that loops when told to, and plain HTTP clients."""

import http.client
import json
import os
import re
import subprocess
import sys
import threading
from contextlib import closing, contextmanager
from dataclasses import dataclass
from urllib.parse import quote

from tests.cli.harness import wait_for
from tests.forking import WITH_SETUP
from tests.gateway.kit import SCHEMA, history_of
from tests.servers import Call, Reply

SEARCH = "Search"
"""After a prompt that starts so, the model makes one call three times, of which the last is blocked."""
INSIST = "Insist"
"""After a prompt that starts so, the model makes one call until it is halted."""
_CONFIG = """
shutdown_seconds = 0.5

[providers.small]
kind = "{kind}"
base_url = "{url}/v1"
model = "small"

[agents.greeter]
provider = "small"
task = "Greet the launcher."

[gateway]
port = 0
{gateway}
"""


def model(request):
    """A step for the scripted server. It answers any other prompt by quoting its first line."""
    history = history_of(request)
    prompts = ((at, _text(item)) for at, item in enumerate(history) if item.get("role") == "user")
    at, prompt = [(at, text) for at, text in prompts if not text.startswith("(Note")][-1]
    title = prompt.partition("\n")[0]
    results = sum("tool_call_id" in item or "output" in item for item in history[at:])
    if prompt.startswith(INSIST) or (prompt.startswith(SEARCH) and results < 3):
        return Reply(calls=[Call("read", {"path": title})], size=100)
    return Reply(f"You said: {title}", size=100)


def _text(item):
    return item["content"] if isinstance(item["content"], str) else item["content"][0]["text"]


def notes_in(request):
    return re.findall(r'\(Note [0-9a-f]+:[^"]*', request.raw.decode())


def configure(folder, upstream, journal, *, kind="openai", gateway=""):
    config = folder / "agents.toml"
    settings = _CONFIG.format(kind=kind, url=upstream.url, gateway=gateway)
    config.write_text(f"journal = {json.dumps(str(journal))}\n{settings}")
    return config


def command_line(*arguments, source=None, setup=""):
    """`source` is a folder with another release. `setup` is Python that runs first."""
    if source:  # With -P it is not forked, since a template has imported today's release.
        program = ["-P", WITH_SETUP, f"import sys; sys.path.insert(0, {str(source)!r})\n{setup}"]
    else:
        program = [WITH_SETUP, setup] if setup else ["-m", "supervisor"]
    return [sys.executable, *program, *map(str, arguments)]


def run_command(*arguments, source=None):
    line = command_line(*arguments, source=source)
    return subprocess.run(line, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=60)


@dataclass
class Answer:
    status: int
    text: str
    run: str | None

    @property
    def json(self):
        return json.loads(self.text)

    @property
    def code(self):
        return self.json["error"]["code"] if self.status >= 400 else None


class Server:
    """`log` has the lines of its standard error so far, and `events` those of its output."""

    def __init__(self, process):
        self.process, self.log, self._output = process, [], []
        self._readers = [
            threading.Thread(target=lines.extend, args=[stream])
            for lines, stream in ((self.log, process.stderr), (self._output, process.stdout))
        ]
        for reader in self._readers:
            reader.start()

    @property
    def events(self):
        return [json.loads(line) for line in self._output[:]]

    def logged(self, words):
        return [line for line in self.log[:] if words in line]

    def wait_until_listening(self):
        wait_for(lambda: self.logged("listening on") or not self._readers[0].is_alive())
        assert self.logged("listening on"), self.log
        self._address = re.search(r"http://(\S+)", self.logged("listening on")[0])[1]

    def fetch(self, path, body=None, headers=None):
        """It gives up well before the journal's own wait of 60 seconds ends."""
        with closing(http.client.HTTPConnection(self._address, timeout=40)) as connection:
            method, data = ("GET", None) if body is None else ("POST", json.dumps(body))
            connection.request(method, path, data, {"content-type": "application/json", **(headers or {})})
            response = connection.getresponse()
            return Answer(response.status, response.read().decode(), response.getheader("x-supervisor-run"))

    def api(self, run, rest="", body=None):
        answer = self.fetch(f"/api/runs/{quote(run, safe='')}{rest}", body)
        assert answer.status == 200, answer.text
        return answer.json

    def stop(self):
        self.process.terminate()
        status = self.process.wait(40)
        self.join()
        return status

    def join(self):
        for reader in self._readers:
            reader.join()


@contextmanager
def serving(config, *flags, **how):
    line = command_line("serve", config, "--json", *flags, **how)
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    environment = {name: value for name, value in os.environ.items() if name != "SUPERVISOR_TOKEN"}
    with subprocess.Popen(line, text=True, env=environment, **pipes) as process:
        server = Server(process)
        try:
            server.wait_until_listening()
            yield server
        finally:
            process.kill()
            server.join()
    assert not server.logged("Traceback"), "".join(server.log)


class Client:
    """A client of Chat Completions. With a `window`, it sends its prompts and only that many other turns."""

    def __init__(self, name=None, *, window=None):
        self.history, self.run, self._window = [], None, window
        self._headers = {"x-supervisor-run": name} if name else {}

    def say(self, text):
        self.history.append({"role": "user", "content": text})
        return self

    def ask(self, server):
        """Send the history. Add the reply to it, and a failure for each of the reply's calls."""
        answer = self._send(server)
        if answer.status == 200:
            self.run = answer.run
            self._take(answer.json)
        return answer

    def work(self, server):
        """Ask until there is an answer or an error."""
        for _ in range(30):
            answer = self.ask(server)
            if answer.status != 200 or not self._has_results():
                return answer
        raise AssertionError("the loop was never stopped")

    def _send(self, server):
        start = 0 if self._window is None else len(self.history) - 2 * self._window
        sent = [item for at, item in enumerate(self.history) if at >= start or item["role"] == "user"]
        tools = [{"type": "function", "function": {"name": "read", "parameters": SCHEMA}}]
        body = {"model": "small", "messages": sent, "tools": tools}
        return server.fetch("/v1/chat/completions", body, self._headers)

    def _take(self, response):
        self.history.append(reply := response["choices"][0]["message"])
        for made in reply.get("tool_calls") or ():
            self.history.append({"role": "tool", "tool_call_id": made["id"], "content": "No such file."})

    def _has_results(self):
        return self.history[-1]["role"] == "tool"


class ChainingClient(Client):
    """A client of Responses, whose `history` holds only what comes after its `previous_response_id`."""

    _previous = None

    def _send(self, server):
        tools = [{"type": "function", "name": "read", "parameters": SCHEMA}]
        body = {"model": "small", "input": self.history, "tools": tools}
        return server.fetch("/v1/responses", body | {"previous_response_id": self._previous}, self._headers)

    def _take(self, response):
        calls = (item["call_id"] for item in response["output"] if item["type"] == "function_call")
        self._previous = response["id"]
        self.history = [
            {"type": "function_call_output", "call_id": call, "output": "No such file."} for call in calls
        ]

    def _has_results(self):
        return bool(self.history)
