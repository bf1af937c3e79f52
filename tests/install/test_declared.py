"""What the package imports, it declares; and nothing sends a user to the name on PyPI."""

import re
import sys

import grimp
from packaging.requirements import Requirement

from tests.install.kit import PROJECT, ROOT

# Where the name that is imported differs from the name that is installed.
DISTRIBUTIONS = {
    "agents": "openai-agents",
    "backports": "backports.zstd",
    "opentelemetry": "opentelemetry-api",
    "pydantic_ai": "pydantic-ai-slim",
}


def test_every_import_is_declared():
    extras = [each for name, each in PROJECT["optional-dependencies"].items() if name != "dev"]
    declared = {Requirement(line).name for lines in (PROJECT["dependencies"], *extras) for line in lines}
    graph = grimp.build_graph("supervisor", include_external_packages=True, cache_dir=None)
    source = "".join(file.read_text() for file in (ROOT / "supervisor").rglob("*.py"))
    by_call = re.findall(r'import_module\("(\w+)', source)
    imported = {name.partition(".")[0] for name in (*graph.modules, *by_call)}
    standard = sys.stdlib_module_names | {"compression"}  # That one is new in Python 3.14.
    outside = imported - standard - {"supervisor", "pydantic"}  # That reads only a user's Pydantic types.
    assert {"msgspec", "onnxruntime"} <= outside
    assert {DISTRIBUTIONS.get(name, name.replace("_", "-")) for name in outside} - declared == set()


def test_no_hint_or_page_installs_the_name_on_pypi():
    files = [ROOT / "README.md", *(ROOT / "docs").rglob("*.md"), *(ROOT / "supervisor").rglob("*.py")]
    by_name = re.compile(r"""install ["'`]?loop-supervisor|loop-supervisor\[""")
    assert [str(file.relative_to(ROOT)) for file in files if by_name.search(file.read_text())] == []
