"""A real HTTP server on loopback that speaks Chat Completions, Responses and Messages from a script.

    script = [
        Raw(429, {"error": {"message": "Slow down"}}, {"retry-after": "1"}),
        Reply("Let me look.", calls=[Call("read", {"path": "a.txt"})]),
        Reply("Half an answer", fault="cut", at=2),
        Reply("Well, ", loop="I am stuck. "),       # goes on until the client leaves
        "Done.",                                    # short for Reply("Done.")
    ]
    async with serve(*script) as server:
        provider = server.provider("openai")        # or "anthropic", or your own with server.url + "/v1"
        ...
        first = server.requests[0]
        first.body, first.headers, first.rejected
        await first.ended.wait()
        first.disconnected_at                       # time.monotonic(), or None if the client stayed

Each valid request takes the next step, and the last step repeats. A step may also be a function from the
`Received` request to a step. An invalid history takes no step: it gets a 400, as from the real API, and
`serve` fails on exit unless it was given `allow_rejections=True`.

To move a fault through a stream:

    for at in reply.positions("anthropic"):
        async with serve(reply.failing("error", at)) as server: ...

A test that is not async, such as one of another process, uses `with serve_in_thread(*script) as server`.
"""

from tests.servers.replies import APIS, FAULTS, Api, Call, Raw, Reply
from tests.servers.rules import rejection
from tests.servers.server import serve, serve_in_thread

__all__ = ["APIS", "FAULTS", "Api", "Call", "Raw", "Reply", "rejection", "serve", "serve_in_thread"]
