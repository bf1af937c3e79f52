"""Asks a model of the OpenAI Agents SDK again when its reply is a loop, which no hook or guardrail can do."""

import dataclasses
from collections.abc import AsyncIterator, Callable, Sequence
from typing import Any

from agents import Model, ModelProvider, ModelResponse, Usage
from agents.items import TResponseStreamEvent
from openai.types.responses import ResponseCompletedEvent, ResponseOutputItemDoneEvent, ResponseOutputMessage

from supervisor.integrations._frameworks.notes import RETRY_TEMPERATURE, is_cold
from supervisor.integrations._frameworks.openai_agents_run import Run

_POSITIONS = {"input": 1, "model_settings": 2}


class _Proxy:
    """All but a subclass's own methods are the wrapped object's. So is its class, which the SDK looks at."""

    _wrapped: Any

    def __init__(self, wrapped: object) -> None:
        super().__setattr__("_wrapped", wrapped)

    def __getattribute__(self, name: str) -> Any:
        is_own = name == "_wrapped" or name in vars(type(self)) or name.startswith("__")
        if is_own and name != "__class__":
            return super().__getattribute__(name)
        return getattr(self._wrapped, name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self._wrapped, name, value)


class RetryingProvider(_Proxy, ModelProvider):
    def get_model(self, model_name: str | None) -> Model:
        return RetryingModel(self._wrapped.get_model(model_name))


class RetryingModel(_Proxy, Model):
    """A request that no supervised run made is passed on as it is."""

    async def get_response(self, *args: Any, **kwargs: Any) -> ModelResponse:
        attempts = _Attempts(args, kwargs)
        while True:
            response: ModelResponse = await attempts.ask(self._wrapped.get_response)
            if not attempts.drops(response.output, response.usage):
                return response

    async def stream_response(self, *args: Any, **kwargs: Any) -> AsyncIterator[TResponseStreamEvent]:
        """A dropped attempt's events are passed on as they come, but for `response.completed`."""
        attempts, dropped = _Attempts(args, kwargs), True
        while dropped:
            events, dropped, done = attempts.ask(self._wrapped.stream_response), False, []
            try:
                async for event in events:
                    if isinstance(event, ResponseOutputItemDoneEvent):
                        done.append(event.item)
                    elif isinstance(event, ResponseCompletedEvent):
                        response = event.response
                        if attempts.is_retry and not response.output:
                            # Or the SDK would gather the reply from the items of all the attempts.
                            response.output = done or [_empty_message()]
                        if dropped := attempts.drops(response.output or done, _usage_of(event)):
                            continue
                    yield event
            finally:
                if close := getattr(events, "aclose", None):
                    await close()


class _Attempts:
    """Keeps a request's arguments as the SDK gave them, by position or by name."""

    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._args, self._kwargs = list(args), kwargs
        self._run = Run.that_sent(self._get("input"))
        self.is_retry = False
        if self._run:  # A copy is no run's request, so any `RetryingModel` further in lets it pass.
            self._set("input", list(self._get("input")))

    def ask(self, method: Callable[..., Any]) -> Any:
        return method(*self._args, **self._kwargs)

    def drops(self, output: Sequence[Any], usage: Usage) -> bool:
        """Judge a reply. If it is dropped, count what it used, and prepare the next attempt."""
        can_retry = not self._kwargs.get("conversation_id")  # The server has stored the reply by now.
        if self._run is None or self._run.judge(output, can_retry=can_retry).action != "abort":
            return False
        self._run.usage.add(usage)
        self._set("input", self._run.next_request())
        if is_cold((settings := self._get("model_settings")).temperature):
            self._set("model_settings", dataclasses.replace(settings, temperature=RETRY_TEMPERATURE))
        self.is_retry = True
        return True

    def _get(self, name: str) -> Any:
        return self._kwargs[name] if name in self._kwargs else self._args[_POSITIONS[name]]

    def _set(self, name: str, value: object) -> None:
        if name in self._kwargs:
            self._kwargs[name] = value
        else:
            self._args[_POSITIONS[name]] = value


def _usage_of(event: ResponseCompletedEvent) -> Usage:
    fields = (
        "input_tokens",
        "output_tokens",
        "total_tokens",
        "input_tokens_details",
        "output_tokens_details",
    )
    counts = {field: getattr(event.response.usage, field, None) for field in fields}
    return Usage(requests=1, **{field: count for field, count in counts.items() if count})


def _empty_message() -> ResponseOutputMessage:
    return ResponseOutputMessage(
        id="__fake_id__", content=[], role="assistant", status="completed", type="message"
    )
