"""Asks a model of the OpenAI Agents SDK again when its reply is a loop, which no hook or guardrail can do."""

import dataclasses
from collections.abc import AsyncIterator, Sequence
from typing import Any

from agents import Model, ModelResponse, ModelSettings, Usage
from agents.items import TResponseStreamEvent
from openai.types.responses import ResponseCompletedEvent, ResponseOutputItemDoneEvent, ResponseOutputMessage

from supervisor.integrations._frameworks.notes import RETRY_TEMPERATURE, is_cold
from supervisor.integrations._frameworks.openai_agents_run import Run

_OWN = ("get_response", "stream_response", "_wrapped")


class RetryingModel(Model):
    """A request that no supervised run made is passed on as it is."""

    def __init__(self, model: Model) -> None:
        self._wrapped = model

    def __getattribute__(self, name: str) -> Any:
        """All else is the model's, such as its settings, its advice on retries and its clean-up."""
        is_own = name in _OWN or name.startswith("__")
        return super().__getattribute__(name) if is_own else getattr(self._wrapped, name)

    async def get_response(
        self,
        system_instructions: str | None,
        input: Any,
        model_settings: ModelSettings,
        *args: Any,
        **kwargs: Any,
    ) -> ModelResponse:
        attempts = _Attempts(input, model_settings, kwargs)
        while True:
            response = await self._wrapped.get_response(
                system_instructions, attempts.input, attempts.settings, *args, **kwargs
            )
            if not attempts.drops(response.output, response.usage):
                return response

    async def stream_response(
        self,
        system_instructions: str | None,
        input: Any,
        model_settings: ModelSettings,
        *args: Any,
        **kwargs: Any,
    ) -> AsyncIterator[TResponseStreamEvent]:
        """A dropped attempt's events are passed on as they come, but for `response.completed`."""
        attempts, dropped = _Attempts(input, model_settings, kwargs), True
        while dropped:
            dropped, done = False, []
            events = self._wrapped.stream_response(
                system_instructions, attempts.input, attempts.settings, *args, **kwargs
            )
            try:
                async for event in events:
                    if isinstance(event, ResponseOutputItemDoneEvent):
                        done.append(event.item)
                    elif isinstance(event, ResponseCompletedEvent):
                        response = event.response
                        if attempts.input is not input and not response.output:
                            # Or the SDK would gather the reply from the items of all the attempts.
                            response.output = done or [_empty_message()]
                        if dropped := attempts.drops(response.output or done, _usage_of(event)):
                            continue
                    yield event
            finally:
                if close := getattr(events, "aclose", None):
                    await close()


class _Attempts:
    def __init__(self, request: Any, settings: ModelSettings, options: dict[str, Any]) -> None:
        self.input, self.settings, self._run = request, settings, Run.that_sent(request)
        self._can_retry = not options.get("conversation_id")  # The server has stored the reply by now.

    def drops(self, output: Sequence[Any], usage: Usage) -> bool:
        """Judge a reply. If it is dropped, count what it used, and prepare the next attempt."""
        if self._run is None or self._run.judge(output, can_retry=self._can_retry).action != "abort":
            return False
        self._run.usage.add(usage)
        self.input = self._run.next_request()
        if is_cold(self.settings.temperature):
            self.settings = dataclasses.replace(self.settings, temperature=RETRY_TEMPERATURE)
        return True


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
