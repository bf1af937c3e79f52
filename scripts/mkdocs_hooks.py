"""Lets a page link to a file outside docs/, as it can on a code host.

Each such file is copied into the site as text, under source/, and the link is pointed at the copy.
A folder becomes a list of its files.
"""

import posixpath
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

_LINK = re.compile(r"(?<=\]\()\.\./[^)#]+")


def on_files(files: Files, config: MkDocsConfig) -> None:
    pages = files.documentation_pages()
    targets = {_target(page, link) for page in pages for link in _LINK.findall(page.content_string)}
    for target in sorted(filter(_is_outside, targets)):
        # What is missing gets no copy, so the strict build reports the link.
        if (path := Path(config.docs_dir, target)).exists():
            files.append(File.generated(config, _copy_of(target), content=_as_text(path)))


def on_page_markdown(markdown: str, page: Page, config: MkDocsConfig, files: Files) -> str:
    def redirect(link: re.Match[str]) -> str:
        target = _target(page.file, link[0])
        folder = posixpath.dirname(page.file.src_uri) or "."
        return posixpath.relpath(_copy_of(target), folder) if _is_outside(target) else link[0]

    return _LINK.sub(redirect, markdown)


def _as_text(path: Path) -> str:
    if path.is_dir():
        return "".join(sorted(f"{each.name}\n" for each in path.iterdir() if each.name != "__pycache__"))
    return path.read_text(encoding="utf-8")


def _target(page: File, link: str) -> str:
    """Where the link leads, relative to docs/."""
    return posixpath.normpath(posixpath.join(posixpath.dirname(page.src_uri), link))


def _is_outside(target: str) -> bool:
    return target.startswith("../")


def _copy_of(target: str) -> str:
    return f"source/{target.removeprefix('../')}.txt"
