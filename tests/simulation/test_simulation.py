"""Seeded runs in virtual time. SIMULATED_RUNS chooses how many, and FIRST_SEED where they start.

To see a failure's plan and trace: python -m tests.simulation SEED
"""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.simulation import invariants
from tests.simulation.driver import Simulation

FIRST = int(os.environ.get("FIRST_SEED", 0))
SEEDS = range(FIRST, FIRST + int(os.environ.get("SIMULATED_RUNS", 100)))


@pytest.mark.parametrize("seed", SEEDS)
def test_the_guarantees_hold_and_every_run_ends(seed):
    simulation = Simulation(seed).play()
    for invariant in invariants.ALL:
        invariant(simulation)


def test_a_seed_gives_the_same_trace_in_another_process():
    seeds = SEEDS[: max(len(SEEDS) // 20, 1)]
    code = "from tests.simulation.driver import Simulation\n"
    code += f"for seed in reversed({seeds}): print(Simulation(seed).play().digest())"
    there = subprocess.check_output([sys.executable, "-c", code], cwd=Path(__file__).parents[2], text=True)
    assert there.split()[::-1] == [Simulation(seed).play().digest() for seed in seeds]
