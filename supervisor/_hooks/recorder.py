"""The process that takes hooks' reports to the journal and the webhooks, so that no hook waits for either."""

import fcntl
import os
import re
import sys
from collections import defaultdict
from contextlib import closing
from functools import partial

import msgspec

from supervisor._hooks import folder
from supervisor._hooks.journal import store_report
from supervisor._hooks.options import Options
from supervisor._hooks.transcript import Report
from supervisor._journal.location import Location, open_store
from supervisor._secrets import Secrets, looks_like_a_key
from supervisor._telemetry.webhook import Webhook
from supervisor.errors import SupervisorError, describe
from supervisor.events import Event

_FLUSH_SECONDS = 60.0
_SECRET_NAME = re.compile("(KEY|TOKEN|SECRET|PASSWORD)$")


def main() -> None:
    record(sys.argv[1])


def record(state: str) -> None:
    """A report that cannot be stored stays in the outbox, for the next time."""
    reports, stored = defaultdict[Options, list[tuple[str, Report]]](list), []
    descriptor = os.open(outbox := folder.made(state, "outbox"), os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        for name in sorted(name for name in os.listdir(outbox) if not name.startswith(".")):
            path = os.path.join(outbox, name)
            try:
                report = msgspec.msgpack.decode(folder.read(path) or b"", type=Report)
            except (msgspec.MsgspecError, ValueError):
                folder.remove(path)
            else:
                reports[report.options].append((path, report))
        stored = [(options, *_store(options, each)) for options, each in reports.items()]
    finally:
        os.close(descriptor)
    for options, webhooks, events in stored:
        if webhooks and events:
            import anyio

            anyio.run(_announce, options, webhooks, events)


def journal_of(options: Options) -> Location:
    """It has the transcripts of every project, so it is beside a config only if that asks for it."""
    default = os.path.join(options.state, folder.JOURNAL)
    if not options.config:
        return default
    from supervisor._config.loading import load_journal

    return load_journal(options.config, default)


def _store(options: Options, reports: list[tuple[str, Report]]) -> tuple[tuple[Webhook, ...], list[Event]]:
    webhooks: tuple[Webhook, ...] = ()
    events: list[Event] = []
    try:
        journal, webhooks = journal_of(options), _webhooks(options)
        transcripts, secrets = _keeps_transcripts(options), Secrets()
        secrets.add(secret for webhook in webhooks for secret in webhook.secrets)
        secrets.add(_keys_in_environment())
        with closing(open_store(journal)) as store:
            for path, report in reports:
                events += store_report(
                    store, report, os.path.basename(path), secrets, transcripts=transcripts
                )
                folder.remove(path)
    except Exception as error:
        cause = str(error) if isinstance(error, SupervisorError) else describe(error)
        _note_fault(options, f"an intervention is not in the journal yet: {cause}")
    return webhooks, events


def _keeps_transcripts(options: Options) -> bool:
    if not options.config:
        return True
    from supervisor._config.loading import keeps_transcripts

    return keeps_transcripts(options.config)


def _webhooks(options: Options) -> tuple[Webhook, ...]:
    if not options.config:
        return ()
    from supervisor._config.loading import load_webhooks

    try:
        return load_webhooks(options.config)
    except SupervisorError as error:  # As when the CLI was started without the variable that has the URL.
        _note_fault(options, f"no webhook was sent: {error}")
        return ()


def _keys_in_environment() -> list[str]:
    """This process has the CLI's variables, which a command such as `env` would print."""
    named = (value for name, value in os.environ.items() if _SECRET_NAME.search(name))
    return list(filter(looks_like_a_key, named))


async def _announce(options: Options, webhooks: tuple[Webhook, ...], events: list[Event]) -> None:
    import anyio

    from supervisor._telemetry.delivery import Receiver, gatherer

    receivers = [Receiver(webhook, partial(_note_fault, options)) for webhook in webhooks]
    gathering = gatherer(receivers)
    for event in events:
        gathering.take(event)
    gathering.end()
    async with anyio.create_task_group() as tasks:
        for receiver in receivers:
            tasks.start_soon(receiver.flush, _FLUSH_SECONDS)


def _note_fault(options: Options, text: str) -> None:
    folder.note_activity(options.state, options.cli, options.scope, "fault", text)
