"""Where a request goes, and under which policy."""

from collections.abc import Mapping
from functools import lru_cache
from typing import get_args

from msgspec.structs import replace

from supervisor._agents.runtime import Runtime
from supervisor._config.gateway import GatewayConfig
from supervisor._config.tokens import Mode
from supervisor._gateway.call import Target
from supervisor._turn.routing import Endpoint
from supervisor._turn.settings import Settings
from supervisor._wire.registry import APIS
from supervisor._wire.types import ApiError, BadRequest
from supervisor.policy import Preset
from supervisor.policy._policy import for_model
from supervisor.providers._http import HttpProvider

_MODES = ("enforce", "observe", "buffered", "live")
_KEPT_SETTINGS = 256


class Targets:
    def __init__(self, runtime: Runtime, config: GatewayConfig) -> None:
        self._runtime, self._config = runtime, config
        self._cached_settings = lru_cache(_KEPT_SETTINGS)(self._resolve)

    def default(self, api: str) -> Target:
        return self._target(self._config.defaults[api], None, api)

    def pick(self, api: str, model: object) -> Target:
        if not isinstance(model, str | None):
            raise BadRequest("model: expected a string")
        config, default = self._config, self._config.defaults[api]
        if model and model not in config.named:
            model = config.aliases.get(model, model)
        name, model = (model, None) if model and model in config.named else (default, model or None)
        if model is None and name not in config.named:
            if not APIS[api].completes:
                raise BadRequest("model: missing; name one that the upstream serves")
            return replace(self._target(name, None, api), has_model=False)
        return self._target(name, model, api)

    def _target(self, name: str, model: str | None, api: str) -> Target:
        provider = (chain := self._runtime.registry.chain(name))[0].provider
        keyless = isinstance(provider, HttpProvider) and not provider._endpoint.has_key
        return Target(chain, model, keyless and name == self._config.defaults[api])

    def settings(
        self, target: Target, headers: Mapping[str, str], fixed: Mode | None = None
    ) -> tuple[Settings, set[str]]:
        """Return the settings for a request with these headers, and the modes that it asks for.

        With a mode that is `fixed` by the client's key, the headers cannot change how it is judged.
        """
        preset = headers.get("x-supervisor-preset", "").strip().lower()
        modes = {mode.strip().lower() for mode in headers.get("x-supervisor-mode", "").split(",")} - {""}
        if preset and preset not in get_args(Preset):
            raise ApiError(
                400, "invalid_header", f"X-Supervisor-Preset: use one of {', '.join(get_args(Preset))}"
            )
        if not modes <= set(_MODES):
            raise ApiError(
                400, "invalid_header", f"X-Supervisor-Mode: use one or more of {', '.join(_MODES)}"
            )
        observing = True if "observe" in modes else False if "enforce" in modes else None
        if fixed:
            preset, observing = "", fixed == "observe"
        model = target.model if self._runtime.policy.models else None
        return self._cached_settings(target.chain, model, preset, observing), modes

    def _resolve(
        self, chain: tuple[Endpoint, ...], model: str | None, preset: str, observing: bool | None
    ) -> Settings:
        runtime = self._runtime
        settings = Settings.resolve(chain, runtime.policy, runtime.detectors, stop=runtime.stop)
        policy = for_model(runtime.policy, chain[0].name, model) if model else settings.policy
        observing = policy.observe_only if observing is None else observing
        # The relay does the buffering, so that a change of mode does not rebuild the monitors.
        changes = {"observe_only": observing, "buffered": False} | ({"preset": preset} if preset else {})
        return replace(settings, policy=replace(policy, **changes))


def for_completion(settings: Settings) -> Settings:
    """A completion has one attempt that can loop, and that must neither escalate nor halt."""
    policy = settings.policy
    if min(policy.escalate_after, policy.halt_after) > 1:
        return settings
    return replace(settings, policy=replace(policy, escalate_after=2, halt_after=2))
