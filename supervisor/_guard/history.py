"""Following a history that its owner edits.

The owner of a history (a program's own loop, a gateway's client, the caller of `Guard.check`) sends all of
it each time. Between two requests it may have added to it, trimmed it, rewritten old messages, dropped our
reply, or gone back to an earlier one. The monitors must see each real step once, so the question is always
which of our replies this history goes on from.

A `Checkpoint` is kept for each reply that the owner was given. A reply is recognised by the whole history
up to it, or else by its call ids, or else by its content. Then:

    the latest reply is there        what follows it is new, whatever became of the messages before it
    the same request comes again     the reply is being regenerated: go back to before it
    the request is there, and more   the reply was dropped or rewritten: it still happened, so go on
    an earlier reply is there        the history has forked: go back to that reply
    the first request comes again    the whole job is being regenerated: start over
    no reply of ours is there        it was summarised: keep the evidence, and go on after its last reply
"""

from collections import Counter
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from supervisor._guard.keys import content_key, digest, extended, ids_key, image_urls
from supervisor._guard.ladder import Ladder
from supervisor._guard.monitors import Evidence
from supervisor.detect._types import Finding
from supervisor.events import Loopy
from supervisor.messages import Message, ToolCall

REPLAYED = 256
"""How many messages of a history that is new to the monitors they are given."""
CHECKPOINTS = 128
"""How many replies back a fork is recognised."""
DELIVERIES = 8
"""How often in quick succession one request may get the same calls. Clients do retry, but not for ever."""


class Standing(Struct, frozen=True):
    """What a fork takes back besides the evidence. The fields are those of `GuardState`."""

    ladder: Ladder = Ladder()
    rehearsal: Ladder | None = None
    loopy: Loopy = Loopy()
    note: str | None = None
    turns: int | None = None

    def at_turn(self, turns: int) -> "Standing":
        """Return this standing for a run that has had that many turns. Hints are rationed by turn number."""
        shift = 0 if self.turns is None else turns - self.turns
        return replace(self, ladder=replace(self.ladder, quiet_until=self.ladder.quiet_until + shift))


class Checkpoint(Struct, frozen=True):
    """A reply's keys, and where the run stood after it. `evidence` is the number of observations by then."""

    key: str = ""
    request: str = ""
    ids: str = ""
    content: str = ""
    evidence: int = 0
    standing: Standing = Standing()

    @classmethod
    def of(cls, reply: Message, request: str, evidence: int, standing: Standing) -> "Checkpoint":
        return cls(extended(request, reply), request, ids_key(reply), content_key(reply), evidence, standing)


class Delivered(Struct, frozen=True):
    """How often in a row a request got one set of calls, and when it last did. `key` covers both."""

    key: str = ""
    count: int = 0
    time: float = 0.0


class SyncState(Struct, frozen=True, omit_defaults=True):
    """What has happened since the latest checkpoint."""

    request: str = ""
    """The key of a request that has had no reply yet."""
    first_request: str = ""
    """The same, without the refused replies and their results that a Guard's caller has added since."""
    instructions: str = ""
    """A digest of that request's system messages. A key ignores their numbers, which may be the very task."""
    seen: tuple[str, ...] = ()
    """Keys of the messages that the monitors have had since the latest checkpoint."""
    standing: Standing | None = None
    """Where the run stood before any attempt at that request."""
    delivered: Delivered = Delivered()


class News(Struct, frozen=True):
    """What a history holds that the monitors have not had."""

    messages: Sequence[Message]
    calls: Sequence[ToolCall]
    """The calls that its first results answer, as the model wrote them."""
    fork: Checkpoint | None = None
    """Where the run must go back to first."""
    interrupted: bool = False
    """The owner heard only part of the last reply, so the model may say it again."""
    skipped: int = 0
    """How many more messages before these are new, but too old for the monitors."""


