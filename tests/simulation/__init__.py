import pytest

pytest.register_assert_rewrite("tests.simulation.invariants", "tests.simulation.driver")
