"""A model on loopback that serves another process, and a config that uses it."""

import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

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
    function = {"name": name, "arguments": json.dumps(arguments)}
    return {"tool_calls": [{"index": 0, "id": f"call_{name}", "type": "function", "function": function}]}


@contextmanager
def model_server(*replies):
    """Yields a base URL and the requests so far. A reply is text, a `call`, or an iterable of those."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            requests.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            reply = replies[len(requests) - 1]
            self.send_response(200)
            self.send_header("Content-Type", "text/event-stream")
            self.end_headers()
            with suppress(ConnectionError):
                for piece in [reply] if isinstance(reply, str | dict) else reply:
                    self.send({"delta": {"content": piece} if isinstance(piece, str) else piece})
                self.send({"delta": {}, "finish_reason": "tool_calls" if isinstance(reply, dict) else "stop"})
                self.wfile.write(b"data: [DONE]\n\n")

        def send(self, choice):
            self.wfile.write(f"data: {json.dumps({'choices': [{'index': 0, **choice}]})}\n\n".encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1", requests
        finally:
            server.shutdown()
