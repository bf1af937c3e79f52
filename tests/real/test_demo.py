"""What `make demo` runs, in a process that cannot import PyTorch and has downloaded nothing yet."""

import json
import os
import re
import subprocess
import sys

import pytest

from tests.real.conftest import ROOT

WITHOUT_TORCH = "import sys; sys.modules['torch'] = None; from supervisor._cli import main; main()"


@pytest.mark.model
def test_the_demo_shows_its_download_and_cures_one_loop(tmp_path):
    env = os.environ | {"HF_HUB_CACHE": str(tmp_path)}
    env.pop("HF_HUB_DISABLE_PROGRESS_BARS", None)
    command = [sys.executable, "-c", WITHOUT_TORCH, "run", "--json", ROOT / "configs" / "local.toml"]
    done = subprocess.run(command, env=env, cwd=tmp_path, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr

    first, *downloads, last = done.stderr.splitlines()
    assert first == "Loading HuggingFaceTB/SmolLM2-135M-Instruct"
    assert downloads[0] == "Downloading model.safetensors: 0 of 269 MB"
    assert downloads[-1] == "Downloading model.safetensors: 269 of 269 MB"
    assert re.fullmatch(r"Loaded \S+ on ONNX Runtime in \d+ s", last)

    events = [json.loads(line) for line in done.stdout.splitlines()]
    [cut] = [event for event in events if event["type"] == "turn_aborted"]
    assert 0 < cut["kept_chars"] < len(events[-1]["output"])
    assert events[-1]["output"].endswith('I just hope you can catch up with her."')
