"""How an operator's orders reach a request in flight."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

import anyio
from msgspec.structs import replace

from supervisor._gateway import holds
from supervisor._gateway.call import Call
from supervisor._gateway.holds import Held
from supervisor._gateway.relay import Relay
from supervisor._gateway.run import GatewayRun
from supervisor._guard import markers
from supervisor._guard.history import News
from supervisor._journal.records import Unread
from supervisor._turn.attempt import Attempt
from supervisor._turn.handover import SILENT_SECONDS
from supervisor.events import Escalated
from supervisor.messages import Message

T = TypeVar("T")


class Steering:
    """A hold ends the turn at any point. A message or an escalation is taken before each attempt.

    So as not to wait for that, it starts the turn again if that is waiting for a slot or a provider. An order
    stays with the run until a response has had it, since a request that fails is sent again without it.
    """

    def __init__(self, run: GatewayRun, call: Call, relay: Relay) -> None:
        self._run, self._call, self._relay = run, call, relay
        self._session = run.current.session
        self._scope = anyio.CancelScope()
        self._refusal: Held | None = None
        self._given: list[Unread] = []
        self._read = 0
        self._fallback: str | None = None
        self._before_attempt = False
        self._has_restarted = False

    async def run_turn(self, turn: Callable[[], Awaitable[T]]) -> T:
        """Raises `Held` if the conversation is, or comes to be, paused or cancelled."""
        while True:
            holds.ensure_not_held(self._run.id, self._run.orders)
            if self._refusal:
                raise self._refusal
            self._before_attempt = False
            with anyio.CancelScope() as self._scope:
                return await turn()
            self._has_restarted = True

    def notice(self) -> None:
        """Interrupt the turn, if the run's orders call for that."""
        attempt, has_sent = self._session.attempt, self._relay.has_sent
        is_wanted = self._new_fallback or (self._new_messages and not has_sent)
        if self._run.orders.hold:
            self._scope.cancel()
        elif attempt and has_sent:
            self._leave_once_silent(attempt)
        elif (attempt or self._before_attempt) and is_wanted:
            self._scope.cancel()

    def refuse(self, refusal: Held) -> None:
        """End the request for a hold on another run."""
        self._refusal = refusal
        self._scope.cancel()

    async def prepare(self) -> None:
        while messages := self._new_messages:
            self._given += messages
            with anyio.CancelScope(shield=True):
                await self._give([each.sent.text for each in messages])
        if fallback := self._new_fallback:
            self._fallback = fallback
            self._escalate(fallback)
        if self._has_restarted and self._relay.has_sent:  # The new turn knows nothing of the old one's text.
            provider = self._fallback or str(self._session.totals.provider)
            self._relay.release(markers.after_fault(provider, is_same=not self._fallback))
        self._before_attempt, self._has_restarted = True, False

    def attempt_begins(self) -> None:
        self._before_attempt = False

    def mark_read(self) -> None:
        """Record that a provider is answering a request with the messages that were given."""
        for each in self._given[self._read :]:
            self._run.recorder.put("sent", each.key, replace(each.sent, read=True))
        self._read = len(self._given)

    def settle(self) -> None:
        """Strike off the orders that this turn has had, now that it has ended in a reply or a halt."""
        run = self._run
        self.mark_read()
        if self._given:
            run.orders = replace(run.orders, unread=run.orders.unread[len(self._given) :])
        if self._fallback and self._fallback == run.orders.fallback and not run.is_on_side_request:
            run.orders = replace(run.orders, fallback=None)

    @property
    def _new_messages(self) -> tuple[Unread, ...]:
        """They are for the conversation, and would be lost on a request such as "write a title"."""
        return () if self._run.is_on_side_request else self._run.orders.unread[len(self._given) :]

    @property
    def _new_fallback(self) -> str | None:
        return None if self._run.orders.fallback == self._fallback else self._run.orders.fallback

    def _leave_once_silent(self, attempt: Attempt) -> None:
        """Text that a client has cannot be taken back, so a reply that keeps coming is left to finish."""
        if not (self._new_fallback and self._session.attempt is attempt):
            return
        loop = asyncio.get_running_loop()
        if (due := attempt._last_content + SILENT_SECONDS) > loop.time():
            loop.call_at(due, self._leave_once_silent, attempt)
        else:
            self._scope.cancel()

    async def _give(self, texts: list[str]) -> None:
        """The model gets them as notes, which later requests keep. To the monitors they are prompts."""
        session, transcript = self._session, self._session.transcript
        session.reopen()
        await session.observe_news(News([Message("user", text) for text in texts], ()))
        transcript.make_ready(None)
        notes = [
            session.guard.notes.marked(f"A person who oversees this work says: {text}") for text in texts
        ]
        transcript.append_to_last(notes)
        transcript.notes_on_last -= len(notes)  # They leave room for the supervisor's own.

    def _escalate(self, fallback: str) -> None:
        session, names = self._session, [each.name for each in self._call.settings.chain]
        if fallback not in names[1:]:
            return  # The config has changed since the order, or the client has chosen another provider.
        at = names.index(fallback)
        intervention = session.guard.escalate_on_request(at - 1)
        session.reporter.emit_for(intervention, Escalated, from_provider=names[at - 1], to_provider=fallback)
