"""Print one seed's plan and trace, and check it: python -m tests.simulation [approvals] SEED"""

import sys

from tests.simulation import invariants
from tests.simulation.approvals import invariants as family_invariants
from tests.simulation.approvals.driver import FamilySimulation
from tests.simulation.driver import Simulation

is_family = sys.argv[1] == "approvals"
simulation = (FamilySimulation if is_family else Simulation)(int(sys.argv[-1]))
try:
    simulation.play()
finally:
    print(simulation.plan, *simulation.trace(), sep="\n")
for invariant in (family_invariants if is_family else invariants).ALL:
    invariant(simulation)
