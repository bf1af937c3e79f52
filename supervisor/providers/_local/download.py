"""Finds a model's safetensors files, in its folder or on the Hugging Face Hub. Runs in a worker."""

import inspect
from importlib import import_module
from pathlib import Path
from typing import Any

from supervisor._wire.text import loads
from supervisor.providers._local.progress import DownloadProgress
from supervisor.providers._local.worker import outside_native_code

_WHOLE, _INDEX = "model.safetensors", "model.safetensors.index.json"
_MISSING = "was not found, or the network failed before it was downloaded"


def weight_files(name: str) -> list[Path]:
    """Downloads happen in this thread. transformers would use a pool, which exit waits for."""
    with outside_native_code():
        if whole := _find(name, _WHOLE):
            return [whole]
        if not (index := _find(name, _INDEX)):
            raise FileNotFoundError(f"{_WHOLE} {_MISSING}")
        paths = []
        for file in sorted(set(loads(index.read_bytes())["weight_map"].values())):
            if not (path := _find(name, file)):
                raise FileNotFoundError(f"{file}, which its index names, {_MISSING}")
            paths.append(path)
        return paths


def _find(name: str, file: str) -> Path | None:
    if Path(name).is_dir():
        return path if (path := Path(name, file)).is_file() else None
    hub, errors = import_module("huggingface_hub"), import_module("huggingface_hub.errors")
    # Older versions of the library cannot report progress.
    can_report = file != _INDEX and "tqdm_class" in inspect.signature(hub.hf_hub_download).parameters
    settings = {"tqdm_class": _bar_class(DownloadProgress(file))} if can_report else {}
    try:
        return Path(hub.hf_hub_download(name, file, **settings))
    except errors.EntryNotFoundError:
        return None


def _bar_class(progress: DownloadProgress) -> type:
    """A progress bar for the Hub's client, which draws nothing and passes its count on."""
    tqdm: Any = import_module("tqdm").tqdm

    class Bar(tqdm):  # type: ignore[misc]
        def __init__(self, *, total: int | None = None, initial: int = 0, **_: Any) -> None:
            super().__init__(total=total, initial=initial, disable=True)
            self._size = total  # The client may later stretch `total`.
            progress.advance(initial, total)

        def update(self, n: int = 1) -> None:
            self.n += n
            progress.advance(self.n, self._size)

    return Bar
