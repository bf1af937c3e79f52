"""The gateway's core, which says what becomes of a request. A shell receives it, and sends the answer.

A history that is passed on unsupervised, or to be counted, goes without the gateway's markers and signatures.
"""

import re
from collections.abc import Mapping
from typing import NamedTuple

from supervisor._agents.runtime import Runtime
from supervisor._config.gateway import GatewayConfig
from supervisor._gateway import placing, shared_account, stored
from supervisor._gateway.call import Call, Client, Inherited, Target
from supervisor._gateway.client_history import ClientHistory
from supervisor._gateway.control import ConversationControls
from supervisor._gateway.conversations import GatewayConversations
from supervisor._gateway.exchange import Exchange
from supervisor._gateway.preloading import preload
from supervisor._gateway.reading import HistoryReader, parse_body
from supervisor._gateway.targets import Targets, for_completion
from supervisor._gateway.users import User, check_cap
from supervisor._guard.keys import digest
from supervisor._journal.journal import Journal
from supervisor._turn import compaction
from supervisor._wire.registry import DEFAULT_API
from supervisor._wire.served import PROMPT_KEY, Api, Incoming
from supervisor._wire.text import dumps
from supervisor._wire.types import ApiError, BadRequest, Json

_NAME = re.compile(r"[\w.:@/+=-]{1,120}", re.ASCII)


class Forward(NamedTuple):
    """A request that goes to the target's first provider unsupervised."""

    api: Api
    route: str
    body: bytes
    target: Target


