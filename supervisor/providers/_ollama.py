"""A model in Ollama."""

from functools import partial

from supervisor._wire.ollama.options import native
from supervisor._wire.prefill import fields_of
from supervisor._wire.registry import APIS
from supervisor._wire.served import Api
from supervisor._wire.types import Json, Prefill, ProxyOptions, Request
from supervisor.providers._continuing import ollama_prefill
from supervisor.providers._http import HttpProvider

_OF_LOADING = ("num_ctx", "num_batch", "num_gpu", "num_thread", "main_gpu", "use_mmap", "keep_alive")
"""Ollama loads a model again when these change, so a request that only loads one must have them too."""


class Ollama(HttpProvider):
    """A model behind Ollama's own API, on this machine or at `base_url`.

    `options` are flat, so `num_predict` stands beside `keep_alive`. `context_window` is sent as `num_ctx`.
    """

    _api = APIS["ollama"]

    def _finished(self, api: Api, body: Json) -> Json:
        if api.kind != self._api.kind:
            return body
        given = {key: value for key, value in native(self.options).items() if key in _OF_LOADING}
        return api.with_defaults(body, {"num_ctx": self.context_window, **given})

    @property
    def _formats_with_tools(self) -> bool:
        return False

    def _usual_temperature(self) -> float:
        return 0.8

    @property
    def _may_continue(self) -> bool:
        return self._sends_prefill

    async def _prefill(self, request: Request, reasoning: str, text: str) -> Prefill | None:
        proxy, api = request._proxy or ProxyOptions(), self._api
        if not self._api_of(proxy).prefillable:
            return None
        asked = proxy.body or api.with_options({"model": self.model}, fields_of(request))
        ask = partial(self._ask, proxy=proxy)
        return await ollama_prefill(ask, self._finished(api, asked), reasoning, text)
