"""Commands and their options. Each command imports its own code, so that the others start quickly."""

from importlib import metadata
from typing import Annotated

import typer

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


def _show_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"loop-supervisor {metadata.version('loop-supervisor')}")
        raise typer.Exit


@app.callback()
def supervisor(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Detects stuck LLM agents, and steers, retries or escalates them."""


@app.command()
def run(
    config: Annotated[str, typer.Argument(metavar="CONFIG", help="A TOML file of providers and agents.")],
    json: Annotated[bool, typer.Option("--json", help="Print only events, as JSON lines.")] = False,
) -> None:
    """Run a config's agents. Exits 0 if all completed, 1 if some did not, and 2 on bad input."""
    try:
        from supervisor._cli.run import run_config

        code = run_config(config, json)
    except KeyboardInterrupt:
        code = 1
    raise typer.Exit(code)
