"""`supervisor pause`, `continue`, `message`, `cancel`, `approve` and `deny`.

They give their order as the server does. They import none of the user's code, and need no provider's key.
"""

import os
from contextlib import closing

import anyio

from supervisor._agents.supervisor import Supervisor
from supervisor._cli import fleet
from supervisor._cli.requests import call_shown, listed, waiting_in
from supervisor._cli.stored import as_argument, find_run, launched_run, locate, order_command, resume_command
from supervisor._cli.text import complain, one_line, print_result
from supervisor._config.loading import load_submission
from supervisor._gateway.control import ConversationControls
from supervisor._gateway.conversations import GatewayConversations
from supervisor._journal.location import is_url, open_store
from supervisor._journal.records import Answer, Order, OrderAction
from supervisor._journal.store import UNFINISHED, StoredRun
from supervisor._server.operations.controls import Controls, needs_fleet
from supervisor._wire.text import mend
from supervisor.errors import ConfigError, JournalError, UsageError

_FAILED, _KEPT = 1, 3


def give_order(action: OrderAction, prefix: str, source: str | None, journal: str | None) -> int:
    """Return the exit code, as the other commands here do."""
    return _Target(prefix, source, journal).give(Order(action))


def send_message(prefix: str, text: str, source: str | None, journal: str | None) -> int:
    if not text.strip():
        raise ConfigError("TEXT: it is empty; say what the agent should do")
    if journal is None and _names_a_journal(text) and not (source and _names_a_journal(source)):
        raise ConfigError("TEXT: it names a journal or a config; write `supervisor message RUN TEXT FILE`")
    return _Target(prefix, source, journal).give(Order("message", mend(text)))


def answer_request(
    action: Answer, prefix: str, call: str | None, reason: str, source: str | None, journal: str | None
) -> int:
    """No call is ever chosen for the person, since the one that they saw may have given way to another."""
    if call and source is None and journal is None and _names_a_journal(call):
        call, source = None, call
    if action == "deny" and source and "://" not in source and not os.path.exists(source):
        raise ConfigError(f"FILE: there is no {source!r}; a reason goes after --reason")
    target = _Target(prefix, source, journal, answering=True)
    if call is None:
        if not target.requests:
            raise UsageError(f"run {target.run.id} has no call that waits for approval")
        print_result(listed(target.requests, target.file), utf8=False)
        raise UsageError(f"CALL: missing, so nothing was done; name the call to {action}, as shown above")
    return target.give(Order(action, mend(reason), call_id=mend(call)))


def _names_a_journal(word: str) -> bool:
    is_file = word.lower().endswith((".toml", ".db")) and os.path.isfile(word)
    return is_file or (is_url(word) and len(word.split()) == 1)


class _Target:
    """A run in its journal. An answer is for the launched run, which keeps its whole family's requests."""

    def __init__(
        self, prefix: str, source: str | None, journal: str | None, *, answering: bool = False
    ) -> None:
        self._location, self._config = locate(source, journal)
        self.file = as_argument(self._config or self._location)
        with closing(open_store(self._location, read_only=True)) as store:  # which creates no file
            run = find_run(store, prefix)
            self.run = launched_run(store, run) if answering else run
            self.requests = waiting_in(store, self.run)

    def give(self, order: Order) -> int:
        try:
            done, run = anyio.run(self._give, order)
        except (UsageError, TimeoutError, JournalError) as refusal:
            complain("error", str(refusal))
            return _FAILED
        except KeyboardInterrupt:
            complain("error", "interrupted; `supervisor show` says whether the run took the order")
            return _FAILED
        if not done:
            complain("note", f"no worker has answered for run {run.id}; the order is kept for the next one")
            return _KEPT
        print_result(self._outcome(order, run), utf8=False)
        if advice := self._advice(order, run):
            complain("note", advice)
        return 0

    async def _give(self, order: Order) -> tuple[bool, StoredRun]:
        supervisor = Supervisor(journal=self._location)
        runtime = supervisor._runtime
        journal = runtime.journal
        assert journal is not None
        journal.transcripts = self.run.head.transcripts
        async with supervisor:
            joined = None
            if self._config and needs_fleet(self.run) and order.action in ("continue", "message"):
                joined = await fleet.join(supervisor, load_submission(self._config).temporal)
            conversations = ConversationControls(runtime, journal, GatewayConversations(runtime, journal))
            done = await Controls(supervisor, (), joined, conversations, at_rest=True).give(self.run, order)
            return done, (await supervisor._commands.standing(self.run.id))[0]

    def _outcome(self, order: Order, run: StoredRun) -> str:
        if order.action in ("approve", "deny"):
            verb = "Approved" if order.action == "approve" else "Denied"
            request = next((each for each in self.requests if each.call_id == order.call_id), None)
            return f"{verb}: {call_shown(request)}" if request else f"{verb} already.\n"
        name = f"{'Conversation' if run.head.conversation else 'Run'} {run.id} of {run.head.agent}"
        has = " has the message, and" if order.action == "message" else ""
        is_slow = order.action == "cancel" and run.head.status in UNFINISHED
        return one_line(f"{name}{has} is {'being cancelled' if is_slow else run.status}.") + "\n"

    def _advice(self, order: Order, run: StoredRun) -> str | None:
        """Say what else it takes for the run to go on."""
        if run.head.parent or run.head.status not in UNFINISHED:
            return None
        if run.owned or run.head.conversation:
            is_held = run.status == "paused" and order.action not in ("pause", "cancel")
            return (
                f"it is paused; to let it go on: {order_command('continue', run.id, self.file)}"
                if is_held
                else None
            )
        if run.queue:
            return f"no worker has run {run.id}; it is stored for the next one"
        resume = resume_command(self._config or "CONFIG", run.id)
        return f"no process has run {run.id}; to go on with it: {resume}"
