"""An MCP server's checked settings, and the secrets among them. No error quotes a value that may be one."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from urllib.parse import parse_qsl, unquote

from supervisor._secrets import SHORTEST_PASSWORD, looks_like_a_key
from supervisor._validation import VARIABLE_NAME, http_headers, http_url, read_variable
from supervisor._wire.faults import LONG_SECRET, hide
from supervisor.errors import ConfigError
from supervisor.tools._approval_by_name import ApprovalByName

_SESSION_HEADERS = ("mcp-session-id", "mcp-protocol-version")
_SECRET_NAME = re.compile(r"key|token|secret|passw|auth", re.IGNORECASE)
_KEY_NAME = re.compile(
    r"(key|token|secret|passw(or)?d|passphrase|credentials?|authorization|cookie"
    r"|(^|[-_])(auth|pat|pass|pwd|sig))([-_]?\d+)?$|(^|[-_])(secret|password)[-_]",
    re.IGNORECASE,
)
_KEY_VALUE = re.compile(r"(sk-|gh[opsu]_|github_pat_|glpat-|xox[abp]-|hf_)[\w-]{16,}")
_URL_PASSWORD = re.compile(r"://[^/\s:@]*:([^/\s]+)@|[?&]password=([^&\s]+)")
_WORDS = re.compile(r"([a-z]{1,15}\d?([-_.]|$))+")


class Command:
    """A server that this process starts."""

    def __init__(self, command: object, env: object, pass_env: object, cwd: object) -> None:
        words = command if isinstance(command, Sequence) and not isinstance(command, str) else ()
        self.argv = argv = tuple(os.fspath(word) if isinstance(word, os.PathLike) else word for word in words)
        if not argv or not argv[0] or not all(map(_is_text, argv)):
            raise ConfigError('command: not a list of words; write it like ["python", "server.py"]')
        self.env = _environment(env, pass_env)
        if cwd is not None and not (isinstance(cwd, str | os.PathLike) and os.path.isdir(cwd)):
            raise ConfigError(f"cwd: {cwd!r} is not a folder; give one that exists")
        self.cwd = None if cwd is None else os.path.abspath(cwd)
        flags = [
            word.split("=", 1) if "=" in word else (word, following)
            for word, following in zip(argv, (*argv[1:], ""), strict=True)
            if word.startswith("-") or "=" in word
        ]
        self.secrets = _secrets([*self.env.items(), *((k, v) for k, v in flags if _SECRET_NAME.search(k))])
        self.keys = _keys([*self.env.items(), *flags, *(("", word) for word in argv)])
        # The first word only, in case a whole command line was given as one.
        program = re.split(r"[\s=]", os.path.basename(argv[0].strip().partition(" -")[0]))[0]
        self.name = program or "server"


class Address:
    """A server that is reached over HTTP."""

    def __init__(self, url: object, headers: object, api_key_env: object) -> None:
        self.url = parts = http_url("url", url, "http://127.0.0.1:8000/mcp")
        self.name = parts.netloc
        self.headers = http_headers(headers, _SESSION_HEADERS)
        if api_key_env is not None:
            if "authorization" in self.headers:
                raise ConfigError("api_key_env: headers has Authorization too; keep one of them")
            self.headers["authorization"] = f"Bearer {read_variable('api_key_env', api_key_env, is_key=True)}"
        # Some hosts put the key in the path.
        path = [("", segment) for segment in parts.path.split("/") if len(segment) >= 2 * LONG_SECRET]
        query = [*parse_qsl(parts.query), *(pair.partition("=")[::2] for pair in parts.query.split("&"))]
        self.secrets = _secrets([*self.headers.items(), *query, *path])
        in_path = [("key", segment) for _, segment in path if not _WORDS.fullmatch(segment)]
        self.keys = _keys([*self.headers.items(), *query, *in_path])


@dataclass(frozen=True, repr=False)
class Settings:
    target: Command | Address
    name: str
    only: tuple[str, ...] | None
    prefix: str
    idempotent: tuple[str, ...]
    poll: tuple[str, ...]
    approval: ApprovalByName
    timeout_seconds: float
    max_result_chars: int
    start_seconds: float

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name or not self.name.isprintable():
            raise ConfigError(f"name: {self.name!r} is not valid; use one line of text")
        if not isinstance(self.prefix, str) or not re.fullmatch(r"[A-Za-z0-9_-]{0,32}", self.prefix):
            fix = "use up to 32 ASCII letters, digits, '_' or '-'"
            raise ConfigError(f"prefix: {self.prefix!r} is not valid; {fix}")

    @property
    def label(self) -> str:
        return f"MCP server {self.name!r}"

    def scrub(self, text: str) -> str:
        """`text` without the secrets that the server was given."""
        return hide(self.target.secrets, text)


def unused(needs: str, **given: object) -> None:
    for key, value in given.items():
        if value:
            raise ConfigError(f"{key}: only a server with a {needs} uses it; remove it")


def tool_names(key: str, given: object, among: tuple[str, ...] | None = None) -> tuple[str, ...]:
    if isinstance(given, str) or not isinstance(given, Sequence) or not all(map(_is_text, given)):
        raise ConfigError(f"{key}: {given!r} is not a list of names; give a list of the server's tools")
    for tool in given:
        if among is not None and tool not in among:
            raise ConfigError(f"{key}: {tool!r} is not in only; add it there, or remove it here")
    return tuple(dict.fromkeys(given))


def _is_text(value: object) -> bool:
    return isinstance(value, str) and "\0" not in value


def _environment(env: object, pass_env: object) -> dict[str, str]:
    if isinstance(pass_env, str) or not isinstance(pass_env, Sequence):
        raise ConfigError("pass_env: not a list; give a list of variables' names")
    variables = {variable: read_variable("pass_env", variable) for variable in pass_env}
    if not isinstance(env, Mapping | None):
        raise ConfigError("env: not a mapping; give variables' names with their values")
    for variable, value in (env or {}).items():
        if not isinstance(variable, str) or not VARIABLE_NAME.fullmatch(variable):
            raise ConfigError("env: a name is not valid; use letters, digits and '_'")
        if not _is_text(value):
            raise ConfigError(f"env.{variable}: the value is not text; use a string")
        variables[variable] = value
    return variables


def _keys(pairs: Iterable[tuple[str, str]]) -> frozenset[str]:
    """The values that are surely credentials, which are hidden in events and in the journal."""
    found: set[str] = set()
    for name, value in pairs:
        written = [each for match in _URL_PASSWORD.findall(value) for each in match]
        found.update(
            form for each in written for form in (each, unquote(each)) if len(form) >= SHORTEST_PASSWORD
        )
        if _KEY_VALUE.fullmatch(value):
            found.add(value)
        elif _KEY_NAME.search(name) and not value.startswith("--") and not os.path.exists(value):
            scheme, _, rest = value.partition(" ")
            key = rest if scheme.lower() in ("bearer", "basic", "token") else value
            found.update(filter(looks_like_a_key, [key.strip()]))
    return frozenset(found)


def _secrets(pairs: Iterable[tuple[str, str]]) -> frozenset[str]:
    """The values that may be credentials, which are hidden in the server's errors."""
    found: set[str] = set()
    for key, value in pairs:
        words = value.split()
        found.update(word for word in words if len(word) >= LONG_SECRET)
        if _SECRET_NAME.search(key):
            found.update(words[-1:])
    return frozenset(found)
