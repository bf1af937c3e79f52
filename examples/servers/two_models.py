"""Two scripted models behind the Chat Completions API, for trying fallbacks with no key.

The model `small` is always stuck: it calls its first tool again and again, or repeats a sentence if it has
no tools. Any other model gives one fixed answer.
"""

import json
import secrets
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PORT = 8081
ANSWER = "The test needs PostgreSQL on port 5432. Start it, and run the tests again."


def reply_to(request: dict) -> dict:
    if request.get("model") != "small":
        return {"content": ANSWER}
    if not request.get("tools"):
        return {"content": "Let me look at the error once more. " * 100}
    function = {"name": request["tools"][0]["function"]["name"], "arguments": "{}"}
    return {"tool_calls": [{"id": f"call_{secrets.token_hex(4)}", "type": "function", "function": function}]}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        reply = reply_to(request)
        finish = "tool_calls" if "tool_calls" in reply else "stop"
        choice = {"index": 0, "message": {"role": "assistant", **reply}, "finish_reason": finish}
        body = json.dumps({"object": "chat.completion", "model": request.get("model"), "choices": [choice]})
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_: object) -> None:
        """Keep the terminal for the supervisor's output."""


if __name__ == "__main__":
    with ThreadingHTTPServer(("127.0.0.1", PORT), Handler) as server, suppress(KeyboardInterrupt):
        print(f"Serving the scripted models small and big at http://127.0.0.1:{PORT}/v1", flush=True)
        server.serve_forever()
