"""A config, and a scripted model for the process that runs it."""

from contextlib import contextmanager
from functools import partial

from tests.servers import Call, Reply, serve_in_thread

CONFIG = """
[providers.small]
kind = "openai"
base_url = "{url}"
model = "small"

[agents.fixer]
provider = "small"
task = "Fix the failing test"
"""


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
