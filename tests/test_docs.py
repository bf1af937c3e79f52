"""The manual says what the code does."""

import re
import subprocess
import sys
from pathlib import Path

import msgspec
import pytest

from supervisor import Policy, events

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", ["python.md", "policy.md", "journal.md", "limits.md", "checklist.md"])
def test_code_blocks_run(page):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    assert blocks
    for block in blocks:
        subprocess.run([sys.executable, "-W", "error", "-c", block], check=True, timeout=60)


def test_links_lead_somewhere():
    links = [(page, to) for page in PAGES for to in re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text())]
    assert links
    assert [(page.name, to) for page, to in links if not (page.parent / to).exists()] == []


def test_every_policy_default_is_documented():
    page = (ROOT / "docs/policy.md").read_text()
    for name, default in msgspec.to_builtins(Policy()).items():
        if isinstance(default, dict):
            assert f"`{name}`" in page
        else:
            assert msgspec.json.decode(re.search(rf"\| `{name}` \| `(.*?)`", page)[1]) == default


def test_every_event_field_is_documented():
    page = (ROOT / "docs/events.md").read_text()
    shared = {*events.Event.__struct_fields__, "intervention", "turn", "monitor", "kind", "evidence"}
    for kind in (getattr(events, name) for name in events.__all__):
        if isinstance(kind, type) and issubclass(kind, events.Event) and kind is not events.Event:
            row = re.search(rf"^\| `{kind.__struct_config__.tag}` \|.*", page, re.MULTILINE)[0]
            assert [name for name in set(kind.__struct_fields__) - shared if f"`{name}`" not in row] == []
