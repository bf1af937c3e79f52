"""A receiver on loopback, and configs that loop."""

import json
import socket
import threading
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.runtime.kit import LOOP, virtual_time_loop
from tests.servers import Reply

HANG = "hang"
LOOPING = Reply("Well, ", loop=LOOP, size=40)
VIRTUAL = "asyncio", {"loop_factory": virtual_time_loop}
PATH = "/services/T000/B000/very%2Fsecret"
CONFIG = """
[providers.small]
kind = "openai"
base_url = "{url}"
model = "small"
price = {{ input = 1, output = 2 }}
fallbacks = ["big"]

[providers.big]
kind = "openai"
base_url = "{url}"
model = "big"

[agents.fixer]
provider = "small"
task = "Find the dog"
"""


@dataclass
class Post:
    path: str
    headers: dict
    body: bytes


@dataclass
class Inbox:
    origin: str = ""
    posts: list = field(default_factory=list)
    taken: list = field(default_factory=list)
    """The messages that were answered with success."""
    answer: Callable | None = None
    """Gives the answer to a post, in the place of the fixed ones."""

    @property
    def url(self):
        return self.origin + PATH

    @property
    def messages(self):
        return [json.loads(post.body) for post in self.posts]


@contextmanager
def receiving(*answers):
    """Each answer is a status, a status with headers, or `HANG`. The last repeats."""
    inbox, over, answers = Inbox(), threading.Event(), answers or (200,)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            answer = answers[min(len(inbox.posts), len(answers) - 1)]
            inbox.posts.append(Post(self.path, {k.lower(): v for k, v in self.headers.items()}, body))
            answer = inbox.answer(inbox.posts[-1]) if inbox.answer else answer
            if answer == HANG:
                over.wait()
                return
            status, headers = answer if isinstance(answer, tuple) else (answer, {})
            if status < 300 and self.headers["content-type"] == "application/json":
                inbox.taken.append(json.loads(body))
            self.send_response(status)
            for name, value in {"content-length": "0", **headers}.items():
                self.send_header(name, value)
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        inbox.origin = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield inbox
        finally:
            over.set()
            server.shutdown()


@contextmanager
def refusing():
    """The address of a port that is ours, and that nothing listens on."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"
