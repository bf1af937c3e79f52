"""Seeded families in virtual time. SIMULATED_FAMILIES adds more seeds, from FIRST_SEED on.

To see a failure's plan and trace: python -m tests.simulation approvals SEED
"""

import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from tests.simulation.approvals import coverage, invariants
from tests.simulation.approvals.driver import FamilySimulation

USUAL = range(60)
SPARE = range(len(USUAL), 400)
"""These are played only until the rare situations have been reached too."""
LIKELY = (70, 71, 74, 83, 88, 94, 129, 130, 148, 161)
"""The spare seeds that are played first, since each has reached a rare situation."""
FIRST = int(os.environ.get("FIRST_SEED", SPARE.stop))
MORE = range(FIRST, FIRST + int(os.environ.get("SIMULATED_FAMILIES", 1)))
AT_LEAST = 2
"""How many seeds must reach each situation."""


def checked(seed):
    try:
        simulation = FamilySimulation(seed).play()
        for invariant in invariants.ALL:
            invariant(simulation)
    except Exception as error:
        error.add_note(f"python -m tests.simulation approvals {seed}")
        raise
    return simulation


@pytest.mark.timeout(600)
def test_the_guarantees_hold_in_each_situation():
    reached = Counter(name for seed in USUAL for name in coverage.situations(checked(seed)))
    spare = iter(dict.fromkeys([*LIKELY, *SPARE]))
    while rare := [name for name in coverage.WANTED if reached[name] < AT_LEAST]:
        seed = next(spare, None)
        assert seed is not None, f"too few seeds reach {rare}"
        reached.update(coverage.situations(checked(seed)))


@pytest.mark.parametrize("seed", MORE)
def test_the_guarantees_hold_on_further_seeds(seed):
    checked(seed)


def test_a_seed_gives_the_same_trace_in_another_process():
    code = "from tests.simulation.approvals.driver import FamilySimulation\n"
    code += f"for seed in reversed({USUAL[:5]}): print(FamilySimulation(seed).play().digest())"
    there = subprocess.check_output([sys.executable, "-c", code], cwd=Path(__file__).parents[3], text=True)
    assert there.split()[::-1] == [FamilySimulation(seed).play().digest() for seed in USUAL[:5]]
