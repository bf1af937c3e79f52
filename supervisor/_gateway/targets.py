"""Where a request goes, and under which policy."""

from collections.abc import Mapping
from typing import get_args

from msgspec.structs import replace

from supervisor._agents.runtime import Runtime
from supervisor._config.gateway import GatewayConfig
from supervisor._gateway.call import Target
from supervisor._turn.settings import Settings
from supervisor._wire.types import ApiError, BadRequest
from supervisor.policy import Preset
from supervisor.policy._policy import for_model
from supervisor.providers._http import HttpProvider

_MODES = ("enforce", "observe", "buffered", "live")
_KEPT_SETTINGS = 256


class Targets:
    def __init__(self, runtime: Runtime, config: GatewayConfig) -> None:
        self._runtime, self._config = runtime, config
        self._settings: dict[object, Settings] = {}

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
            raise BadRequest("model: missing; name one that the upstream serves")
        return self._target(name, model, api)

    def _target(self, name: str, model: str | None, api: str) -> Target:
        provider = (chain := self._runtime.registry.chain(name))[0].provider
        keyless = isinstance(provider, HttpProvider) and not provider._endpoint.has_key
        return Target(chain, model, keyless and name == self._config.defaults[api])

    def settings(self, target: Target, headers: Mapping[str, str]) -> tuple[Settings, set[str]]:
        """Also return the modes that the request asks for."""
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
        declared = self._runtime.policy
        observing = True if "observe" in modes else False if "enforce" in modes else None
        key = (target.chain[0].name, target.model if declared.models else None, preset, observing)
        if key not in self._settings:
            if len(self._settings) >= _KEPT_SETTINGS:
                self._settings.clear()
            settings = Settings.resolve(
                target.chain, declared, self._runtime.detectors, stop=self._runtime.stop
            )
            policy = (
                for_model(declared, target.chain[0].name, target.model) if target.model else settings.policy
            )
            observing = policy.observe_only if observing is None else observing
            # The relay does the buffering, so that a change of mode does not rebuild the monitors.
            changes = {"observe_only": observing, "buffered": False} | ({"preset": preset} if preset else {})
            self._settings[key] = replace(settings, policy=replace(policy, **changes))
        return self._settings[key], modes
