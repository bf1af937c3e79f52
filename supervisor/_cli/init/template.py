"""The text of a first config. Outside text goes only through `_settings` and `_comment`, so it stays text."""

import textwrap
from collections.abc import Mapping

import tomli_w

from supervisor._cli.init.survey import Finding
from supervisor._cli.stored import command_line
from supervisor._cli.text import one_line

_WIDTH = 110
_OTHERS_SHOWN = 8
_TASK = "In two sentences, say why a program should limit how often it retries."

_LOCAL = """\
# A small model in this process, with no key or server. It needs the `local-light` extra or the `local` one,
# and downloads about 270 MB on first use. It shows the supervisor at work, but is too small for real tasks.
[providers.smollm]
kind = "local"
model = "HuggingFaceTB/SmolLM2-135M-Instruct"
# Greedy decoding makes this model loop on the task below, so that there is a loop to cure.
options = { temperature = 0, max_tokens = 1024, seed = 4 }
"""
_LOCAL_TASK = "Write a dialogue between two people arguing about a lost dog."

_JOURNAL = """\
# Runs are kept here, beside this file, so that they can be inspected and resumed.
journal = "runs.db"
"""
_AGENT_EXTRAS = """\
# instructions = "You are a careful assistant."
# tools = ["mytools:run_tests"]  # run_tests() in mytools.py, beside this file
# workspace = "."                # tools that read and write files there, and run commands
# stop = { turns = 50 }
"""
_GATEWAY = """\
# `supervisor serve` puts the providers behind one address, for an OpenAI, Anthropic, Gemini or Ollama client.
# Give yours the base URL http://127.0.0.1:8787/v1, and a provider's name as its model.
# [gateway]
# port = 8787
"""


def config_text(findings: list[Finding], path: str) -> str:
    """Return the file's text. A source that cannot be used is there too, as a comment."""
    usable = [finding.source.name for finding in findings if finding.model]
    blocks = [_header(path), _JOURNAL]
    for finding in findings:
        is_first = bool(usable) and finding.source.name == usable[0]
        blocks.append(_provider(finding, fallbacks=usable[1:] if is_first else []))
    if not usable:
        blocks.append(_LOCAL)
    agent = {"provider": usable[0], "task": _TASK} if usable else {"provider": "smollm", "task": _LOCAL_TASK}
    heading = "# `supervisor run` gives each agent its task.\n[agents.assistant]\n"
    return "\n".join([*blocks, heading + _settings(agent) + _AGENT_EXTRAS, _GATEWAY])


def next_commands(path: str) -> list[str]:
    """Return a line for each command that takes the config, with what it does."""
    uses = {"check": "try each part of it", "run": "run its agent", "serve": "supervise your own client"}
    lines = {command_line(name, path): use for name, use in uses.items()}
    width = max(map(len, lines))
    return [one_line(f"  {line:{width}}  # {use}") for line, use in lines.items()]


def _header(path: str) -> str:
    origin = "Written by `supervisor init`. Keys stay in the environment, and are named here by variable."
    return "".join(map(_commented, (origin, *next_commands(path))))


def _provider(finding: Finding, fallbacks: list[str]) -> str:
    source = finding.source
    notes = _comment(f"From {source.clue}.")
    if finding.trouble:
        state = "Not confirmed" if finding.model else "Not in use"
        notes += _comment(f"{state}: {finding.trouble}.")
    if finding.others:
        more = len(finding.others) - _OTHERS_SHOWN
        others = ", ".join(finding.others[:_OTHERS_SHOWN]) + (f" and {more:,} more" if more > 0 else "")
        notes += _comment(f"Its other models: {others}")
    settings = {
        "kind": source.kind,
        "base_url": source.base_url or (None if source.is_vendor else "http://HOST:PORT"),
        "model": finding.model or source.usual_model or "NAME",
        "api_key_env": source.key_variable,
    }
    table = f"[providers.{source.name}]\n{_settings(settings)}"
    if source.kind == "ollama":
        table += "context_window = 8192  # Ollama gets it as num_ctx\n"
        table += "stall_seconds = 300    # Ollama is silent while it loads a model\n"
    if fallbacks:
        names = ", ".join(f'"{name}"' for name in fallbacks)
        table += "# When this one fails or keeps looping, these get the conversation, in order.\n"
        table += f"fallbacks = [{names}]\n"
    return notes + (table if finding.model else "".join(map(_commented, table.splitlines())))


def _settings(values: Mapping[str, str | None]) -> str:
    return tomli_w.dumps({name: value for name, value in values.items() if value is not None})


def _comment(text: str) -> str:
    lines = textwrap.wrap(one_line(text), _WIDTH - 2, break_long_words=False, break_on_hyphens=False)
    return "".join(map(_commented, lines))


def _commented(line: str) -> str:
    return f"# {one_line(line)}\n"
