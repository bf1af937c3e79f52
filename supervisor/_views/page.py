"""The one page that is the dashboard, a scan's report and a period's report. It loads nothing."""

import base64
import functools
import hashlib
from importlib import resources

from supervisor._journal.codec import encode

_FOLDER = resources.files("supervisor._views") / "web"
_FIRST, _LAST = ("dom.js", "words.js", "source.js", "filters.js", "style.css"), ("app.js",)
"""The scripts share one scope. Those between these two groups use each other only inside functions."""


def content_policy() -> str:
    """Only the page's own script and style may run, and the script can make no markup from a string."""
    allowed = f"script-src '{_hash(_joined('.js'))}'; style-src '{_hash(_joined('.css'))}'; img-src data:"
    forbidden = "base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'"
    return f"default-src 'none'; {allowed}; {forbidden}"


def dashboard() -> str:
    return "".join(_around_data(""))


def report() -> tuple[str, str]:
    """Return the HTML that goes before a report's `data` blocks, and the HTML that goes after them."""
    return _around_data(f'<meta http-equiv="Content-Security-Policy" content="{content_policy()}">')


def data(name: str, value: object) -> bytes:
    """Embed a value as JSON. Browsers decode no entities in a script, so `<` gets a JSON escape."""
    body = encode(value).replace(b"<", b"\\u003c")
    return b'<script type="application/json" id="%s">%s</script>\n' % (name.encode(), body)


def _around_data(meta: str) -> tuple[str, str]:
    start, end = _read("index.html").split("<!-- data -->")
    start = start.replace("<!-- head -->", f"{meta}<style>{_joined('.css')}</style>")
    return start, f'<script type="module">{_joined(".js")}</script>{end}'


@functools.cache
def _joined(suffix: str) -> str:
    others = sorted({each.name for each in _FOLDER.iterdir()} - {*_FIRST, *_LAST})
    return "\n".join(_read(name) for name in (*_FIRST, *others, *_LAST) if name.endswith(suffix))


@functools.cache
def _read(name: str) -> str:
    return (_FOLDER / name).read_text("utf-8")


def _hash(text: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
