"""Commands and their options. Each command imports its own code, so that the others start quickly."""

from contextlib import suppress
from importlib import metadata
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from supervisor._cli.text import complain
from supervisor._coding_clis import TITLES
from supervisor._wire.registry import API_KINDS
from supervisor.errors import SupervisorError


class _Commands(TyperGroup):
    """A command may return an exit code. A `SupervisorError` is printed as one line, and gives the code 2."""

    def invoke(self, ctx: Any) -> None:
        try:
            code = super().invoke(ctx)
        except SupervisorError as error:
            complain("error", str(error))
            code = 2
        raise typer.Exit(code or 0)


app = typer.Typer(cls=_Commands, add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)

ConfigOption = Annotated[
    str | None, typer.Option(metavar="FILE", help="A TOML file whose policy table to use.")
]
ConfigArgument = Annotated[str, typer.Argument(metavar="CONFIG", help="A TOML file of providers and agents.")]
EventsOption = Annotated[bool, typer.Option("--json", help="Print only events, as JSON lines.")]
EveryEventOption = Annotated[bool, typer.Option("--json", help="Print every event, as JSON lines.")]
SourceArgument = Annotated[
    str | None, typer.Argument(metavar="[FILE]", help="A config or a journal. The default is runs.db.")
]
JournalOption = Annotated[str | None, typer.Option(metavar="FILE", help="The journal, in place of FILE.")]
RunArgument = Annotated[str, typer.Argument(metavar="RUN", help="A run's id, or the start of it.")]
CallArgument = Annotated[
    str | None,
    typer.Argument(metavar="CALL", help="The call's whole id. Without it, the waiting calls are only shown."),
]
PresetOption = Annotated[
    str | None, typer.Option(metavar="NAME", help="The kind of work: chat, reasoning, agent or code.")
]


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


@app.command(
    epilog="It reads OPENAI_API_KEY, ANTHROPIC_API_KEY, GEMINI_API_KEY, OPENAI_BASE_URL, OLLAMA_HOST and the "
    "like, and looks for an installed ollama. It asks only those servers for their models, and writes no "
    "key. With none, the config has a small model that runs in this process."
)
def init(
    file: Annotated[
        str, typer.Argument(metavar="[FILE]", help="The config to write. It must not exist yet.")
    ] = "agents.toml",
) -> None:
    """Write a first config, for the keys and servers that your environment names."""
    from supervisor._cli.init.command import init_config

    init_config(file)


@app.command(
    epilog="Each provider gets one short request, which may cost a few tokens. Your modules are imported and "
    "MCP servers are started, but no tool is called, and the journal is not created or changed. Exits 0 if "
    "all is well, 1 if a check failed, and 2 if the file cannot be read."
)
def check(
    config: ConfigArgument,
    timeout: Annotated[float, typer.Option(metavar="SECONDS", help="The time limit for each check.")] = 60,
) -> int:
    """Try a config's providers, tools and journal, and say what to fix."""
    from supervisor._cli.check.command import check_config

    return check_config(config, timeout)


@app.command()
def run(config: ConfigArgument, json: EventsOption = False) -> int:
    """Run a config's agents. Exits 0 if all completed, 1 if some did not, and 2 on bad input."""
    with suppress(KeyboardInterrupt):
        from supervisor._cli.run import run_config

        return run_config(config, json)
    return 1


@app.command(
    epilog="Runs go on from their last commit, with the config as it is now. It warns of those that it "
    "passes over, because a live process has them or their agent is not in the config. A paused run "
    "stays paused unless --run names it. A message resets the run's strikes and limits."
)
def resume(
    config: ConfigArgument,
    json: EventsOption = False,
    run: Annotated[
        str | None,
        typer.Option(metavar="ID", help="Resume only this run, even if it is paused or has stopped."),
    ] = None,
    message: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Your message to that run. A halted one needs it.")
    ] = None,
) -> int:
    """Continue the journal's unfinished runs. Exits as run does, and 0 if there are none."""
    with suppress(KeyboardInterrupt):
        from supervisor._cli.run import resume_config

        return resume_config(config, json, run, message)
    return 1


