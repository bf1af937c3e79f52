"""The command: it writes the file, and says what it found and what to run next."""

import os

import anyio

from supervisor._cli.init.sources import find_sources
from supervisor._cli.init.survey import Finding, survey
from supervisor._cli.init.template import config_text, next_commands
from supervisor._cli.text import one_line, print_result
from supervisor.errors import ConfigError
from supervisor.providers import Local

_EXISTS = "it exists already, and is never overwritten; name another file, or remove this one"
_TRY_AGAIN = "To use what was left out, fix it, remove the file, and run `supervisor init` again."
_LOOKED_FOR = (
    "For a larger model, install Ollama, or set OPENAI_API_KEY, ANTHROPIC_API_KEY, GEMINI_API_KEY or "
    "OPENAI_BASE_URL. Then remove the file, and run `supervisor init` again."
)


def init_config(path: str) -> None:
    """Write a new config at `path`, or raise `ConfigError`."""
    if not path.strip():
        raise ConfigError("FILE: it is empty; name a file, such as agents.toml")
    if os.path.isdir(path):
        raise ConfigError(f"{path}: this is a folder; name a new file in it, such as agents.toml")
    if os.path.lexists(path):
        raise ConfigError(f"{path}: {_EXISTS}")
    findings = anyio.run(survey, find_sources())
    _create(path, config_text(findings, path))
    lines = [*map(_describe, findings), *_outcome(findings, path), "", "Next:", *next_commands(path)]
    print_result("".join(f"{one_line(line)}\n" for line in lines), utf8=False)


def _create(path: str, text: str) -> None:
    is_created = False
    try:
        with open(path, "x", encoding="utf-8") as file:
            is_created = True
            file.write(text)
    except FileExistsError:
        raise ConfigError(f"{path}: {_EXISTS}") from None
    except FileNotFoundError:
        raise ConfigError(f"{path}: its folder does not exist; create that first") from None
    except OSError as error:
        if is_created:  # Half a config would stand in the way of the next try.
            os.remove(path)
        raise ConfigError(f"{path}: it cannot be written ({error.strerror}); name another file") from None


def _describe(finding: Finding) -> str:
    found = f"Found {finding.source.clue}"
    if not finding.model:
        return f"{found}, but left it out: {finding.trouble}."
    provider = f"{found}: provider {finding.source.name} uses {finding.model}"
    return f"{provider}, but {finding.trouble}." if finding.trouble else f"{provider}."


def _outcome(findings: list[Finding], path: str) -> list[str]:
    if usable := [finding.source.name for finding in findings if finding.model]:
        first, *fallbacks = usable
        chain = f", and falls back to {', then '.join(fallbacks)}" if fallbacks else ""
        return [f"Wrote {path}. Its agent uses {first}{chain}."]
    lines = [] if findings else ["Found no key and no server in the environment."]
    lines.append(f"Wrote {path}, with a small model that runs in this process.")
    try:
        Local()
    except ConfigError as error:
        lines.append(f"It cannot run yet: {str(error).removeprefix('model: ')}.")
    return [*lines, _TRY_AGAIN if findings else _LOOKED_FOR]
