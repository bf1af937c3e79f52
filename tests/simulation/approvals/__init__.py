"""A second set of seeds, whose agents call other agents and ask a person."""

import pytest

pytest.register_assert_rewrite(f"{__name__}.invariants", f"{__name__}.driver")
