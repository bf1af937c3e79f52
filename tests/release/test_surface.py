"""What is public stays so."""

import difflib

from tests.release.surface import PINNED, surface


def test_the_public_surface_is_the_pinned_one():
    pinned = PINNED.read_text(encoding="utf-8").splitlines()
    changes = "\n".join(difflib.unified_diff(pinned, surface().splitlines(), "pinned", "now", lineterm=""))
    assert not changes, f"If this breaks no user, run `python -m tests.release.surface`.\n{changes}"
