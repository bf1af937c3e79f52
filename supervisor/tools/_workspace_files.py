"""The tools that read and change one file. Their docstrings are written for the model."""

import hashlib
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

from msgspec import Meta

from supervisor.tools._workspace_folder import entered, load, locate, regular, store
from supervisor.tools._workspace_journals import is_journal_file
from supervisor.tools._workspace_text import Document, Refused, decode, require_text

# Shared by all workspaces, since two of them may hold the same file.
_LOCKS = tuple(threading.Lock() for _ in range(64))
# The monitors mask hexadecimal ids and look for words, so a checksum is spelt in consonants.
_CONSONANTS = str.maketrans("0123456789abcdef", "bcdfghjkmnpqrstv")


class Files:
    def __init__(self, root: Path, max_file_bytes: int, max_output_chars: int) -> None:
        self._root = root
        self._bytes = max_file_bytes
        self._chars = max_output_chars

    def read_file(
        self, path: str, offset: Annotated[int, Meta(ge=0)] = 1, limit: Annotated[int, Meta(ge=1)] = 500
    ) -> str:
        """Read a text file. Each line is shown after its number and a tab, which are not part of the file.

        Args:
            path: The file, relative to the workspace.
            offset: The number of the first line to show, from 1.
            limit: The most lines to show.
        """
        with _explained(path):
            file = self._locate(path)
            with entered(self._root, file.parent) as folder:
                document = self._document(folder, file.name)
        lines, first = document.lines(), max(offset, 1)
        if not lines:
            return "[The file is empty.]"
        if first > len(lines):
            raise Refused(f"offset is past the end of the file, whose last line is {len(lines)}.")
        shown: list[str] = []
        room = self._chars
        for number, line in enumerate(lines[first - 1 : first - 1 + limit], first):
            row = f"{number}\t{line}"
            if len(row) > room:
                if shown:
                    break
                row = f"{row[:room]} [... {len(row) - room:,} more characters; search can find text in them]"
            shown.append(row)
            room -= len(row) + 1
        if (last := first + len(shown) - 1) < len(lines):
            shown.append(f"[Lines {first} to {last} of {len(lines)}. For the rest, use offset={last + 1}.]")
        if document.foreign:
            shown.append("[The file is not UTF-8. Bytes with no meaning in UTF-8 are shown as \ufffd.]")
        return "\n".join(shown)

    def write_file(self, path: str, content: str) -> str:
        """Create a text file and its folders, or replace all that is in it. To change a part, use edit_file.

        Args:
            path: The file, relative to the workspace.
            content: The whole text of the file.
        """
        require_text("content", content, self._bytes)
        if path.endswith("/"):
            raise Refused("That is a folder's path. Give a file's path; its folders are made with it.")
        with self._changing(path, create=True) as (folder, file):
            try:
                small = regular(folder, file.name).st_size <= self._bytes
                old = decode(load(folder, file.name, self._bytes)) if small else None
            except FileNotFoundError:
                old = None
            new = (old or Document()).rewritten(content)
            if new == old:
                # As a success, any new call with a path and lines would count as progress.
                raise Refused("The file already has exactly this content, so there is nothing to write.")
            return self._save(folder, file, new)

    def edit_file(self, path: str, old_text: str, new_text: str) -> str:
        """Replace one piece of text in a file.

        Args:
            path: The file, relative to the workspace.
            old_text: The exact text to replace, with its indentation. It must occur just once.
            new_text: What to put in its place.
        """
        require_text("old_text", old_text, self._bytes)
        require_text("new_text", new_text, self._bytes)
        with self._changing(path, create=False) as (folder, file):
            return self._save(folder, file, self._document(folder, file.name).edited(old_text, new_text))

    def _locate(self, path: str) -> Path:
        if is_journal_file(self._root / (file := locate(self._root, path))):
            raise Refused("That file belongs to the supervisor's journal, and is no part of the work.")
        return file

    @contextmanager
    def _changing(self, path: str, *, create: bool) -> Iterator[tuple[int, Path]]:
        with _explained(path):
            file = self._locate(path)
            # Git runs what its hooks and its config name, which would give commands to an agent without them.
            if ".git" in map(str.casefold, file.parts):
                raise Refused("Files in .git belong to git, and are not changed by this tool.")
            lock = _LOCKS[hash(str(self._root / file).casefold()) % len(_LOCKS)]
            with lock, entered(self._root, file.parent, create=create) as folder:
                yield folder, file

    def _document(self, folder: int, name: str) -> Document:
        if (document := decode(load(folder, name, self._bytes))) is None:
            raise Refused("The file is binary, or is UTF-16 with no byte order mark. Give a text file.")
        return document

    def _save(self, folder: int, file: Path, document: Document) -> str:
        """Store a file, and give a result that is new to the monitors just when the file's content is.

        It leaves out the path, in which a word such as `error` would read as a failure. Like any result
        that the monitors have not seen, the first undo still counts as progress.
        """
        if len(data := document.encoded()) > self._bytes:
            raise Refused(f"The file would have {len(data):,} bytes, and the limit is {self._bytes:,}.")
        store(folder, file.name, data)
        checksum = hashlib.sha256(bytes(file) + b"\0" + data).hexdigest()[:10].translate(_CONSONANTS)
        count = len(document.lines())
        return f"Saved. The file now has {count} line{'s' * (count != 1)} (checksum {checksum})."


@contextmanager
def _explained(path: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise Refused(f"{path} does not exist. Use search to list the files.") from None
    except OSError as error:
        raise Refused(f"{path}: {error.strerror or error}.") from None
