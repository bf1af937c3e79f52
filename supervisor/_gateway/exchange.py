"""One supervised request, from finding its conversation to the last byte of its response."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

import anyio
import anyio.lowlevel
from msgspec.structs import replace

from supervisor._agents.outcome import halted, report_end
from supervisor._agents.runtime import Runtime
from supervisor._gateway import recent_openings, stored
from supervisor._gateway.call import Call
from supervisor._gateway.conversations import GatewayConversations, Taken
from supervisor._gateway.headers import response_headers
from supervisor._gateway.holds import Held
from supervisor._gateway.openings import HaltedOpening
from supervisor._gateway.relay import Relay
from supervisor._gateway.requests import ClientRequests
from supervisor._gateway.router import OneRoundRouter
from supervisor._gateway.run import GatewayRun
from supervisor._gateway.steering import Steering
from supervisor._guard.history import News
from supervisor._journal.store import Fenced
from supervisor._turn.output import Sink
from supervisor._turn.turn import SupervisedTurn
from supervisor._wire.text import dumps, json_object
from supervisor._wire.types import ApiError, Json
from supervisor.errors import FaultKind, Halted, JournalError, ProvidersUnavailable, UsageError
from supervisor.events import RunRestarted, RunStarted

_STATUS: dict[FaultKind, int] = {
    "bad_request": 400,
    "invalid_call": 400,
    "context_overflow": 400,
    "stall": 504,
    "spend_cap": 402,
    "quota": 402,
    "rate_limit": 429,
}
_CLAIMS = 64
"""Each order from another process can spoil one, and a request in a new run would escape those orders."""
_FINAL = {"x-should-retry": "false"}
_log = logging.getLogger("supervisor")


class Response(NamedTuple):
    """Without a `body` it is a stream, which the exchange's `relay` has."""

    status: int
    headers: dict[str, str]
    body: bytes | None


