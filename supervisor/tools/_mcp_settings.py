"""An MCP server's checked settings, and the secrets among them. No error quotes a value that may be one."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from urllib.parse import parse_qsl, urlsplit

from supervisor.errors import ConfigError
from supervisor.tools._validation import is_http_address

_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,127}")
_HEADER_NAME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")
_HEADER_VALUE = re.compile(r"[ -~]*")
_CLIENT_HEADERS = ("content-length", "transfer-encoding", "mcp-session-id", "mcp-protocol-version")
_SECRET_NAME = re.compile(r"key|token|secret|passw|auth", re.IGNORECASE)
_USERINFO = re.compile(r"(?<=://)[^/\s@]+@")
_LONG = 8  # A shorter value is an ordinary word, unless its name says otherwise.


@dataclass(frozen=True, repr=False)
class Command:
    name: str
    argv: tuple[str, ...]
    env: dict[str, str]
    cwd: str | None
    secrets: frozenset[str]


@dataclass(frozen=True, repr=False)
class Address:
    name: str
    url: str
    headers: dict[str, str]
    secrets: frozenset[str]


@dataclass(frozen=True, repr=False)
class Settings:
    target: Command | Address
    name: str
    only: tuple[str, ...] | None
    prefix: str
    idempotent: tuple[str, ...]
    poll: tuple[str, ...]
    timeout_seconds: float
    max_result_chars: int
    start_seconds: float

    @property
    def label(self) -> str:
        return f"MCP server {self.name!r}"

    def scrub(self, text: str) -> str:
        """`text` without the secrets that the server was given."""
        for secret in sorted(self.target.secrets, key=len, reverse=True):
            pattern = re.escape(secret)
            text = re.sub(pattern if len(secret) >= _LONG else rf"(?<!\w){pattern}(?!\w)", "[hidden]", text)
        return _USERINFO.sub("", text)


def unused(needs: str, **given: object) -> None:
    for key, value in given.items():
        if value:
            raise ConfigError(f"{key}: only a server with a {needs} uses it; remove it")


def command(given: object, env: object, pass_env: object, cwd: object) -> Command:
    words = given if isinstance(given, Sequence) and not isinstance(given, str) else ()
    argv = tuple(os.fspath(word) if isinstance(word, os.PathLike) else word for word in words)
    if not argv or not argv[0] or not all(map(_is_text, argv)):
        raise ConfigError('command: not a list of words; write it like ["python", "server.py"]')
    if isinstance(pass_env, str) or not isinstance(pass_env, Sequence):
        raise ConfigError("pass_env: not a list; give a list of variables' names")
    variables = {variable: _read("pass_env", variable) for variable in pass_env}
    if not isinstance(env, Mapping | None):
        raise ConfigError("env: not a mapping; give variables' names with their values")
    for variable, value in (env or {}).items():
        if not isinstance(variable, str) or not _VARIABLE.fullmatch(variable):
            raise ConfigError("env: a name is not valid; use letters, digits and '_'")
        if not _is_text(value):
            raise ConfigError(f"env.{variable}: the value is not text; use a string")
        variables[variable] = value
    if cwd is not None and not (isinstance(cwd, str | os.PathLike) and os.path.isdir(cwd)):
        raise ConfigError(f"cwd: {cwd!r} is not a folder; give one that exists")

    flags = [
        word.split("=", 1) if "=" in word else (word, following)
        for word, following in zip(argv, (*argv[1:], ""), strict=True)
        if word.startswith("-") or "=" in word
    ]
    secrets = _secrets([*variables.items(), *((k, v) for k, v in flags if _SECRET_NAME.search(k))])
    folder = None if cwd is None else os.path.abspath(cwd)
    # The first word only, in case a whole command line was given as one.
    program = re.split(r"[\s=]", os.path.basename(argv[0].strip().partition(" -")[0]))[0]
    return Command(program or "server", argv, variables, folder, secrets)


def address(url: object, headers: object, api_key_env: object) -> Address:
    if not isinstance(url, str) or not is_http_address(url):
        raise ConfigError("url: not an HTTP address; write it like http://127.0.0.1:8000/mcp")
    parts = urlsplit(url)
    if "@" in parts.netloc:
        raise ConfigError("url: holds a user name or password; use api_key_env or headers")
    if not isinstance(headers, Mapping | None):
        raise ConfigError("headers: not a mapping; give header names with their values")
    sent = {}
    for header, value in (headers or {}).items():
        if not isinstance(header, str) or not _HEADER_NAME.fullmatch(header):
            raise ConfigError("headers: a name is not valid; use letters, digits and hyphens")
        if not isinstance(value, str) or not _HEADER_VALUE.fullmatch(value):
            raise ConfigError(f"headers.{header}: the value is not valid; use one line of ASCII text")
        if header.lower() in _CLIENT_HEADERS:
            raise ConfigError(f"headers.{header}: the HTTP client sets this header; remove it")
        sent[header.lower()] = value.strip()
    if api_key_env is not None:
        if "authorization" in sent:
            raise ConfigError("api_key_env: headers has Authorization too; keep one of them")
        key = _read("api_key_env", api_key_env).strip()
        if not key or not _HEADER_VALUE.fullmatch(key):
            raise ConfigError("api_key_env: the key is not valid; use one line of ASCII text")
        sent["authorization"] = f"Bearer {key}"
    # Some hosts put the key in the path.
    path = [("", segment) for segment in parts.path.split("/") if len(segment) >= 2 * _LONG]
    query = [*parse_qsl(parts.query), *(pair.partition("=")[::2] for pair in parts.query.split("&"))]
    return Address(parts.netloc, url, sent, _secrets([*sent.items(), *query, *path]))


def name(given: object) -> str:
    if not isinstance(given, str) or not given or not given.isprintable():
        raise ConfigError(f"name: {given!r} is not valid; use one line of text")
    return given


def prefix(given: object) -> str:
    if not isinstance(given, str) or not re.fullmatch(r"[A-Za-z0-9_-]{0,32}", given):
        raise ConfigError(f"prefix: {given!r} is not valid; use up to 32 ASCII letters, digits, '_' or '-'")
    return given


def only(given: object) -> tuple[str, ...] | None:
    chosen = None if given is None else names("only", given, None)
    if chosen == ():
        raise ConfigError("only: it is empty; name some tools, or leave it out to get them all")
    return chosen


def names(key: str, given: object, among: tuple[str, ...] | None) -> tuple[str, ...]:
    if isinstance(given, str) or not isinstance(given, Sequence) or not all(map(_is_text, given)):
        raise ConfigError(f"{key}: {given!r} is not a list of names; give a list of the server's tools")
    for tool in given:
        if among is not None and tool not in among:
            raise ConfigError(f"{key}: {tool!r} is not in only; add it there, or remove it here")
    return tuple(dict.fromkeys(given))


def _is_text(value: object) -> bool:
    return isinstance(value, str) and "\0" not in value


def _read(key: str, variable: object) -> str:
    if not isinstance(variable, str) or not _VARIABLE.fullmatch(variable):
        raise ConfigError(f"{key}: not a variable's name; give the name, not the value")
    if variable not in os.environ:
        # Some keys would pass for a name, but names are in capitals.
        named = variable if variable.isupper() or len(variable) < 16 else "the variable"
        raise ConfigError(f"{key}: {named} is not set; export it")
    return os.environ[variable]


def _secrets(pairs: Iterable[tuple[str, str]]) -> frozenset[str]:
    found: set[str] = set()
    for key, value in pairs:
        words = value.split()
        found.update(word for word in words if len(word) >= _LONG)
        if _SECRET_NAME.search(key):
            found.update(words[-1:])
    return frozenset(found)
