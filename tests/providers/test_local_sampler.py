from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest

from supervisor.providers._local.options import Sampling
from supervisor.providers._local.samplers import Sampler

ODDS = [0.5, 0.3, 0.15, 0.05]


def sampler(defaults=None, prompt_length=0, **options):
    config = SimpleNamespace(**{"do_sample": False, "temperature": None, **(defaults or {})})
    return Sampler(Sampling(seed=1, **options), config, prompt_length)


@pytest.mark.parametrize(
    ("defaults", "options", "weights"),
    [
        ({}, {}, [1, 0, 0, 0]),
        ({}, {"temperature": 1}, ODDS),
        ({}, {"temperature": 0.5}, np.square(ODDS)),
        ({}, {"temperature": 1, "top_k": 3}, [0.5, 0.3, 0.15, 0]),
        ({}, {"temperature": 1, "top_k": 99}, ODDS),
        ({}, {"temperature": 1, "top_p": 0.7}, [0.5, 0.3, 0, 0]),
        ({"do_sample": True, "top_k": 2}, {}, [0.5, 0.3, 0, 0]),
        ({"do_sample": True, "top_k": 2}, {"top_k": 0}, ODDS),
        ({"do_sample": True}, {"temperature": 0}, [1, 0, 0, 0]),
    ],
)
def test_tokens_are_drawn_in_proportion(defaults, options, weights):
    choose = sampler(defaults, **options).choose
    drawn = Counter(choose([], np.log(ODDS)) for _ in range(3000))
    assert set(drawn) == set(np.flatnonzero(weights))
    assert [drawn[token] / 3000 for token in range(4)] == pytest.approx(weights / np.sum(weights), abs=0.03)


@pytest.mark.parametrize(
    ("options", "counts_the_prompt"),
    [
        ({"repetition_penalty": 2}, True),
        ({"no_repeat_ngram_size": 3}, True),
        ({"frequency_penalty": 1}, False),
        ({"presence_penalty": 1}, False),
        ({"dry_multiplier": 1}, False),
    ],
)
@pytest.mark.parametrize("offset", [5, -5])
def test_a_penalty_turns_from_a_repeat(options, counts_the_prompt, offset):
    tokens, scores = [2, 3, 0, 2, 3], np.log(ODDS) + offset
    assert sampler(**options).choose(tokens, scores) == 1
    assert sampler(prompt_length=5, **options).choose(tokens, scores) == (1 if counts_the_prompt else 0)


def test_scores_that_overflowed_are_an_error():
    with pytest.raises(ValueError, match="float32"):
        sampler().choose([], np.array([1.0, np.nan]))
