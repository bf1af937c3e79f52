"""What each provider is asked, for a client that has its own history and its own API."""

import re
from itertools import chain
from typing import Any

from msgspec.structs import replace

from supervisor._gateway.branch import Branch
from supervisor._gateway.call import Call
from supervisor._gateway.placing import Recipient
from supervisor._gateway.relay import Relay
from supervisor._gateway.steering import Steering
from supervisor._guard.silence import follows_results
from supervisor._turn import compaction
from supervisor._turn.endings import wants_no_output
from supervisor._turn.recovery import Retry
from supervisor._turn.routing import Endpoint
from supervisor._wire.tuning import unchanged_keys
from supervisor._wire.types import Done, Request
from supervisor.errors import ProviderError
from supervisor.messages import Message, Reasoning
from supervisor.providers._http import HttpProvider

_IMAGES = re.compile(rb'"images":\s*\[\s*\{')
_NOT_OUTPUT = ("message", "reasoning", "redacted_thinking")
_WRITE_THE_REST = Message(
    "system",
    "The user's message is the start of a text. Write only what comes next, from its very last character. "
    "Do not repeat it, comment on it or put it in a code fence.",
)


class ClientRequests:
    """The gateway's `RequestBuilder`. The client holds the history, so no request waits for the journal."""

    passes_on = True

    def __init__(self, branch: Branch, call: Call, relay: Relay, steering: Steering) -> None:
        self._branch = branch
        self._call = call
        self._relay = relay
        self._steering = steering
        self.tools = tuple(call.request.tools)
        self.is_completion = call.request.is_completion

    async def prepare(self) -> None:
        await self._steering.prepare()

    def is_overdue(self) -> bool:
        return False

    def make_room(self, endpoint: Endpoint) -> bool:
        return False  # The client compacts its own history, and needs the error to know when.

    def goes_unchanged(self) -> bool:
        return self._relay.upstream.native and not self._relay.upstream.continues

    def may_be_empty(self, done: Done) -> bool:
        """A reply with neither text nor a call may still be what the client is waiting for."""
        if done.message.tool_calls or done.message.text.strip():
            return False
        request, upstream = self._call.request, self._relay.upstream
        if done.finish not in ("stop", "repetition") or request.prefill or self.is_completion:
            return True
        history = self._branch.session.transcript.messages
        # Its reasoning does not matter: some servers file a short last answer under that.
        if wants_no_output(request.body) or (done.finish == "stop" and follows_results(history)):
            return True
        if "stop" in self._call.api.export(request.body)[0]:
            return True
        sent = (upstream.body or b"", *(data for _, data in upstream.events))
        return upstream.native and (_has_vendor_output(done.message) or any(map(_IMAGES.search, sent)))

    async def build(self, endpoint: Endpoint, retry: Retry) -> tuple[Request, int]:
        branch, session = self._branch, self._branch.session
        call, provider, transcript = self._call, endpoint.provider, session.transcript
        request, first = call.request, endpoint is call.settings.chain[0]
        transcript.make_ready(session.guard.take_note())
        chosen = {"model": call.target.model} if first and call.target.model else {}
        model = str(chosen.get("model") or getattr(provider, "model", endpoint.name))
        http = provider if isinstance(provider, HttpProvider) else None
        native = call.target.speaker(call.api, endpoint) is not None
        # A fallback's window may be smaller than the one that the client is keeping to.
        window = None if first or self.is_completion else provider.context_window
        tool_tokens = compaction.schema_tokens(self.tools) if window or not native else 0
        crowded = window is not None and transcript.tokens + tool_tokens > 0.8 * window
        origin = http._origin(model) if http and native and not crowded else None

        offered = {tool.name for tool in request.tools}
        recipient = Recipient(call.api, origin, first, getattr(provider, "dialect", None), offered)
        placed = await branch.placer.place(call.history, transcript.messages, branch.sync.ends, recipient)
        self._steering.attempt_begins()
        unchanged = placed.unchanged
        prefill = retry.continuation.prefill if retry.continuation else None
        upstream = self._relay.begin(
            endpoint.name,
            model,
            native=bool(origin),
            signing=not (unchanged and first),
            continues=bool(prefill),
        )
        if (self.is_completion or provider._completes) and not session.policy.observe_only:
            self._relay.hold_copies()
        proxy = call.client.proxy(upstream, trusted=first and call.target.takes_key, native=native)
        messages = placed.messages
        # A provider's options are for its own API, and its server may refuse them at another route.
        own = provider.options if origin is None or (http and http._api.kind == call.api.kind) else {}
        removed = {key: None for key, value in own.items() if value is None}
        if origin is None:
            if window and crowded:
                room = window - tool_tokens
                messages = tuple(compaction.compact(messages, int(room * 0.7), room) or messages)
            completing_api = http._api.completing_api if http and self.is_completion else None
            takes_prompt = provider._completes or completing_api is not None
            if self.is_completion and not takes_prompt:
                messages = (_WRITE_THE_REST, *messages)
            translated = _translated_options(call, endpoint, takes_prompt=takes_prompt)
            options = {
                **provider.options,
                **translated,
                **removed,
                **(chosen if http else {}),
            }
            options |= retry.sampling.over(options)
            optional = unchanged_keys(translated, options)
            asked = Request(
                messages, self.tools, options, replace(proxy, api=completing_api), prefill, optional
            )
            return asked, transcript.tokens + tool_tokens

        body = call.api.with_defaults(request.body, own)
        if not unchanged:
            body[call.api.history_key] = [*placed.items(), *request.prefill]
            call.api.fit_options(body, chain(reversed(request.prefill), placed.newest_first()))
        overrides = removed | retry.sampling.over(call.api.options_in(body))
        body = call.api.streamed(
            body | {"model": model} if call.target.has_model or not first else body, overrides
        )
        optional = unchanged_keys({} if first else request.body, body)
        optional |= set() if request.stream else {"stream"}
        proxy = replace(proxy, body=body, api=call.api.name)
        asked = Request(messages, self.tools, chosen, proxy, prefill, optional)
        return asked, transcript.tokens


def _translated_options(call: Call, endpoint: Endpoint, *, takes_prompt: bool) -> dict[str, Any]:
    """The client's options, for a provider that cannot take its request as it is."""
    request, provider = call.request, endpoint.provider
    options, refused = call.api.export(request.body)
    if isinstance(provider, HttpProvider):
        options, unadopted = provider._api.adopt(options)
        refused += unadopted
    elif options.get("tool_choice") == "auto":
        del options["tool_choice"]
    refused += ["suffix"] if "suffix" in options and not takes_prompt else []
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
    return any(item and item.get("type") not in _NOT_OUTPUT for item in outputs)
