"""The gateway's core, inside the HTTP client of a vendor's SDK.

The core needs an event loop that outlives any one request, so it runs in a thread of its own, the *engine*.
The thread or task that made a request, its *caller*, does all the talking to the client's own server. So the
client's proxy, certificates, hooks and timeouts apply, and an interrupt or a cancellation works as it did.

Waking another thread for each chunk would cost as much as the SDK does. So the engine holds a lock whenever
it is not asleep, and a caller that has read a chunk takes that lock and judges the chunk itself.

    supervise.py     checks the arguments, and copies the SDK's client
    supervision.py   the settings, and the engine's life
    http_client.py   the copy's HTTP client
    responses.py     the responses that it gives the SDK
    callers.py       what a caller does, synchronously or not, with backlog.py
    handover.py      one request, as its caller and the engine share it
    engine.py        the thread, its event loop and its lock
"""
