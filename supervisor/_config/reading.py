"""From a path to text or TOML tables, however an editor saved the file."""

import json
import re
import tomllib
from pathlib import Path
from typing import Any

from supervisor.errors import ConfigError

MAX_BYTES = 16 * 2**20

# The faulty line is never quoted, since it may hold a key.
_SYNTAX_FIXES = (
    ("[“”‘’]", "use straight quotes, not curly ones"),
    ("[\xa0\u200b\u3000\ufeff]", "retype the line, which holds an invisible or non-breaking space"),
    (r'"[^"]*\\', "double each backslash, or use 'single quotes'"),
    (r"=\s*(True|False)\b", "write true and false in lower case"),
    (r"""=\s*(?!true|false)[^\s"'\[{\d+-]""", 'put text in "quotes"'),
)


def read_tables(path: Path) -> dict[str, Any]:
    text = read_text(path, "a TOML config")
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise ConfigError("values are nested too deeply; flatten them") from None
    except ValueError as error:
        raise ConfigError(f"not valid TOML: {error}; {_syntax_fix(str(error), text)}") from None


def read_text(path: Path, what: str) -> str:
    """`what` says in errors what the file should be."""
    return re.sub(r"\r*\n|\r", "\n", _decode(_read(path, what))).lstrip("\ufeff").removesuffix("\x1a")


def _read(path: Path, what: str) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except FileNotFoundError:
        raise ConfigError(f"no such file; give the path of {what}") from None
    except IsADirectoryError:
        raise ConfigError(f"this is a folder; give the path of {what} in it") from None
    except OSError as error:
        raise ConfigError(f"cannot be read ({error.strerror}); check the path and its permissions") from None
    except ValueError:
        raise ConfigError("the path holds a null character; remove it") from None
    if len(data) > MAX_BYTES:
        raise ConfigError(f"larger than the limit of {MAX_BYTES >> 20} MiB; make it smaller")
    return data


def _decode(data: bytes) -> str:
    encoding = json.detect_encoding(data)  # TOML begins in ASCII, as JSON does.
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        line = error.object[: error.start].decode(error.encoding, "replace").count("\n") + 1
        raise ConfigError(
            f"line {line} is not {error.encoding.upper()} text; save the file as UTF-8"
        ) from None


def _syntax_fix(message: str, text: str) -> str:
    if "twice" in message or "overwrite" in message:
        return "give each table and key once"
    number = re.search(r"at line (\d+)", message)
    line = text.split("\n")[int(number[1]) - 1] if number else text.rstrip().rpartition("\n")[2]
    fixes = (fix for pattern, fix in _SYNTAX_FIXES if re.search(pattern, line[:1000]))
    return next(fixes, "write [table] or key = value, and close each quote and bracket")
