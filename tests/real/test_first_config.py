"""`supervisor init` and `supervisor check`, against a real Ollama and llama-server."""

import subprocess
import sys

import pytest

from tests.cli.checking import agent, check, provider
from tests.real.conftest import ROOT

pytestmark = pytest.mark.server


def test_a_first_config_passes_its_check_and_runs(tmp_path, ollama_server, llama_server):
    env = {"OLLAMA_HOST": ollama_server.url, "OPENAI_BASE_URL": f"{llama_server}/v1", "PYTHONPATH": str(ROOT)}

    def supervisor(*arguments):
        command = [sys.executable, "-m", "supervisor", *arguments]
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True, timeout=300)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    assert "Its agent uses ollama, and falls back to openai." in supervisor("init")
    assert supervisor("check", "agents.toml", "--timeout", "240").endswith("4 checks passed.\n")
    assert "[assistant] completed" in supervisor("run", "agents.toml")


@pytest.mark.anyio
async def test_the_usual_mistakes_get_their_fixes(tmp_path, ollama_server, llama_server):
    url = ollama_server.url
    config = provider(url, kind="ollama", model="smolm") + provider(f"{url}/api", "path", model="smollm")
    lines = await check(tmp_path, config + provider(llama_server, "kind", kind="ollama") + agent())
    assert "run `ollama pull smolm`, or set model to one of: smollm:latest" in lines["providers.small"]
    assert lines["providers.path"].endswith(f"set base_url to {url}/v1")
    assert lines["providers.kind"].endswith(f'set kind to "openai", and base_url to {llama_server}/v1')
