"""The halt of an unnamed request that ends with a prompt, and goes on from no reply of ours.

Nothing tells its resend from a person who asks again, or from another user with the same key. So only the
very same request is refused, under the same policy and providers, and for only `OPENING_SECONDS`.
"""

import time

import msgspec

from supervisor._events.recorder import Recorder
from supervisor._gateway import holds
from supervisor._gateway.call import Call
from supervisor._guard.keys import digest
from supervisor._journal.codec import decode
from supervisor._journal.lookup import Lookup
from supervisor._journal.records import Node
from supervisor._wire.text import dumps
from supervisor.errors import Halted, HaltReason


class HaltedOpening(Halted):
    """A request is the one that `run` was halted at."""

    def __init__(self, run: str, reason: HaltReason, detail: str) -> None:
        super().__init__(reason, detail)
        self.run = run


def link_halt(recorder: Recorder, call: Call, halt: Node) -> None:
    recorder.link(_history_key(call), None)
    recorder.link(_request_key(call), halt)


def ensure_not_halted(lookup: Lookup, call: Call) -> None:
    if not (lookup.linked([_history_key(call)]) and (body := lookup.link(_request_key(call)))):
        return
    halt = decode(body, Node)
    is_recent = time.time() < halt.time + holds.OPENING_SECONDS
    if halt.state.halt and is_recent and not holds.is_reopened(lookup, halt):
        raise HaltedOpening(halt.run, *halt.state.halt)


def _history_key(call: Call) -> str:
    """It is looked up first, since it is much cheaper to work out than the request's."""
    return digest("halted opening", call.name or "", call.history.keys[-1], call.history.instructions)


def _request_key(call: Call) -> str:
    """Some clients follow a stream that failed with the same request, unstreamed."""
    ignored = call.api.history_key, "stream", "stream_options"
    options = {key: value for key, value in call.request.body.items() if key not in ignored}
    providers = [(each.name, str(getattr(each.provider, "model", ""))) for each in call.settings.chain]
    policy = msgspec.json.encode(call.settings.policy, order="sorted")
    return digest(
        _history_key(call), dumps([options, providers, call.target.model]).decode(), policy.decode()
    )
