"""A config, and a scripted model for the process that runs it."""

import json
import shlex
import time
from contextlib import contextmanager
from functools import partial

from tests.servers import Call, Reply, serve_in_thread

PATH = "my project/agents.toml"
CONFIG = """
[providers.small]
kind = "openai"
base_url = "{url}"
model = "small"

[agents.fixer]
provider = "small"
task = "Fix the failing test"
"""


def events(out):
    return [json.loads(line) for line in out.splitlines()]


def advised(text):
    """The arguments of the last `supervisor resume` that the text gives."""
    return shlex.split(text[text.rindex("supervisor resume") :].splitlines()[0])[1:]


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def call(name, **arguments):
    return Reply(calls=[Call(name, arguments)])


@contextmanager
def model_server(*replies):
    """Yields a base URL, and the bodies of the requests so far."""
    bodies = []

    def step(reply, request):
        bodies.append(request.body)
        return reply

    with serve_in_thread(*(partial(step, reply) for reply in replies)) as server:
        yield f"{server.url}/v1", bodies
