"""Generates docs/reference/ and the events' JSON Schema. Run `python -m scripts.reference` to rewrite them.

Every meaning comes from the package: a docstring, the docstring under an attribute, an entry under `Args:`,
or a command's help. This package only finds them and lays them out, and refuses to go on without one.
"""

import json
from pathlib import Path

from scripts.reference import commands, config, events, python, routes
from supervisor._views.following import schema

DOCS = Path(__file__).parents[2] / "docs"
_PAGES = {"python": python, "config": config, "commands": commands, "events": events, "routes": routes}
_FOOTER = "This page is generated from the code by `python -m scripts.reference`."


def generate() -> dict[Path, str]:
    """Return the text that each file should have."""
    files = {DOCS / "events.schema.json": json.dumps(schema(), indent=1) + "\n"}
    for name, page in _PAGES.items():
        blocks = filter(None, [*page.blocks(), "---", _FOOTER])
        files[DOCS / "reference" / f"{name}.md"] = "\n\n".join(blocks) + "\n"
    return files
