"""Fetches and loads a model, quietly. Runs in a worker."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path
from typing import Any

from supervisor._wire.text import loads
from supervisor.providers._local.worker import checkpoint, enter_torch, silence

# transformers changes process-wide state while it builds a model.
_ONE_AT_A_TIME = threading.Lock()


def load(name: str, device: str | None, dtype: str | None) -> tuple[Any, Any]:
    """The tokenizer and the model. Code that comes with a model is never run."""
    with _ONE_AT_A_TIME:
        if not Path(name).is_dir():
            _fetch_weights(name)
        enter_torch()
        torch = _import_torch()
        checkpoint()
        transformers = import_module("transformers")
        silence("transformers")
        silence("huggingface_hub")
        bars = transformers.utils.logging
        with _hidden(bars.is_progress_bar_enabled(), bars.disable_progress_bar, bars.enable_progress_bar):
            checkpoint()
            tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
            if not tokenizer.chat_template:
                raise ValueError("it has no chat template; choose a chat or instruct model")
            checkpoint()
            device = device or ("cuda" if torch.cuda.is_available() else "cpu")
            # Most processors emulate half precision, slowly.
            dtype = dtype or ("float32" if device == "cpu" else "auto")
            model = transformers.AutoModelForCausalLM.from_pretrained(
                name, dtype=dtype, trust_remote_code=False
            )
            model = model.to(device).eval()
    return tokenizer, model


def _import_torch() -> Any:
    """OpenMP reads its wait policy as it loads. Spinning, the default, is ruinous once a core is shared."""
    if "OMP_WAIT_POLICY" in os.environ:
        return import_module("torch")
    os.environ["OMP_WAIT_POLICY"] = "PASSIVE"
    try:
        return import_module("torch")
    finally:
        os.environ.pop("OMP_WAIT_POLICY", None)


def _fetch_weights(name: str) -> None:
    """Download the large files in this thread. transformers would use a pool, which exit waits for."""
    hub, utils = import_module("huggingface_hub"), import_module("huggingface_hub.utils")
    silence("huggingface_hub")
    shown = not utils.are_progress_bars_disabled()
    # Whatever goes wrong here goes wrong again in transformers, which explains it better.
    with _hidden(shown, utils.disable_progress_bars, utils.enable_progress_bars), suppress(Exception):
        if isinstance(hub.try_to_load_from_cache(name, "model.safetensors"), str):
            return
        try:
            index = loads(Path(hub.hf_hub_download(name, "model.safetensors.index.json")).read_bytes())
            files = sorted(set(index["weight_map"].values()))
        except utils.EntryNotFoundError:
            files = ["model.safetensors"]
        for file in files:
            hub.hf_hub_download(name, file)


@contextmanager
def _hidden(shown: bool, hide: Any, show: Any) -> Iterator[None]:
    if shown:
        hide()
    try:
        yield
    finally:
        if shown:
            show()