class Service:
    def __init__(self, runtime: Runtime, journal: Journal, config: GatewayConfig) -> None:
        self._runtime, self._journal = runtime, journal
        journal.watch(patient=config.pass_unrecorded)
        self.users: dict[str, User] = {}
        """By name. One whose key was removed stays, since it may be given another."""
        self.configure(config)
        self._conversations = GatewayConversations(runtime, journal)
        self.controls = ConversationControls(runtime, journal, self._conversations)
        self._reader, self._responses = HistoryReader(), stored.Responses(stored.KEPT_BYTES)

    def configure(self, config: GatewayConfig) -> None:
        """Serve new requests with this config, and with the runtime's present policy and providers."""
        self._config, self.targets = config, Targets(self._runtime, config)
        for name, table in config.keys.items():
            self.users.setdefault(name, User(name, self._journal)).configure(table)

    async def preload(self) -> None:
        if self._config.defaults:
            settings, _ = self.targets.settings(self.targets.default(DEFAULT_API.name), {})
            await preload(self._journal, self._reader, self._conversations, settings.policy)

    async def answer(
        self, method: str, api: Api, route: str, headers: Mapping[str, str], client: Client, body: bytes
    ) -> Exchange | Forward | Json:
        """Return an exchange to start, a request to forward, or the answer itself. Raises `ApiError`."""
        known, implied = api.read_route(route)
        if method == "POST" and known in (api.route, api.counting_route, api.compacting_route):
            given = implied | await parse_body(api, body) | api.fixed_fields(route, client.query)
            if known == api.route:
                return await self._supervise(headers, api, client, api.self_contained(given, headers))
            return await self._measure(headers, api, known, client, given)
        if method == "POST" and known == api.describing_route:
            return self._describe(api, known, await parse_body(api, body))
        if implied and known in (api.route, api.counting_route):
            raise ApiError(405, "method_not_allowed", "this route takes only POST")
        return self._other(api, route, client, body)

    def _other(self, api: Api, route: str, client: Client, body: bytes) -> Forward | Json:
        """Serve a route about which the gateway knows nothing, or only what to say in a server's place."""
        target = self.targets.default(api.name)
        if target.speaker(api):
            return Forward(api, route, body, target)
        # Vertex AI has other vendors' APIs too, at paths under /v1 that look like Gemini's.
        has_own_key_only = api.key_header in client.headers and DEFAULT_API.key_header not in client.headers
        if route.startswith(f"{DEFAULT_API.root}/") and not has_own_key_only:
            return Forward(DEFAULT_API, route.removeprefix(DEFAULT_API.root), body, target)
        answer = api.stand_in(route, {})
        return Forward(api, route, body, target) if answer is None else answer

    def _describe(self, api: Api, route: str, body: Json) -> Forward | Json:
        target = self.targets.pick(api.name, body.get("model") or body.get("name"))
        answer = None if target.speaker(api) else api.stand_in(route, body)
        return _pass_on(api, route, body, target) if answer is None else answer

    async def _supervise(
        self, headers: Mapping[str, str], api: Api, client: Client, given: Json
    ) -> Exchange | Forward | Json:
        target = self.targets.pick(api.name, given.get("model"))
        settings, modes = self.targets.settings(target, headers, client.mode)
        name = self._name(headers, client)
        incoming, history, inherited = await self._read(api, client, given, name)
        unanswerable = all(message.role == "assistant" for message in history.messages)
        if (incoming.unsupervised or unanswerable) and (provider := target.speaker(api)):
            if client.mode == "enforce" and not (unanswerable and api.stand_in(api.route, given)):
                why = f"key {client.user!r} is always supervised, and this request cannot be"
                raise ApiError(403, "supervision_required", f"{why}; ask for one reply, in text")
            body = provider._finished(api, placing.without_ours(api, incoming, history))
            return _pass_on(api, api.route, body, target)
        if unanswerable and (answer := api.stand_in(api.route, given)):
            return answer
        if "previous_response_id" in incoming.body and inherited.previous and not target.speaker(api):
            raise stored.unknown_response()
        if unanswerable and api.history_key == PROMPT_KEY:
            raise BadRequest("prompt: expected one text, since this provider speaks another API")
        if unanswerable:
            raise BadRequest(f"{api.history_key}: there is no message to answer")
        if self._journal.health.fault and not self._config.pass_unrecorded:
            await self._journal.probe()
        await check_cap(client.user, client.spend)
        if incoming.is_completion:  # Each is a run of its own, so that the same one again is no repeat.
            settings, name = for_completion(settings), None
        history = placing.set_prefill_aside(api, incoming, history)
        buffered = "buffered" in modes or (
            "live" not in modes and (incoming.structured or self._runtime.policy.buffered)
        )
        call = Call(api, incoming, history, inherited, client, target, settings, name, buffered)
        return Exchange(self._runtime, self._conversations, call, self._config.keep_alive_seconds)

    async def _measure(
        self, headers: Mapping[str, str], api: Api, route: str, client: Client, body: Json
    ) -> Forward | Json:
        """Serve a route that counts or compacts a history, and gives no reply."""
        target = self.targets.pick(api.name, body.get("model"))
        if target.speaker(api) or route == api.compacting_route:
            try:
                incoming, history, _ = await self._read(api, client, body, self._name(headers, client))
                body = placing.without_ours(api, incoming, history)
            except BadRequest:  # It is for the upstream to refuse, unless it may hide another user's id.
                if client.user and api.stores_responses:
                    raise
            return _pass_on(api, route, body, target)
        if (counted := api.counted(body)) is not body:
            body = await parse_body(api, dumps(counted))
        incoming, history, _ = await self._read(api, client, body, self._name(headers, client))
        tokens = compaction.tokens(history.messages)
        return api.token_count(tokens + compaction.schema_tokens(incoming.tools))

    async def _read(
        self, api: Api, client: Client, body: Json, name: str | None
    ) -> tuple[Incoming, ClientHistory, Inherited]:
        inherited = Inherited()
        if client.user:
            shared_account.check_fields(api, body)
        if api.stores_responses:
            body, inherited = await stored.expand(self._journal, self._responses, api, body, client, name)
        incoming, history = await self._reader.read(api, body, client.identity)
        incoming.previous = inherited.previous
        return incoming, history, inherited

    def _name(self, headers: Mapping[str, str], client: Client) -> str | None:
        """A user's names begin with the user's own, so a run's id never shows that another has used one."""

        def first(names: tuple[str, ...]) -> str:
            return next(filter(None, (headers.get(name, "").strip() for name in names)), "")

        if not (name := first(self._config.run_headers)):
            return None
        name = "/".join(filter(None, (name, first(self._config.agent_headers))))
        # A secret could not be hidden once it was in a run's id.
        if not _NAME.fullmatch(name) or self._runtime.secrets.hide(name, client.secrets) != name:
            name = digest(name)[:16]
        return f"{client.user}:{name}" if client.user else name


def _pass_on(api: Api, route: str, body: Json, target: Target) -> Forward:
    """Forward a history unsupervised."""
    model = target.model or getattr(target.chain[0].provider, "model", None)
    route, body = api.write_route(route, body | {"model": model} if target.has_model else body)
    return Forward(api, route, dumps(body), target)
