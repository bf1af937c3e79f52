"""The package works with the lowest version of each dependency that it declares."""

import json
import sys

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from tests.install.kit import PROJECT, sh, smoke_test

pytestmark = [
    pytest.mark.install,
    pytest.mark.skipif(sys.version_info >= (3, 14), reason="the lowest versions are older than this Python"),
]

# The `local` extra is left out, since its lowest PyTorch brings gigabytes of CUDA packages.
MODULES = {
    "langchain": "supervisor.integrations.langchain",
    "local-light": "supervisor.providers._local.onnx_model, onnx, onnxruntime, transformers",
    "mcp": "supervisor.tools._mcp_server",
    "openai-agents": "supervisor.integrations.openai_agents",
    "otel": "supervisor._telemetry.export",
    "postgres": "supervisor._journal.postgres",
    "pydantic-ai": "supervisor.integrations.pydantic_ai",
    "temporal": "supervisor.temporal",
}


def install_lowest(repository, folder, extra=None):
    """Returns the environment's Python. A declared lowest version that cannot be installed is a failure."""
    uv, python = (sys.executable, "-m", "uv"), folder / "env/bin/python"
    declared = map(Requirement, PROJECT["optional-dependencies"][extra] if extra else PROJECT["dependencies"])
    lowest = {
        canonicalize_name(each.name): next(
            Version(bound.version) for bound in each.specifier if bound.operator == ">="
        )
        for each in declared
        if each.marker is None or each.marker.evaluate()
    }
    pins = [f"{name}=={version}" for name, version in lowest.items()]
    sh(*uv, "venv", "--python", sys.executable, "env", cwd=folder)
    sh(*uv, "pip", "install", "--python", python, f"{repository}[{extra or ''}]", *pins, cwd=folder)
    installed = json.loads(sh(*uv, "pip", "list", "--python", python, "--format", "json", cwd=folder))
    assert lowest.items() <= {each["name"]: Version(each["version"]) for each in installed}.items()
    return python


def test_the_core(repository, tmp_path):
    smoke_test(install_lowest(repository, tmp_path).with_name("supervisor"), tmp_path)


@pytest.mark.parametrize("extra", sorted(PROJECT["optional-dependencies"].keys() - {"dev", "local"}))
def test_an_extra_imports(extra, repository, tmp_path):
    sh(install_lowest(repository, tmp_path, extra), "-c", f"import {MODULES[extra]}", cwd=tmp_path)
