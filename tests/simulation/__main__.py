"""Print one seed's plan and trace, and check it: python -m tests.simulation SEED"""

import sys

from tests.simulation import invariants
from tests.simulation.driver import Simulation

simulation = Simulation(int(sys.argv[1]))
try:
    simulation.play()
finally:
    print(simulation.plan, *simulation.trace(), sep="\n")
for invariant in invariants.ALL:
    invariant(simulation)