@app.command(
    epilog="With only --journal, it serves the dashboard and the API, and no gateway. SIGHUP reloads the "
    "config."
)
def serve(
    config: Annotated[
        str | None, typer.Argument(metavar="[CONFIG]", help="A TOML file of providers.")
    ] = None,
    upstream: Annotated[
        str | None, typer.Option(metavar="URL", help="The base URL that your agent uses now.")
    ] = None,
    upstream_kind: Annotated[
        str | None, typer.Option(metavar="KIND", help=f"Translate every request to: {', '.join(API_KINDS)}.")
    ] = None,
    host: Annotated[
        str | None,
        typer.Option(metavar="ADDRESS", help="Where to listen. Any but loopback needs SUPERVISOR_TOKEN."),
    ] = None,
    port: Annotated[
        int | None, typer.Option(metavar="N", help="The port: 8787 by default, and 0 picks a free one.")
    ] = None,
    journal: Annotated[
        str | None, typer.Option(metavar="FILE", help="The journal, in place of the config's.")
    ] = None,
    json: EveryEventOption = False,
) -> None:
    """Serve the gateway, the API and the dashboard, until Ctrl-C or SIGTERM."""
    from supervisor._cli.serve import serve_config

    flags = {"upstream": upstream, "upstream_kind": upstream_kind, "host": host, "port": port}
    given = {name: value for name, value in flags.items() if value is not None}
    serve_config(config, given, journal, json)


@app.command()
def worker(
    config: ConfigArgument,
    json: EveryEventOption = False,
    port: Annotated[
        int | None,
        typer.Option(metavar="N", help="Also serve the dashboard, the API and /metrics on this port."),
    ] = None,
) -> None:
    """Run the config's agents for a fleet, as Temporal hands them out, until Ctrl-C or SIGTERM."""
    from supervisor._cli.serve import work_config

    work_config(config, port, json)


@app.command()
def submit(
    config: ConfigArgument,
    json: EventsOption = False,
    wait: Annotated[bool, typer.Option(help="Follow the runs to their end, or print their ids.")] = True,
) -> int:
    """Run a config's agents on a fleet's workers. Prints and exits as run does."""
    from supervisor._cli.submit import submit_config

    return submit_config(config, json, wait)


@app.command(
    epilog="Calls that wait for approval are listed below the table. With --json they are each run's "
    "requests, with run, call_id, tool, arguments, caller, caller_run, time, expires, and the "
    "approve and deny commands."
)
def runs(
    source: SourceArgument = None,
    journal: JournalOption = None,
    json: Annotated[bool, typer.Option("--json", help="Print a JSON line for each run.")] = False,
    limit: Annotated[
        int, typer.Option(metavar="N", min=0, max=10**9, help="The most to list; 0 is all.")
    ] = 50,
    status: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="Only runs with this status: queued, running, waiting, idle, paused, interrupted, "
            "completed, halted, failed or cancelled. May be repeated.",
        ),
    ] = None,
) -> None:
    """List a journal's runs, newest first."""
    from supervisor._cli.journal import list_runs

    list_runs(source, journal, json, limit, status or ())


@app.command(
    epilog="The tables show 14 days and 10 names, and --json has every day and up to 100 names. The HTML "
    "file lists the newest 5,000 conversations that were or would have been stopped, 2,000 steered "
    "ones and 2,000 clean ones."
)
def report(
    source: SourceArgument = None,
    journal: JournalOption = None,
    since: Annotated[
        str | None, typer.Option(metavar="AGE", help="Leave out what is older, as in 7d or 2026-12-01.")
    ] = None,
    until: Annotated[
        str | None, typer.Option(metavar="AGE", help="Leave out what is from then or later.")
    ] = None,
    json: Annotated[bool, typer.Option("--json", help="Print the figures as one JSON object.")] = False,
    html: Annotated[
        str | None, typer.Option(metavar="FILE", help="Also write a report that opens in a browser.")
    ] = None,
) -> None:
    """Count a journal's conversations: how many were stopped, or would have been, and whose they were."""
    from supervisor._cli.report import print_report

    print_report(source, journal, since, until, json, html)


