"""Finds the Guard of the conversation that a reply belongs to.

One adapter serves any number of runs at once. A framework's name for a conversation, if it has one, may be
shared by runs that have nothing else in common. So each judged reply leaves a `Place`, and a history goes on
from the place of its newest reply that is known. The first run to go on from a conversation's latest place
takes its Guard. Any other has forked, and gets a copy, so runs never share evidence that they do not both
have in their past. A history with no known reply gets a new Guard.
"""

import functools
import re
import threading
import time
import uuid
from collections import OrderedDict, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple
from weakref import WeakValueDictionary

from supervisor._guard.history import CHECKPOINTS
from supervisor._guard.hosted import HostedGuard, Reply, Ruling
from supervisor._guard.keys import content_key, digest, history_keys
from supervisor.errors import ConfigError
from supervisor.events import Event
from supervisor.integrations._frameworks.events import EventSource
from supervisor.integrations._on_event import OnEvent, check_on_event, deliver
from supervisor.messages import Message
from supervisor.policy import Policy
from supervisor.policy._policy import for_model

KEPT_TURNS = 10_000
"""How many turns the remembered conversations may have in all. The least recently used are forgotten."""
_FEWEST_TURNS, _MOST_TURNS = 5, 200
"""What one conversation counts as. A Guard's own memory stops growing at about the upper figure."""
_RANDOM = re.compile(r"(?=[A-Za-z]*[0-9])[A-Za-z0-9]{8}|[A-Za-z]{16}")


class Entry(NamedTuple):
    """A message of a history, with the id that its framework has for it."""

    message: Message
    id: str | None = None


class Origin(NamedTuple):
    """Where a reply comes from. `run` and `agent` name it in events, and `model` chooses its policy."""

    run: str | None = None
    agent: str | None = None
    model: str | None = None


@dataclass(eq=False)
class _Conversation:
    guard: HostedGuard
    events: EventSource
    places: deque["Place"] = field(default_factory=lambda: deque(maxlen=CHECKPOINTS))


@dataclass(eq=False)
class Place:
    """A point in a conversation. `token` finds it again, for a framework that can store only data."""

    conversation: _Conversation
    ruling: Ruling
    token: str = field(default_factory=lambda: uuid.uuid4().hex)


def is_unique(id_: str | None) -> bool:
    """Some servers and most test models count their ids, as in `call_0`, so every conversation has those."""
    return bool(id_ and _RANDOM.search(id_))


def keys_of(reply: Entry, request_key: str) -> list[str]:
    """Return the keys by which a reply is known, with the surest first."""
    ids = (reply.id, *(call.id for call in reply.message.tool_calls[:1]))
    return [*(f"id {id_}" for id_ in ids if is_unique(id_)), content_key(reply.message, request_key)]


class Conversations:
    """Any thread may use this. `on_event` is called in the thread of the run, and outside the lock."""

    def __init__(self, policy: Policy | None, on_event: OnEvent | None) -> None:
        if not isinstance(policy, Policy | None):
            raise ConfigError(f"policy: expected a Policy, got {type(policy).__name__}")
        check_on_event(on_event)
        self._policy_for = functools.lru_cache(64)(functools.partial(for_model, policy or Policy()))
        self._on_event = on_event
        self._lock = threading.Lock()
        self._places: WeakValueDictionary[str, Place] = WeakValueDictionary()
        self._sizes: OrderedDict[_Conversation, int] = OrderedDict()
        self._size = 0

    def __deepcopy__(self, memo: object) -> "Conversations":
        """A copy of an agent goes on with the same conversations."""
        return self

    def find(self, token: str | None) -> Place | None:
        with self._lock:
            return self._places.get(token or "")

    def judge(
        self,
        history: Sequence[Entry],
        reply: Reply,
        reply_id: str | None,
        origin: Origin,
        *,
        after: Place | None = None,
        once: str | None = None,
    ) -> Place:
        """Judge a reply, and report what came of it.

        `after` is the run's last place, if it knows one. A reply with the same `once` as an earlier one gets
        its ruling.
        """
        history = history or [Entry(Message("system"))]
        messages = [entry.message for entry in history]
        keys = history_keys(messages)
        once = once and digest(once, keys[-1], ascii(reply.message.parts))
        with self._lock:
            if once and (place := self._places.get(once)):
                return place
            found_by = None
            if after is None:
                found_by = next(filter(self._places.get, _known_as(history, keys)), None)
                after = self._places.get(found_by or "")
            conversation = self._going_on_from(after, origin)
            policy = self._policy_for(origin.model)
            place = Place(conversation, conversation.guard.rule(messages, keys, reply, policy, time.time()))

            if after and conversation is not after.conversation:
                # Whoever comes from the same reply again should find this branch, which is the newer one.
                conversation.places.append(fork := Place(conversation, after.ruling))
                self._places[found_by or after.token] = fork
            own_keys = (
                [] if place.ruling.action == "abort" else keys_of(Entry(reply.message, reply_id), keys[-1])
            )
            self._places.update(dict.fromkeys(filter(None, (place.token, once, *own_keys)), place))
            conversation.places.append(place)
            self._keep(conversation)
            events = _take_events(place, reply.message, len(messages), origin)
        deliver(self._on_event, events)
        return place

    def _going_on_from(self, place: Place | None, origin: Origin) -> _Conversation:
        if place is None:
            source = EventSource(origin.run or uuid.uuid4().hex[:12])
            return _Conversation(HostedGuard(self._policy_for(origin.model)), source)
        old = place.conversation
        if not old.places or old.places[-1] is place:
            return old
        return _Conversation(old.guard.copy(), old.events)

    def _keep(self, conversation: _Conversation) -> None:
        size = min(conversation.guard.turns, _MOST_TURNS) + _FEWEST_TURNS
        self._size += size - self._sizes.pop(conversation, 0)
        self._sizes[conversation] = size
        while self._size > KEPT_TURNS:
            oldest, size = self._sizes.popitem(last=False)
            self._size -= size
            oldest.places.clear()  # A run that is still at work keeps its own place, and so its Guard.


def _known_as(history: Sequence[Entry], keys: Sequence[str]) -> Iterator[str]:
    for at in reversed(range(len(history))):
        if history[at].message.role == "assistant":
            yield from keys_of(history[at], keys[at - 1] if at else "")


def _take_events(place: Place, reply: Message, position: int, origin: Origin) -> list[Event]:
    source, reported = place.conversation.events, place.conversation.guard.reported
    told = [*reported, *source.describe(place.ruling, reply, position, origin.model or "model")]
    reported.clear()
    return [source.make(kind, origin.agent or "agent", fields) for kind, fields in told]