class Exchange:
    """The turn has its own task, which is cancelled only through its scope, so no commit is half made."""

    def __init__(
        self, runtime: Runtime, conversations: GatewayConversations, call: Call, keep_alive_seconds: float
    ) -> None:
        self._runtime, self._conversations, self._call = runtime, conversations, call
        self.relay = Relay(
            call.api, call.request, call.request.stream and not call.buffered, keep_alive_seconds
        )
        self._scope = anyio.CancelScope()
        self.streams = call.request.stream
        self.run: str | None = None
        """The id of its run, once that is known."""
        self.failure: Halted | ProvidersUnavailable | None = None
        """What its error response stands for, if it is one of these."""
        self._whole: Response | None = None
        """The response, unless it is a stream."""

    def cancel(self) -> None:
        self._scope.cancel()

    async def start(self) -> Response:
        """Begin the turn, and wait until there is something to send. Call `cancel` afterwards."""
        self._runtime.task_group().start_soon(self._produce, name="gateway request")
        await self.relay.wait()
        return self._whole or self.begin_stream(self.relay.upstream.headers)

    def begin_stream(self, upstream: Mapping[str, str]) -> Response:
        """Return the head of a stream. From now on, an error is sent as its last event."""
        self.relay.begun = True
        kind = self._call.api.content_type(self._call.request)
        streaming = {"content-type": kind, "cache-control": "no-cache"}
        return Response(200, self._headers(upstream) | streaming, None)

    async def _produce(self) -> None:
        try:
            with self._scope:
                await self._converse()
        except Halted as halt:
            self.failure = halt
            if isinstance(halt, HaltedOpening):
                self.run, self.failure = halt.run, Halted(halt.reason, str(halt))
            said = f"loop-supervisor halted this agent ({halt.reason}): {halt}. A new prompt reopens it."
            self._fail(ApiError(400, "supervisor_halted", said), _FINAL)
        except Held as refusal:
            self.run = refusal.run
            self._fail(refusal, _FINAL)
        except ProvidersUnavailable as error:
            self.failure = error
            self._pass_on(error)
        except (JournalError, UsageError) as error:
            self._fail(unavailable(error))
        except Exception as error:  # One request must not end the server.
            _log.error("a request failed with %s", type(error).__name__, exc_info=self._runtime.log_content)
            self._fail(ApiError(500, "supervisor_error", f"the gateway failed with {type(error).__name__}"))
        finally:
            if not self.relay.over:
                self._fail(unavailable())

    async def _converse(self) -> None:
        """Another process may change a run just before this one takes it. The last try is in a new run."""
        for apart in (*[False] * _CLAIMS, True):
            taken = await self._conversations.take(self._call, apart=apart)
            try:
                await self._answer(taken)
                return
            except Fenced:
                if apart or self.relay.upstreams:
                    raise

    async def _answer(self, taken: Taken) -> None:
        """Nothing ends a response, not even a halt, before it is in the journal."""
        call, relay, run = self._call, self.relay, taken.run
        session, earlier_halt = run.current.session, run.current.session.guard.state.halt
        self.run = run.id
        session.recorder.secrets, session.payer = call.client.secrets, call.client.spend
        session.totals.name_client(call.client.user, call.client.program, call.target.model)
        run.begin_request(call, steering := Steering(run, call, relay))
        try:
            try:
                with anyio.CancelScope(shield=True):
                    news = await self._follow(taken)
                if taken.shared:  # This claims the run, before anything is spent on it.
                    await session.recorder.commit()
                rest, whole = await self._take_turn(run, steering, may_repeat=news.interrupted)
            except ProvidersUnavailable as error:
                run.failure = "providers_unavailable", str(error)
                raise
            except Held as refusal:
                if refusal.run != run.id:
                    run.failure = (
                        refusal.code,
                        f"an operator has stopped run {refusal.run}, whose name it had",
                    )
                raise
            finally:
                self._close(run, steering, newly_halted=session.guard.state.halt is not earlier_halt)
        except (Halted, Held):
            await session.recorder.commit()
            await recent_openings.wait_until_known(run.request)
            raise
        except ProvidersUnavailable:
            with suppress(JournalError):
                await session.recorder.commit()
            raise
        await session.recorder.commit()
        if not call.request.stream:
            headers = self._headers(relay.upstream.headers) | {"content-type": "application/json"}
            self._whole = Response(200, headers, dumps(whole))
        relay.end(rest)

    async def _follow(self, taken: Taken) -> News:
        run, session = taken.run, taken.run.current.session
        was_halted = run.is_halted
        session.open(self._runtime.task_group(), self._call.settings)
        session.budget.tick(True)
        session.recorder.touch()
        if not session.reporter.seq:
            session.reporter.emit(RunStarted, provider=session.totals.provider, preset=session.policy.preset)
        news = await run.current.follow(self._call.history, taken.found)
        run.went_on(self._call)
        if was_halted and not (run.is_halted or session.halt_error):
            session.reporter.emit(RunRestarted, reason="reopened")
        return news

    async def _take_turn(
        self, run: GatewayRun, steering: Steering, *, may_repeat: bool
    ) -> tuple[list[bytes], Json]:
        """Return the rest of the stream, and the response as one object if anyone needs that."""
        call, relay, session = self._call, self.relay, run.current.session
        requests = ClientRequests(run.current, call, relay, steering)
        router = OneRoundRouter(call, relay, session)
        sink = Sink(relay.release, anyio.lowlevel.checkpoint_if_cancelled, relay.sent)
        reply = await steering.run_turn(
            lambda: SupervisedTurn(
                session, requests, router, sink, may_repeat=may_repeat, on_answer=steering.mark_read
            ).run()
        )
        steering.settle()
        rest = relay.conclude(reply.done, shortened=reply.shortened)
        whole = relay.whole() if not call.request.stream or stored.is_wanted(call) else {}
        run.answered(call.history, stored.keep(run, call, whole))
        return rest, whole

    def _close(self, run: GatewayRun, steering: Steering, *, newly_halted: bool) -> None:
        session = run.current.session
        session.budget.tick(False)
        session.close()
        run.current.transcript.end_turn()
        if halt := session.halt_error:
            if newly_halted:
                totals = session.totals
                report_end(session.reporter, replace(halted(halt), usage=totals.usage, cost=totals.cost))
            run.halted(self._call)
            steering.settle()
            if run.orders.unread and not run.is_on_side_request:
                run.reopen()  # A message has come too late for this turn.
        run.end_request()
        session.recorder.seal()
        self._conversations.give_back(run)

    def _pass_on(self, failed: ProvidersUnavailable) -> None:
        """The first provider's error is the one that the client would have had without the gateway."""
        name, error = next(iter(failed.errors.items()))
        upstream = self.relay.upstreams.get(name)
        headers = upstream.headers if upstream and (upstream.status or 0) >= 400 else {}
        status = error.status if error.status and error.status >= 400 else _STATUS.get(error.kind, 502)
        code = "context_length_exceeded" if error.kind == "context_overflow" else error.kind
        failure = ApiError(status, code, str(error) if len(failed.errors) == 1 else str(failed))
        self._fail(failure, headers, upstream.body if upstream and upstream.native and headers else None)

    def _fail(self, failure: ApiError, headers: Mapping[str, str] = {}, body: bytes | None = None) -> None:
        error: Json = self._call.api.error(failure)
        if self.relay.begun:
            said = json_object((body or b"").decode(errors="replace")) or {}
            self.relay.fail(said if isinstance(said.get("error"), dict) else error)
            return
        kind = headers.get("content-type") if body else None
        sent = self._headers(headers) | {"content-type": kind or "application/json"}
        self._whole = Response(failure.status, sent, body or dumps(error))
        self.relay.end()

    def _headers(self, upstream: Mapping[str, str]) -> dict[str, str]:
        marked = {"x-supervisor-marker": "repeat"} if self.relay.repeats else {}
        named = {"x-supervisor-run": self.run} if self.run else {}
        return response_headers(upstream) | named | marked


def unavailable(cause: JournalError | UsageError | None = None) -> ApiError:
    """Return the 503 for a journal that failed, or else for a gateway that is shutting down."""
    if isinstance(cause, JournalError):
        return ApiError(503, "supervisor_journal", f"the journal could not be used: {cause}")
    return ApiError(503, "supervisor_stopping", "the gateway is shutting down; send the request again")