@app.command(
    epilog="Calls that wait for approval are all shown whole, and each other list keeps its last six "
    "entries. Times are local. With --json, the object has the fields of runs --json, and task, "
    "children, open_calls (begun, with no result yet), unknown_calls, quarantine, command and all "
    "the events."
)
def show(
    run: RunArgument,
    source: SourceArgument = None,
    journal: JournalOption = None,
    json: Annotated[bool, typer.Option("--json", help="Print the run and all its events as JSON.")] = False,
) -> None:
    """Explain one run: how it ended, what the supervisor did, and how to continue it."""
    from supervisor._cli.journal import show_run

    show_run(run, source, journal, json)


_ORDER_EXITS = (
    "It reaches the run in any process, through the journal. Exits 0 once the effect is stored or if the run "
    "was already so, 1 if the run refused or did not answer, 2 on bad input, and 3 if a fleet keeps the "
    "order for its next worker."
)
_ANSWER_RULES = (
    "RUN may be the launched run, or the child that made the call. Without CALL it exits 2, and it exits 1 "
    f"if the call has had another outcome. {_ORDER_EXITS}"
)


@app.command(epilog=_ORDER_EXITS)
def pause(run: RunArgument, source: SourceArgument = None, journal: JournalOption = None) -> int:
    """Hold a run and its children before their next request or tool call."""
    from supervisor._cli.orders import give_order

    return give_order("pause", run, source, journal)


@app.command("continue", epilog=_ORDER_EXITS)
def continue_(run: RunArgument, source: SourceArgument = None, journal: JournalOption = None) -> int:
    """Let a paused run go on, or reopen one that failed or was cancelled."""
    from supervisor._cli.orders import give_order

    return give_order("continue", run, source, journal)


@app.command(
    epilog=f"Calls of the run that have not begun do not run, even if they were approved. {_ORDER_EXITS}"
)
def message(
    run: RunArgument,
    text: Annotated[str, typer.Argument(metavar="TEXT", help="What the agent should know, or do next.")],
    source: SourceArgument = None,
    journal: JournalOption = None,
) -> int:
    """Send your message to a run's model. It reopens a run that has halted, failed or been cancelled."""
    from supervisor._cli.orders import send_message

    return send_message(run, text, source, journal)


@app.command(epilog=_ORDER_EXITS)
def cancel(run: RunArgument, source: SourceArgument = None, journal: JournalOption = None) -> int:
    """Stop a run and its children now."""
    from supervisor._cli.orders import give_order

    return give_order("cancel", run, source, journal)


@app.command(epilog=_ANSWER_RULES)
def approve(
    run: RunArgument, call: CallArgument = None, source: SourceArgument = None, journal: JournalOption = None
) -> int:
    """Let a call that waits for approval run, once."""
    from supervisor._cli.orders import answer_request

    return answer_request("approve", run, call, "", source, journal)


@app.command(epilog=_ANSWER_RULES)
def deny(
    run: RunArgument,
    call: CallArgument = None,
    source: SourceArgument = None,
    journal: JournalOption = None,
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Why not. The model is told.")] = "",
) -> int:
    """Refuse a call that waits for approval. The run goes on without it."""
    from supervisor._cli.orders import answer_request

    return answer_request("deny", run, call, reason, source, journal)


@app.command(
    epilog="With --follow it goes on until Ctrl-C. It then starts from now, or from the beginning of the "
    "run that --run names."
)
def events(
    source: SourceArgument = None,
    journal: JournalOption = None,
    json: EventsOption = False,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Print new events as they come.")] = False,
    run: Annotated[str | None, typer.Option(metavar="ID", help="Only this run's events.")] = None,
    agent: Annotated[str | None, typer.Option(metavar="NAME", help="Only this agent's events.")] = None,
    types: Annotated[
        list[str] | None, typer.Option("--type", metavar="NAME", help="Only this type; may be repeated.")
    ] = None,
    after: Annotated[
        int | None,
        typer.Option(metavar="ID", min=0, max=2**62, help="Start after the event with this id; 0 is all."),
    ] = None,
) -> None:
    """Print the events of every process that writes to a journal."""
    from supervisor._cli.journal import print_events

    print_events(source, journal, json, follow, run, agent, types or (), after)


