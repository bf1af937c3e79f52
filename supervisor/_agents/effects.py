"""The steps that a restart must not repeat, in a bounded amount of memory."""

from collections import OrderedDict

from msgspec.structs import replace

from supervisor._journal.codec import decode, encode
from supervisor._journal.records import Packed, Step

KEPT_BYTES = 64_000_000
"""How much of their results is kept. Past that, the oldest are only known to have run."""
KEPT_STEPS = 100_000
"""An agent that never saves a checkpoint may run for ever, so past this the oldest are not known at all."""
FORGOTTEN = Packed(None)


class Effects:
    """They are kept as JSON, so that `KEPT_BYTES` is what they really take."""

    def __init__(self) -> None:
        self._whole: OrderedDict[int, bytes] = OrderedDict()
        self._forgotten: OrderedDict[int, bytes] = OrderedDict()
        self._bytes = 0
        self.dropped = 0

    def steps(self) -> dict[int, Step]:
        return {
            number: decode(body, Step) for number, body in sorted((self._forgotten | self._whole).items())
        }

    def put(self, number: int, step: Step) -> None:
        """Keep a step in place of any with that number, if it has an effect."""
        self.drop(number)
        if not step.has_effect:
            return
        self._whole[number] = body = encode(step)
        self._bytes += len(body)
        while self._bytes > KEPT_BYTES:
            oldest, body = self._whole.popitem(last=False)
            self._bytes -= len(body)
            old = decode(body, Step)
            self._forgotten[oldest] = encode(replace(old, outcome=old.outcome and FORGOTTEN))
        if len(self._whole) + len(self._forgotten) > KEPT_STEPS:
            self.drop(next(iter(self._forgotten or self._whole)))
            self.dropped += 1

    def drop(self, number: int) -> None:
        self._bytes -= len(self._whole.pop(number, b""))
        self._forgotten.pop(number, None)
