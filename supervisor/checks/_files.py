"""Checks on which files there are, and what is in them."""

import functools
import hashlib
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path, PurePath
from typing import TypeVar, cast

from supervisor.checks._base import TIMEOUT_SECONDS, Claim, Item, absolute, listing
from supervisor.errors import ConfigError
from supervisor.tools._running import run_within
from supervisor.tools._workspace_journals import is_journal_file

T = TypeVar("T")


class _Files(Item):
    _title: str

    def __init__(
        self,
        *patterns: str | os.PathLike[str],
        folder: str | os.PathLike[str] = ".",
        name: str | None = None,
    ) -> None:
        if not patterns:
            raise ConfigError("patterns: there are none; give a path or a glob, such as 'docs/**/*.md'")
        self._patterns = tuple(map(_checked, patterns))
        self._folder = absolute(folder)
        super().__init__(name, f"{self._title}: {', '.join(self._patterns)}")

    def _matches(self, pattern: str) -> Iterator[Path]:
        # A name such as `[id].tsx` is a path before it is a glob.
        if os.path.lexists(literal := self._folder / pattern):
            yield literal
            return
        pure = PurePath(pattern)
        base, parts = (Path(pure.anchor), pure.parts[1:]) if pure.anchor else (self._folder, pure.parts)
        if parts:
            for path in base.glob("/".join(parts) + ("/*" if parts[-1] == "**" else "")):
                if ".git" in parts or ".git" not in path.relative_to(base).parts:
                    yield path

    def _shown(self, path: Path) -> str:
        return str(path.relative_to(self._folder) if path.is_relative_to(self._folder) else path)


class FilesExist(_Files):
    """Met when each path or glob matches a file or a folder."""

    _title = "files exist"

    async def _missing(self, claim: Claim) -> str | None:
        absent = await _off_loop(self._unmatched)
        return f"The check did not find {listing(absent, ', ')}." if absent else None

    def _unmatched(self) -> list[str]:
        return [pattern for pattern in self._patterns if not any(map(Path.exists, self._matches(pattern)))]


class FilesAbsent(_Files):
    """Met when no path or glob matches anything."""

    _title = "files are absent"

    async def _missing(self, claim: Claim) -> str | None:
        present = await _off_loop(self._present)
        return f"The check found {listing(present, ', ')}, which must not exist." if present else None

    def _present(self) -> list[str]:
        self._folder.stat()  # A mistyped folder would otherwise always pass.
        matches = {path for pattern in self._patterns for path in self._matches(pattern)}
        return sorted(self._shown(path) for path in matches if not is_journal_file(path))


class FilesChanged(_Files):
    """Met when any file that the paths or globs match was edited, added or removed since the run began.

    A folder stands for the files under it. Only content counts, not times. To require a change in each of
    several places, use one check for each.
    """

    _title = "files changed"

    async def _baseline(self) -> str:
        return await _off_loop(self._digest)

    async def _missing(self, claim: Claim) -> str | None:
        if claim.baseline is None:
            return "The files were not recorded when the run began, so no change can be shown."
        if await _off_loop(self._digest) != claim.baseline:
            return None
        return f"None of these has changed since the run began:\n{listing(self._patterns)}"

    def _digest(self) -> str:
        matches = {path for pattern in self._patterns for path in self._matches(pattern)}
        whole = hashlib.sha256()
        for path in sorted({file for match in matches for file in _files_at(match)}):
            if path.parent.name == "__pycache__" or is_journal_file(path):  # These change with no edit.
                continue
            with path.open("rb") as file:
                content = hashlib.file_digest(file, "sha256").digest()
            whole.update(os.fsencode(self._shown(path)) + b"\0" + content)
        return whole.hexdigest()


def _files_at(path: Path) -> Iterator[Path]:
    """Regular files only, since reading a FIFO or a device may never end."""
    if path.is_file():
        yield path
    for parent, folders, names in os.walk(path):
        folders[:] = [name for name in folders if name != ".git"]
        yield from filter(Path.is_file, (Path(parent, name) for name in names))


async def _off_loop(work: Callable[[], T]) -> T:
    outcome = await run_within(TIMEOUT_SECONDS, functools.partial(work), "file check")
    if outcome is None:
        raise TimeoutError(f"reading the files took more than {TIMEOUT_SECONDS:g} s")
    return cast(T, outcome.unwrap())


def _checked(given: object) -> str:
    pattern = os.fspath(given) if isinstance(given, os.PathLike) else given
    if not isinstance(pattern, str) or not pattern.strip() or "\0" in pattern:
        many = isinstance(given, Sequence) and not isinstance(given, str | bytes)
        fix = "give each as an argument of its own" if many else "use a string such as 'docs/*.md'"
        raise ConfigError(f"patterns: {given!r} is not a path or a glob; {fix}")
    if any("**" in part and part != "**" for part in PurePath(pattern).parts):
        raise ConfigError(f"patterns: {pattern!r} has '**' inside a name; write it alone, as in '**/*.md'")
    return pattern
