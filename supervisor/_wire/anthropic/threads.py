"""Message threads, in which the server keeps the history and a request holds only what is new.

A loop cannot be seen in such a request, and a retry would go on from a reply that the client never had. The
SDK's tool runner and its `thread` helper keep the history too, and send all of it once they are told that
the thread is lost. So that is what they are told. Any other client's thread is passed on unsupervised.
"""

from collections.abc import Mapping

from supervisor._wire.types import ApiError, Json

LOST = "thread_not_found"


def without_thread(body: Json, headers: Mapping[str, str]) -> Json:
    thread = body.get("thread")
    if not (isinstance(thread, dict) and "message-thread" in headers.get("x-stainless-helper", "")):
        return body
    if thread.get("type") != "create":
        raise ApiError(404, LOST, "thread: the supervisor keeps no threads; send the whole history")
    return {key: value for key, value in body.items() if key != "thread"}
