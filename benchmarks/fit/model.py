"""Logistic regression on the highest score of each run, with no negative weight.

A run is stopped if its score reaches `patience` at any turn, so each run is one example: a bag of turns, of
which the highest counts. The threshold is fixed, and the weights are scaled to it.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from benchmarks.fit.runs import Array, Trace, Weights
from supervisor._scan.scoring import EARLY_TURNS, Truth
from supervisor.detect._signs import SIGNS
from supervisor.policy import SignaturePolicy

# What an error costs, where a missed loop costs 1.
FALSE_STOP_COST = 10.0
MISSED_CASE_COST = 4.0
LATE_COST = 0.1
# Good work that the fit never saw will come closer, so what it does see must stay well below the threshold.
MARGIN = 1.1
# A loop that a rule stops anyway still says something of loops that no rule stops.
RULED_SHARE = 0.2
PROMPT_TURNS = 4
LATEST_TURNS = 40

# One sign alone then needs five steps to reach `patience`, whatever the corpus.
MOST_PER_STEP = 0.6
RIDGE = 10.0
SHARPNESS = 8.0
# Some runs are all but impossible to tell apart, so the pull of an example that is far wrong is damped.
DAMPING = 0.3
ITERATIONS = 250
RATE = 0.03


class Example(NamedTuple):
    """`is_case` marks one of the project's written cases, which stands for a whole kind of run."""

    truth: Truth
    trace: Trace
    is_case: bool


class _Bag(NamedTuple):
    sums: Array
    looped: bool
    cost: float


def fit(examples: Sequence[Example]) -> Weights:
    """Minimise the loss by Adam, clipping the weights after each step. The result is deterministic."""
    bags = [bag for example in examples for bag in _bags(example) if len(bag.sums)]
    if not bags:
        raise SystemExit("error: no run shows a sign of a loop, so there is nothing to fit")
    sums = np.vstack([bag.sums for bag in bags])
    sizes = np.array([len(bag.sums) for bag in bags])
    starts, owner = np.cumsum(sizes) - sizes, np.repeat(np.arange(len(bags)), sizes)
    looped, cost = np.array([bag.looped for bag in bags]), np.array([bag.cost for bag in bags])

    weights = np.full(sums.shape[1], 0.1)
    mean, square = np.zeros_like(weights), np.zeros_like(weights)
    for iteration in range(ITERATIONS):
        scores = sums @ weights
        # A soft maximum over each bag's turns.
        attention = np.exp(SHARPNESS * (scores - np.maximum.reduceat(scores, starts)[owner]))
        attention /= np.add.reduceat(attention, starts)[owner]
        margin = np.add.reduceat(attention * scores, starts) - SignaturePolicy().patience
        stopped = 0.5 * (1 + np.tanh(SHARPNESS * margin / 2))
        right = np.where(looped, stopped, 1 - stopped)
        pull = cost * (stopped - looped) * SHARPNESS * (right + 0.02) ** DAMPING
        gradient = sums.T @ (attention * pull[owner]) + 2 * RIDGE * weights
        mean, square = 0.9 * mean + 0.1 * gradient, 0.99 * square + 0.01 * gradient**2
        rate = RATE * (1 - iteration / ITERATIONS)
        weights = np.maximum(0, weights - rate * mean / (np.sqrt(square) + 1e-8))
        totals = weights.reshape(len(SIGNS), 2).sum(axis=1)
        weights *= np.repeat(MOST_PER_STEP / np.maximum(totals, MOST_PER_STEP), 2)
    pairs = weights.round(2).reshape(len(SIGNS), 2).tolist()
    return {name: (short, long) for name, (short, long) in zip(SIGNS, pairs, strict=True)}


def _bags(example: Example) -> Iterator[_Bag]:
    truth, trace, is_case = example
    if not truth.looped:
        if not trace.rule_stops:
            yield _Bag(trace.sums * (1 if is_case else MARGIN), False, FALSE_STOP_COST)
        return
    onset = truth.onset or 0
    ruled = [turn for turn in trace.rule_stops if turn >= onset - EARLY_TURNS]
    counts = trace.turns >= onset - EARLY_TURNS
    cost = (MISSED_CASE_COST if is_case else 1.0) * (RULED_SHARE if ruled else 1.0)
    yield _Bag(trace.sums[counts & (trace.turns <= onset + LATEST_TURNS)], True, cost)
    if not is_case and not any(turn <= onset + PROMPT_TURNS for turn in ruled):
        yield _Bag(trace.sums[counts & (trace.turns <= onset + PROMPT_TURNS)], True, LATE_COST)