class HistorySync(Struct):
    checkpoints: list[Checkpoint] = []
    state: SyncState = SyncState()

    @property
    def head(self) -> Checkpoint:
        """The latest checkpoint, or an empty one before the first reply."""
        return self.checkpoints[-1] if self.checkpoints else Checkpoint()

    def follow(
        self, messages: Sequence[Message], keys: Sequence[str], evidence: Evidence, *, background: bool
    ) -> News:
        """Take a request with its `history_keys`. The evidence has our replies as the model wrote them."""
        ours = evidence.last_reply(evidence.total)
        count, unanswered = len(self.checkpoints), bool(self.state.request)
        last_reply = after_last_reply(messages) - 1
        if keys[-1] != self.head.request:
            start, recognised = self._locate(messages, keys, background)
        elif background and messages[-1].role == "user":
            start, recognised = len(messages) - 1, True  # A timer's message comes anew each time.
        else:
            self.checkpoints.pop()
            start, recognised = self._locate(messages, keys, background)

        fork = self.head if len(self.checkpoints) < count else None
        seen = () if fork else self.state.seen
        theirs = messages[last_reply] if last_reply >= 0 else None
        interrupted = theirs is not None and (
            is_cut_short(ours, theirs) or (unanswered and last_reply >= start and not theirs.tool_calls)
        )
        unseen = _after_seen(messages, start, seen)
        start = max(unseen, len(messages) - REPLAYED)
        goes_on = unanswered and all(message.role != "user" for message in messages[start:])
        first_request = self.state.first_request if goes_on else keys[-1]
        instructions = digest(*(message.text for message in messages if message.role == "system"))
        self.state = replace(
            self.state, request=keys[-1], first_request=first_request, instructions=instructions, seen=seen
        )
        self.mark_seen(messages[start:])

        answered = after_last_reply(messages, start)
        calls = {call.id: call for call in messages[answered - 1].tool_calls} if answered else {}
        if recognised and (ours := evidence.last_reply(fork.evidence) if fork else ours):
            own = {call.id: call for call in ours.tool_calls}
            calls = own if calls.keys() <= own.keys() else calls | own
        return News(messages[start:], tuple(calls.values()), fork, interrupted, start - unseen)

    def mark_seen(self, messages: Sequence[Message]) -> None:
        """Remember that the monitors have had these messages, in case the next request holds them too."""
        seen = (*self.state.seen, *(key for message in messages for key in _own_keys(message)))
        self.state = replace(self.state, seen=seen[-2 * REPLAYED :])

    def begin_attempts(self, standing: Standing) -> None:
        self.state = replace(self.state, standing=standing)

    def forget_deliveries(self) -> None:
        self.state = replace(self.state, delivered=Delivered())

    def check(self, reply: Message, now: float, wait_seconds: float) -> Finding | None:
        """Find calls that an owner which never records them is about to be given once more."""
        if not (self.state.request and reply.tool_calls):
            return None
        if (count := self._deliveries(reply, now, wait_seconds)) < DELIVERIES:
            return None
        evidence = f"the same request got the same call {count + 1} times"
        ids = tuple(call.id for call in reply.tool_calls)
        return Finding("repeated_call", evidence, "stop", "signature", ids)

    def replied(self, checkpoint: Checkpoint, reply: Message, now: float, wait_seconds: float) -> None:
        count = self._deliveries(reply, now, wait_seconds) + 1
        self.state = SyncState(delivered=Delivered(self._delivery_key(reply), count, now))
        self.checkpoints.append(checkpoint)
        del self.checkpoints[:-CHECKPOINTS]

    def _delivery_key(self, reply: Message) -> str:
        return content_key(reply, self.state.first_request + self.state.instructions)

    def _deliveries(self, reply: Message, now: float, wait_seconds: float) -> int:
        """A request that comes after a wait is a scheduled job, and starts the count again."""
        last = self.state.delivered
        same = now - last.time < wait_seconds and last.key == self._delivery_key(reply)
        return last.count if same else 0

    def _locate(self, messages: Sequence[Message], keys: Sequence[str], background: bool) -> tuple[int, bool]:
        """Return where the new messages start, and whether a reply was recognised.

        The checkpoints that a fork leaves behind are dropped.
        """
        if not self.checkpoints:
            return 0, True
        # Replies that were refused may look like earlier ones, but none of them is a checkpoint's.
        first = self.state.first_request
        at, index = self._find_reply(messages[: keys.index(first) + 1] if first in keys else messages, keys)
        if index < len(self.checkpoints) - 1 and self.head.request in requests_gone_on_from(messages, keys):
            after = keys.index(self.head.request) + 1
            return after + (messages[after].role == "assistant"), True
        if index < 0 and (background or keys[-1] != self.checkpoints[0].request):
            return after_last_reply(messages), False
        del self.checkpoints[index + 1 :]
        return at + 1, True

    def _find_reply(self, messages: Sequence[Message], keys: Sequence[str]) -> tuple[int, int]:
        """Return the position of the last reply that is recognised, and its checkpoint's; or -1 for both."""
        head, last = self.head, after_last_reply(messages) - 1
        if head.ids and head.ids == ids_key(messages[last]) and head.content == content_key(messages[last]):
            # Where ids are reused, a loop in a sliding window makes the very same history again.
            return last, len(self.checkpoints) - 1
        found_at = found = -1
        for field, key_of in (("key", None), ("ids", ids_key), ("content", content_key)):
            # A weaker likeness counts only for a later reply than a stronger one has found.
            known = {getattr(each, field): n for n, each in enumerate(self.checkpoints) if n > found}
            known.pop("", None)
            for at in range(len(messages) - 1, found_at, -1) if known else ():
                message = messages[at]
                if message.role == "assistant" and (key := key_of(message) if key_of else keys[at]) in known:
                    found_at, found = at, known[key]
                    break
        return found_at, found


def after_last_reply(messages: Sequence[Message], before: int | None = None) -> int:
    """Return the position that follows the last reply before position `before`, or 0 if there is none."""
    positions = reversed(range(len(messages) if before is None else before))
    return next((at + 1 for at in positions if messages[at].role == "assistant"), 0)


def requests_gone_on_from(messages: Sequence[Message], keys: Sequence[str]) -> set[str]:
    """Return the keys that are followed by anything but calls, as a request is whose reply was dropped."""
    return {key for key, following in zip(keys, messages[1:], strict=False) if not following.tool_calls}


def is_cut_short(ours: Message | None, theirs: Message) -> bool:
    """Whether the owner kept only the start of a reply, as when its speech was interrupted."""
    if ours is None or theirs.tool_calls or theirs.text.strip() == ours.text.strip():
        return False
    return ours.text.startswith(theirs.text.rstrip(" .…-—"))


def _own_keys(message: Message) -> list[str]:
    """Keys that hold wherever the message stands in a history."""
    if message.role == "assistant":
        return [ids_key(message), content_key(message)] if message.tool_calls else [content_key(message)]
    return [digest(message.role, message.tool_call_id or "", message.text.strip(), *image_urls(message))]


def _after_seen(messages: Sequence[Message], start: int, seen: Sequence[str]) -> int:
    """Return the position after the last message, from `start` on, that the monitors have already had."""
    unmatched = Counter(seen)
    for at in range(start, len(messages)) if seen else ():
        keys = _own_keys(messages[at])
        if any(unmatched[key] > 0 for key in keys):
            unmatched.subtract(keys)
            start = at + 1
    return start
