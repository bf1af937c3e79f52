"""One supervised request, from finding its conversation to the last byte of its response."""

import logging
from collections.abc import Mapping
from typing import NamedTuple

import anyio
import anyio.lowlevel
from msgspec.structs import replace

from supervisor._agents.outcome import halted, report_end
from supervisor._agents.runtime import Runtime
from supervisor._gateway import stored
from supervisor._gateway.call import Call
from supervisor._gateway.conversation import GatewayConversation
from supervisor._gateway.conversations import GatewayConversations, Taken
from supervisor._gateway.headers import response_headers
from supervisor._gateway.relay import Relay
from supervisor._gateway.requests import ClientRequests
from supervisor._gateway.router import OneRoundRouter
from supervisor._turn.turn import Sink, SupervisedTurn
from supervisor._wire.text import dumps, json_object
from supervisor._wire.types import ApiError, Json
from supervisor.errors import FaultKind, Halted, JournalError, ProvidersUnavailable, UsageError
from supervisor.events import RunRestarted, RunStarted

_STATUS: dict[FaultKind, int] = {
    "bad_request": 400,
    "context_overflow": 400,
    "stall": 504,
    "spend_cap": 402,
    "quota": 402,
    "rate_limit": 429,
}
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
        self._run: dict[str, str] = {}
        self._whole: Response | None = None
        """The response, unless it is a stream."""

    def cancel(self) -> None:
        self._scope.cancel()

    async def start(self) -> Response:
        """Begin the turn, and wait until there is something to send. Call `cancel` afterwards."""
        self._runtime.task_group().start_soon(self._produce, name="gateway request")
        await self.relay.wait()
        streaming = {"content-type": self._call.api.stream_type, "cache-control": "no-cache"}
        return self._whole or Response(200, self._headers(self.relay.upstream.headers) | streaming, None)

    async def _produce(self) -> None:
        call = self._call
        try:
            with self._scope:
                await self._converse(
                    await self._conversations.take(call.request.entries, call.client.identity, call.name)
                )
        except Halted as halt:
            said = f"loop-supervisor halted this agent ({halt.reason}): {halt}. A new prompt reopens it."
            self._fail(ApiError(400, "supervisor_halted", said), {"x-should-retry": "false"})
        except ProvidersUnavailable as error:
            self._pass_on(error)
        except (JournalError, UsageError) as error:
            self._fail(unavailable(error))
        except Exception as error:  # One request must not end the server.
            _log.error("a request failed with %s", type(error).__name__, exc_info=self._runtime.log_content)
            self._fail(ApiError(500, "supervisor_error", f"the gateway failed with {type(error).__name__}"))
        finally:
            if not self.relay.over:
                self._fail(unavailable())

    async def _converse(self, taken: Taken) -> None:
        call, relay, conversation = self._call, self.relay, taken.conversation
        session, was_halted = conversation.session, conversation.session.halt_error is not None
        self._run = {"x-supervisor-run": conversation.id}
        session.recorder.secrets = call.client.secrets
        try:
            session.open(self._runtime.task_group(), call.settings)
            session.budget.tick(True)
            if not session.reporter.seq:
                session.reporter.emit(
                    RunStarted, provider=session.totals.provider, preset=session.policy.preset
                )
            interrupted = await conversation.follow(call.request.entries, taken.keys, taken.nodes)
            if was_halted and not session.halt_error:
                was_halted = False
                session.reporter.emit(RunRestarted, reason="reopened")
            requests = ClientRequests(conversation, call, relay)
            router = OneRoundRouter(call, relay, session.reporter)
            sink = Sink(relay.release, anyio.lowlevel.checkpoint_if_cancelled)
            reply = await SupervisedTurn(session, requests, router, sink, may_repeat=interrupted).run()
            rest = relay.conclude(reply.done, shortened=reply.shortened)
            whole = relay.whole() if not call.request.stream or stored.is_wanted(call) else {}
            stored_as = stored.keep(session.recorder, call, whole, taken)
            conversation.answered(call.client.identity, call.request.entries[-1].message, stored_as)
        finally:
            self._close(conversation, report_halt=not was_halted)
        await session.recorder.commit()
        if not call.request.stream:
            headers = self._headers(relay.upstream.headers) | {"content-type": "application/json"}
            self._whole = Response(200, headers, dumps(whole))
        relay.end(rest)

    def _close(self, conversation: GatewayConversation, *, report_halt: bool) -> None:
        session = conversation.session
        session.budget.tick(False)
        session.close()
        if report_halt and (halt := session.halt_error):
            totals = session.totals
            report_end(session.reporter, replace(halted(halt), usage=totals.usage, cost=totals.cost))
        self._conversations.give_back(conversation, self._call.size)
        session.recorder.touch()
        session.recorder.seal()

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
        return response_headers(upstream) | self._run | marked


def unavailable(cause: JournalError | UsageError | None = None) -> ApiError:
    """Return the 503 for a journal that failed, or else for a gateway that is shutting down."""
    if isinstance(cause, JournalError):
        return ApiError(503, "supervisor_journal", f"the journal could not be used: {cause}")
    return ApiError(503, "supervisor_stopping", "the gateway is shutting down; send the request again")
