"""The supervised turn, for a client that has its own history, its own retries and its own API."""

import re
from collections.abc import Mapping
from typing import Any

import anyio
import anyio.lowlevel
from msgspec.structs import replace

from supervisor._events.reporter import Reporter
from supervisor._gateway import placing
from supervisor._gateway.call import Call
from supervisor._gateway.conversation import GatewayConversation
from supervisor._gateway.relay import Relay, Upstream
from supervisor._turn import compaction
from supervisor._turn.attempt import Attempt
from supervisor._turn.routing import Endpoint, Route
from supervisor._turn.turn import SupervisedTurn
from supervisor._wire.types import Done, Request
from supervisor.errors import ProviderError, ProvidersUnavailable
from supervisor.messages import Message, Reasoning
from supervisor.providers._http import HttpProvider

_IMAGES = re.compile(rb'"images":\s*\[\s*\{')
_MUTE = ("message", "reasoning", "redacted_thinking")


class _OneRound(Route):
    """Asks each provider once and never waits, since a client's SDK has its own retries and backoff.

    A reply that broke off gets one more try, because no SDK retries that.
    """

    def __init__(self, call: Call, relay: Relay, reporter: Reporter) -> None:
        super().__init__(call.settings.chain, 0.0, reporter)
        self._call, self._relay = call, relay
        self._again: set[Endpoint] = set()

    def failed(self, endpoint: Endpoint, error: ProviderError, *, shared: bool) -> None:
        call, first = self._call, endpoint is self._chain[0]
        own_key, own_model = first and bool(call.target.takes_key), first and call.target.model is not None
        mistaken = {
            "auth": own_key,
            "unavailable": own_model,
            "bad_request": first,
            "context_overflow": first,
        }
        # One client's key, quota or choice of model says nothing of the provider's health.
        private = mistaken.get(error.kind) or (own_key and error.kind in ("quota", "rate_limit"))
        super().failed(endpoint, error, shared=shared and not private)
        if mistaken.get(error.kind):
            raise ProvidersUnavailable({endpoint.name: error})
        upstream = self._relay.upstream
        accepted = upstream.provider == endpoint.name and upstream.status == 200
        if accepted and self._faults[endpoint] == 1 and error.kind in ("truncated", "server"):
            self._again.add(endpoint)
        else:
            self._again.discard(endpoint)

    async def _wait_for_one(self, order: tuple[Endpoint, ...]) -> Endpoint:
        left = [each for each in order if each not in self._errors or each in self._again]
        if not left:
            raise ProvidersUnavailable({each.name: self._errors[each] for each in self._chain})
        now = anyio.current_time()
        return min(left, key=lambda each: (each.breaker.ready_at(now) > now, each in self._errors))

    def _usable(self, endpoint: Endpoint, order: tuple[Endpoint, ...], now: float) -> bool:
        return True


class GatewayTurn(SupervisedTurn):
    """`done` is the committed reply, and `upstreams` holds each provider's last response."""

    done: Done

    def __init__(self, thread: GatewayConversation, call: Call, relay: Relay) -> None:
        tools = tuple(call.request.tools)
        super().__init__(
            thread.session, tools, relay.release, delivered=anyio.lowlevel.checkpoint_if_cancelled
        )
        self._thread, self._call, self._relay = thread, call, relay
        self._route = _OneRound(call, relay, thread.session.reporter)
        self.upstreams: dict[str, Upstream] = {}

    async def _persist(self) -> None:
        """The client holds the history, so only the response waits for the journal."""

    def _made_room(self, endpoint: Endpoint, attempt: Attempt) -> bool:
        return False  # The client compacts its own history, and needs the error to know when.

    def _may_be_empty(self, done: Done) -> bool:
        """A reply with neither text nor a call may still be what the client is waiting for."""
        if done.message.tool_calls or done.message.text.strip():
            return False
        request, upstream = self._call.request, self._relay.upstream
        if done.finish not in ("stop", "repetition") or request.prefill:
            return True
        if "stop" in self._call.api.export(request.body)[0]:
            return True
        sent = (upstream.body or b"", *(data for _, data in upstream.events))
        return upstream.native and (_has_vendor_output(done.message) or any(map(_IMAGES.search, sent)))

    async def _commit(self, endpoint: Endpoint, done: Done) -> None:
        self.done = replace(done, usage=done.usage or self._usage)
        await super()._commit(endpoint, done)

    def _request(self, endpoint: Endpoint, changed: Mapping[str, Any]) -> tuple[Request, int]:
        call, provider, transcript = self._call, endpoint.provider, self._session.transcript
        request, first = call.request, endpoint is call.settings.chain[0]
        transcript.make_ready()
        chosen = {"model": call.target.model} if first and call.target.model else {}
        model = str(chosen.get("model") or getattr(provider, "model", endpoint.name))
        http = provider if isinstance(provider, HttpProvider) else None
        native = http is not None and http._api is call.api
        # A fallback's window may be smaller than the one that the client is keeping to.
        window = None if first else provider.context_window
        tool_tokens = compaction.schema_tokens(self._tools) if window or not native else 0
        crowded = window is not None and transcript.tokens + tool_tokens > 0.8 * window
        origin = http._origin(model) if http and native and not crowded else None

        placed = placing.place(self._thread, request, call.api, origin, first)
        unchanged = placing.is_unchanged(placed)
        upstream = self._relay.begin(
            endpoint.name, model, native=bool(origin), signing=not (unchanged and first)
        )
        self.upstreams[endpoint.name] = upstream
        proxy = call.proxy(first, native, upstream)
        messages = tuple(each.message for each in placed)
        if origin is None:
            if window and crowded:
                messages = _fit(messages, window - tool_tokens)
            options = {
                **provider.options,
                **translated(call, endpoint),
                **(chosen if http else {}),
                **changed,
            }
            return Request(messages, self._tools, options, proxy), transcript.tokens + tool_tokens

        body = {key: value for key, value in provider.options.items() if value is not None} | request.body
        if not unchanged:
            call.api.write_history(body, placed, getattr(provider, "dialect", None))
            body[call.api.history_key] += request.prefill
        body = call.api.streamed(body | {"model": model}, changed)
        return Request(messages, self._tools, chosen, replace(proxy, body=body)), transcript.tokens


def translated(call: Call, endpoint: Endpoint) -> dict[str, Any]:
    """The client's options, for a provider that cannot take its request as it is."""
    request, provider = call.request, endpoint.provider
    options, refused = call.api.export(request.body)
    if isinstance(provider, HttpProvider):
        options, unadopted = provider._api.adopt(options)
        refused += unadopted
    elif options.get("tool_choice") == "auto":
        del options["tool_choice"]
    refused += [*request.foreign, *(["a final assistant message"] if request.prefill else [])]
    if refused:
        names = ", ".join(list(dict.fromkeys(refused))[:10])[:500]
        raise ProviderError(
            "bad_request", f"this cannot be translated for provider {endpoint.name!r}: {names}"
        )
    return options


def _has_vendor_output(reply: Message) -> bool:
    """Such as a generated image, a search or a request for approval."""
    kept = [part.opaque for part in reply.parts if isinstance(part, Reasoning) and part.opaque]
    outputs = (item for each in kept for item in (each.get("block"), *each.get("items", ())))
    return any(item and item.get("type") not in _MUTE for item in outputs)


def _fit(messages: tuple[Message, ...], window: int) -> tuple[Message, ...]:
    return tuple(compaction.compact(messages, int(window * 0.7), window) or messages)
