"""Loads a model and its tokenizer, with the libraries' own output off. Runs in a worker."""

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from supervisor.providers._local.engine import Model
from supervisor.providers._local.progress import report
from supervisor.providers._local.worker import checkpoint, enter_native_code, silence

# transformers changes process-wide state while it builds a model.
_ONE_AT_A_TIME = threading.Lock()


def load(name: str, build: Callable[[str], Model]) -> tuple[Any, Model]:
    """The tokenizer and the model. Code that comes with a model is never run."""
    with _ONE_AT_A_TIME:
        enter_native_code()
        report(f"Loading {name}")
        began = time.monotonic()
        if is_installed("torch"):
            _import_torch()
        checkpoint()
        with _quiet_transformers() as transformers:
            checkpoint()
            tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
            if not tokenizer.chat_template:
                raise ValueError("it has no chat template; choose a chat or instruct model")
            checkpoint()
            model = build(name)
        checkpoint()
        report(f"Loaded {name} on {model.runtime} in {time.monotonic() - began:.0f} s")
    return tokenizer, model


def is_installed(package: str) -> bool:
    """A plain folder of that name on the import path is found too, but has no origin."""
    spec = find_spec(package)
    return spec is not None and spec.origin is not None


def _import_torch() -> Any:
    """OpenMP reads its wait policy as it loads. Spinning, the default, is ruinous once a core is shared."""
    if "OMP_WAIT_POLICY" in os.environ:
        return import_module("torch")
    os.environ["OMP_WAIT_POLICY"] = "PASSIVE"
    try:
        return import_module("torch")
    finally:
        os.environ.pop("OMP_WAIT_POLICY", None)


@contextmanager
def _quiet_transformers() -> Iterator[Any]:
    silence("transformers")  # Its import warns if PyTorch is absent.
    transformers = import_module("transformers")
    for library in ("transformers", "huggingface_hub"):  # Now they have their handlers.
        silence(library)
    bars = transformers.utils.logging  # This switch is for the Hub's bars too.
    shown = bars.is_progress_bar_enabled()
    if shown:
        bars.disable_progress_bar()
    try:
        yield transformers
    finally:
        if shown:
            bars.enable_progress_bar()
