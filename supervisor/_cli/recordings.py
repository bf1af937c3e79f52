"""What the commands that read recordings share."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from msgspec.structs import replace

from supervisor._config.loading import load_policy
from supervisor._config.tables import read_value
from supervisor.policy import Policy, Preset


def chosen_policy(config: str | None, preset: str | None) -> Policy:
    """Return the policy that `--config` and `--preset` select, or raise `ConfigError`."""
    policy = Policy() if config is None else load_policy(config)
    return replace(policy, preset=read_value(preset, Preset, "--preset")) if preset else policy


@contextmanager
def progress_bar(label: str, total: int | None) -> Iterator[Callable[[int], object]]:
    """Give a function that advances a bar on standard error, if that is a terminal.

    While the bar shows, text printed to the same terminal scrolls above it.
    """
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True, soft_wrap=True, markup=False, highlight=False, emoji=False)
    with Progress(console=console, transient=True, redirect_stdout=sys.stdout.isatty()) as progress:
        task = progress.add_task(label, total=total)
        yield lambda amount: progress.advance(task, amount)
