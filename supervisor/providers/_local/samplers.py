"""Chooses the next token from a model's scores, in the same way on every runtime."""

from collections import Counter
from importlib import import_module
from typing import Any

from supervisor.providers._local.options import Sampling

_DRY_BASE = 1.75
_DRY_ALLOWED = 2
_DRY_LONGEST = 32
"""The penalty for a copy of this length already rules a token out."""
_DRY_WINDOW = 1024
_GREEDY_BELOW = 1e-4


def usual_temperature(defaults: Any) -> float:
    """The temperature that a generation config gives to a request that names none."""
    if not defaults.do_sample:
        return 0.0
    return 1.0 if defaults.temperature is None else float(defaults.temperature)


class Sampler:
    """The choices for one reply. It has random numbers of its own, so a seed touches no global state."""

    def __init__(self, sampling: Sampling, defaults: Any, prompt_length: int) -> None:
        self._numpy: Any = import_module("numpy")
        self._random = self._numpy.random.default_rng(sampling.seed)
        self._sampling, self._defaults, self._prompt_length = sampling, defaults, prompt_length

    def choose(self, tokens: list[int], scores: Any) -> int:
        """The token to follow `tokens`, which are the prompt and the reply so far."""
        scores = scores.astype("float64")
        if self._numpy.isnan(scores).any():
            raise ValueError("its scores are not numbers; try dtype = 'float32'")
        self._penalise_all(tokens, scores)
        self._penalise_reply(tokens[self._prompt_length :], scores)
        temperature = self._sampling.temperature
        if temperature is None:
            temperature = usual_temperature(self._defaults)
        if temperature > _GREEDY_BELOW:
            scores /= temperature
            self._drop_unlikely(scores)
            # The best score after Gumbel noise is a draw from the softmax. Unlike a search of the cumulative
            # sum, it is seldom changed by the rounding in which runtimes and processors differ.
            scores += self._random.gumbel(size=len(scores))
        return int(scores.argmax())

    def _setting(self, name: str) -> Any:
        asked = getattr(self._sampling, name)
        return getattr(self._defaults, name, None) if asked is None else asked

    def _penalise_all(self, tokens: list[int], scores: Any) -> None:
        """The penalties of transformers, which count the prompt too."""
        if penalty := self._setting("repetition_penalty"):
            seen = [token for token in set(tokens) if token < len(scores)]
            scores[seen] *= self._numpy.where(scores[seen] < 0, penalty, 1 / penalty)
        if size := self._setting("no_repeat_ngram_size"):
            head = tokens[len(tokens) - size + 1 :]
            for end in range(size - 1, len(tokens)):
                if tokens[end - size + 1 : end] == head:
                    scores[tokens[end]] = -self._numpy.inf

    def _penalise_reply(self, reply: list[int], scores: Any) -> None:
        """OpenAI's two penalties, and DRY ("don't repeat yourself").

        DRY penalises a token that would lengthen a copy of earlier text, exponentially in the copy's length.
        """
        sampling = self._sampling
        if sampling.frequency_penalty or sampling.presence_penalty:
            for token, count in Counter(reply).items():
                scores[token] -= count * sampling.frequency_penalty + sampling.presence_penalty
        if sampling.dry_multiplier:
            for token, length in copy_lengths(reply[-_DRY_WINDOW:]).items():
                if length >= _DRY_ALLOWED:
                    scores[token] -= sampling.dry_multiplier * _DRY_BASE ** (length - _DRY_ALLOWED)

    def _drop_unlikely(self, scores: Any) -> None:
        numpy = self._numpy
        if 0 < (top_k := self._setting("top_k") or 0) < len(scores):
            scores[scores < numpy.partition(scores, -top_k)[-top_k]] = -numpy.inf
        if (top_p := self._setting("top_p") or 1) < 1:
            best_first = numpy.argsort(-scores)
            mass = numpy.exp(scores[best_first] - scores.max()).cumsum()
            scores[best_first[mass.searchsorted(top_p * mass[-1]) + 1 :]] = -numpy.inf


def copy_lengths(tokens: list[int]) -> dict[int, int]:
    """For each token that has followed an earlier copy of the last tokens, the longest such copy."""
    lengths: dict[int, int] = {}
    for end in range(1, len(tokens)):
        length = 0
        while length < min(end, _DRY_LONGEST) and tokens[end - 1 - length] == tokens[-1 - length]:
            length += 1
        if length > lengths.get(tokens[end], 0):
            lengths[tokens[end]] = length
    return lengths
