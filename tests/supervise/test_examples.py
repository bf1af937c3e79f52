"""The manual's examples, at a model that loops once."""

import pytest

from tests.docs.examples import ROOT, blocks, run_python
from tests.gateway.kit import ANSWER
from tests.servers import serve_in_thread
from tests.supervise.kit import STORY


@pytest.mark.docs
@pytest.mark.parametrize("block", blocks(ROOT / "docs/supervise.md", "python"), ids=["openai", "anthropic"])
def test_an_example_cures_a_loop(block, tmp_path):
    with serve_in_thread(STORY, ANSWER) as server:
        addresses = {"OPENAI_BASE_URL": f"{server.url}/v1", "ANTHROPIC_BASE_URL": server.url}
        printed = run_python(block.replace("http://127.0.0.1:8080", server.url), tmp_path, **addresses)
    assert (printed.endswith(f"{ANSWER}\n"), len(server.requests)) == (True, 2)
    assert len(block.splitlines()) <= 15
