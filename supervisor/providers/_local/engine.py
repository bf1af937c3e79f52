"""Generation with a loaded model. Runs in a worker."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from supervisor._wire.prefill import tokens_left
from supervisor._wire.text import mend
from supervisor._wire.types import Chunk, Delta, Request
from supervisor.errors import ProviderError
from supervisor.messages import Message, Usage
from supervisor.providers._local.options import Sampling
from supervisor.providers._local.prompt import chat_forms
from supervisor.providers._local.reply import Detokeniser, Reply
from supervisor.providers._local.samplers import Sampler, usual_temperature
from supervisor.providers._local.worker import checkpoint

_MARKUP = {"<think>", "</think>", "<thought>", "</thought>", "<tool_call>", "</tool_call>"}
_UNSTATED_CONTEXT = 32_768

Step = Callable[[Any], int | None]
"""Takes a NumPy vector with the score of each possible next token. Gives the chosen one, or None to stop."""


class Model(Protocol):
    runtime: str
    config: Any
    """The model's shape, as transformers reads it."""
    defaults: Any
    """The model's own generation config."""

    def run(self, prompt: list[int], limit: int, step: Step) -> None:
        """Call `step` for each token after the prompt, until it gives None, as it does by call `limit`."""


class Engine:
    def __init__(self, tokenizer: Any, model: Model, origin: str) -> None:
        self._tokenizer, self._model, self._origin = tokenizer, model, origin
        self._context: int = getattr(model.config, "max_position_embeddings", None) or _UNSTATED_CONTEXT
        self.usual_temperature = usual_temperature(model.defaults)
        ends = model.defaults.eos_token_id
        self._ends = {*(ends if isinstance(ends, list) else [ends]), tokenizer.eos_token_id} - {None}
        added = tokenizer.added_tokens_decoder.items()
        self._unprinted = self._ends | {i for i, t in added if t.special and t.content not in _MARKUP}

    def generate(self, request: Request, sampling: Sampling, emit: Callable[[Sequence[Chunk]], None]) -> None:
        prompt = self._prompt(request)
        asked, limit = len(prompt), sampling.max_tokens
        if prefill := request._prefill:
            prompt += self._start_of_reply(prefill.message, thinking=self._is_thinking(prompt))
            limit = limit and tokens_left(limit, len(prompt) - asked)
        room = self._context - len(prompt)
        if room < 1:
            raise ProviderError(
                "context_overflow", f"the prompt has {len(prompt)} tokens; the model holds {self._context}"
            )
        reply = Reply(request.tools, sampling.stops, thinking=self._is_thinking(prompt))
        detokeniser = Detokeniser(self._decode, prompt[asked:][-4:])
        sampler = Sampler(sampling, self._model.defaults, prompt_length=asked)
        tokens, most = list(prompt), min(room, limit or room)

        def step(scores: Any) -> int | None:
            checkpoint()
            token = sampler.choose(tokens, scores)
            tokens.append(token)
            text = "" if token in self._unprinted else detokeniser.feed(token)
            emit(reply.feed(text) or [Delta("")])
            is_last = reply.stopped or token in self._ends or len(tokens) - len(prompt) == most
            return None if is_last else token

        self._model.run(prompt, most, step)
        emit(reply.feed(detokeniser.flush()))
        usage = Usage(len(prompt), len(tokens) - len(prompt))
        emit(reply.finish(self._origin, usage, cut_short=tokens[-1] not in self._ends))

    def _decode(self, tokens: list[int]) -> str:
        return str(self._tokenizer.decode(tokens, clean_up_tokenization_spaces=False))

    def _is_thinking(self, prompt: list[int]) -> bool:
        return self._decode(prompt[-8:]).rstrip().endswith("<think>")

    def _start_of_reply(self, start: Message, *, thinking: bool) -> list[int]:
        """The tokens of a prefill. What the model wrote stays text, even if it spells a control token."""

        def encode(text: str, *, plain: bool) -> list[int]:
            return list(
                self._tokenizer.encode(mend(text), add_special_tokens=False, split_special_tokens=plain)
            )

        tokens = encode("<think>\n", plain=False) if start.reasoning and not thinking else []
        if start.reasoning or thinking:
            tokens += encode(start.reasoning.strip(), plain=True) + encode("\n</think>\n\n", plain=False)
        return tokens + encode(start.text, plain=True)

    def _prompt(self, request: Request) -> list[int]:
        render = self._tokenizer.apply_chat_template
        settings = {
            "add_generation_prompt": True,
            "return_dict": True,
            "tokenizer_kwargs": {"verbose": False},
        }
        if "sanitize_control_tokens" in inspect.signature(render).parameters:
            settings["sanitize_control_tokens"] = True
        native_tools = "tools" in str(self._tokenizer.chat_template)
        refusal = None
        for chat, tools in chat_forms(request, self._origin, native_tools=native_tools):
            try:
                return list(render(chat, tools=tools, **settings)["input_ids"])
            except Exception as error:  # A template is a program, and may raise anything.
                refusal = error
        raise ProviderError("bad_request", f"the model's chat template refused the history: {refusal}")
