"""Writing the file that `--html` names."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from supervisor.errors import ConfigError


@contextmanager
def writing_page(name: str, inputs: Sequence[str] = ()) -> Iterator[IO[bytes]]:
    """The file appears whole or not at all, and private, as a journal is. Raises `ConfigError`."""
    with reporting_write_errors(name):
        target = Path(os.path.realpath(name))
        if target.exists() and not (target.is_file() and _may_replace(target, inputs)):
            raise ConfigError(
                f"--html: {name} exists and is not a web page; name the report, as in report.html"
            )
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=f".{target.name}.") as folder:
            with tempfile.NamedTemporaryFile(dir=folder, delete=False) as draft:
                yield draft
            os.replace(draft.name, target)


def _may_replace(target: Path, inputs: Sequence[str]) -> bool:
    """`scan --html *.jsonl` would otherwise destroy the first recording."""
    is_input = any(os.path.realpath(each) == str(target) for each in inputs)
    with target.open("rb") as file:
        start = file.read(15).lower()
    return not is_input and start in (b"", b"<!doctype html>")


@contextmanager
def reporting_write_errors(name: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ConfigError(f"--html: {name} cannot be written: {error.strerror}") from None