@app.command(
    epilog="An age is a number followed by s, m, h, d or w. A launched agent's unfinished run is kept, and "
    "the journal may be in use."
)
def prune(
    older_than: Annotated[
        str, typer.Option(metavar="AGE", help="How long ago a run ended, as in 30d or 12h.")
    ],
    source: SourceArgument = None,
    journal: JournalOption = None,
    json: Annotated[bool, typer.Option("--json", help="Print the runs' ids as JSON.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List the runs, and delete nothing.")] = False,
) -> None:
    """Delete runs that ended long ago, with their children, and conversations quiet for as long."""
    from supervisor._cli.journal import prune_runs

    prune_runs(source, journal, json, older_than, dry_run)


@app.command()
def scan(
    files: Annotated[
        list[str] | None,
        typer.Argument(metavar="[FILE...]", help="Files, journals or folders; - is standard input."),
    ] = None,
    clis: Annotated[
        list[str] | None,
        typer.Option("--from", metavar="CLI", help=f"Find a coding CLI's logs: {', '.join(TITLES)} or all."),
    ] = None,
    since: Annotated[
        str | None, typer.Option(metavar="AGE", help="Leave out what is older, as in 30d or 2026-12-01.")
    ] = None,
    json: Annotated[bool, typer.Option("--json", help="Print a JSON line for each conversation.")] = False,
    html: Annotated[
        str | None, typer.Option(metavar="FILE", help="Also write a report that opens in a browser.")
    ] = None,
    config: ConfigOption = None,
    preset: PresetOption = None,
) -> int:
    """Audit recorded conversations. Exits 0 if none would be stopped, 1 if some would, and 2 on bad input."""
    from supervisor._cli.scan import scan_files

    return scan_files(files or [], json, config, preset, html, clis or (), since)


hook = typer.Typer(no_args_is_help=True, help="Guard a coding CLI through its hooks.")
app.add_typer(hook, name="hook")

CliArgument = Annotated[str, typer.Argument(metavar="CLI", help=f"One of: {', '.join(TITLES)}.")]
ProjectOption = Annotated[
    bool, typer.Option("--project", help="For the project in this folder, and not for the user.")
]


@hook.command()
def install(
    cli: CliArgument,
    project: ProjectOption = False,
    observe_only: Annotated[
        bool, typer.Option("--observe-only", help="Record loops, but deny no call and add no note.")
    ] = False,
    config: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="A TOML file whose policy, journal and webhooks to use."),
    ] = None,
    preset: PresetOption = None,
) -> None:
    """Add the hook to a coding CLI's settings, and keep all else in them."""
    from supervisor._cli.hook import install_hook

    install_hook(cli, project, observe_only, config, preset)


@hook.command()
def uninstall(cli: CliArgument, project: ProjectOption = False) -> None:
    """Take the hook out of a coding CLI's settings."""
    from supervisor._cli.hook import uninstall_hook

    uninstall_hook(cli, project)


@hook.command()
def status() -> int:
    """Show each hook, and when it last ran. Exits 1 if one cannot work, or failed in the last day."""
    from supervisor._cli.hook import print_status

    return print_status()


@app.command()
def calibrate(
    files: Annotated[
        list[str], typer.Argument(metavar="FILE...", help="Labelled recordings; - is standard input.")
    ],
    false_stop_rate: Annotated[
        str, typer.Option(metavar="R", help="The share of clean recordings that may be stopped: 0.01 or 1%.")
    ] = "0.01",
    json: Annotated[bool, typer.Option("--json", help="Print the figures and the policy as JSON.")] = False,
    config: ConfigOption = None,
    preset: PresetOption = None,
) -> int:
    """Tune a policy on labelled recordings. Exits 0 if it reaches the rate, 1 if not, and 2 on bad input."""
    from supervisor._cli.calibrate import calibrate_files

    return calibrate_files(files, false_stop_rate, json, config, preset)
