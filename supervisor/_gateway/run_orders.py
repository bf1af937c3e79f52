"""What an operator's order does to a gateway's run, whether or not it has a request in hand."""

import time

from msgspec.structs import replace

from supervisor._gateway.run import GatewayRun
from supervisor._journal.records import Hold, Order, Sent, Unread
from supervisor.errors import UsageError
from supervisor.events import RunContinued, RunRestarted

UNREAD_CHARS = 100_000
"""Of the messages that wait for the model. They are stored again with each change of the run."""


def apply(run: GatewayRun, order: Order) -> None:
    """Raises `UsageError`, and changes nothing, if the run cannot take the order."""
    if why := refusal(run, order):
        raise UsageError(f"run {run.id} cannot take {order.action}: {why}")
    run.orders = replace(run.orders, time=time.time())
    match order.action:
        case "pause":
            _hold(run, "paused")
        case "cancel":
            _hold(run, "cancelled")
        case "continue":
            _lift_hold(run)
        case "escalate":
            run.orders = replace(run.orders, fallback=run.next_fallback)
        case "message":
            _add_message(run, order.text)
    run.on_order()


def refusal(run: GatewayRun, order: Order) -> str | None:
    action, hold = order.action, run.orders.hold
    if action in ("message", "escalate") and run.request.is_completion:
        return "it is a plain completion, which has one attempt and no place for a message"
    if action in ("pause", "escalate") and hold == "cancelled":
        return "it is cancelled"
    if action == "continue" and run.is_halted and not hold:
        return "it is halted; a message reopens it"
    if action == "escalate" and not run.next_fallback:
        return "its provider has no fallback"
    if len(order.text) + sum(len(each.sent.text) for each in run.orders.unread) > UNREAD_CHARS:
        return f"the messages that the model has yet to read may have {UNREAD_CHARS:,} characters in all"
    return None


def _hold(run: GatewayRun, hold: Hold) -> None:
    if run.orders.hold != hold:
        run.orders, run.hold_is_new = replace(run.orders, hold=hold), True


def _lift_hold(run: GatewayRun) -> None:
    if run.orders.hold == "paused":
        run.reporter.emit(RunContinued)
    elif run.orders.hold and not run.is_halted:
        run.reporter.emit(RunRestarted, reason="reopened")
    run.orders = replace(run.orders, hold=None)


def _add_message(run: GatewayRun, text: str) -> None:
    """As with a launched run, it reopens one that is cancelled or halted, and leaves a pause in force."""
    if run.orders.hold == "cancelled":
        _lift_hold(run)
    run.reopen()
    orders, sent = run.orders, Sent(text, time.time())
    run.recorder.put("sent", orders.sent, sent)
    run.orders = replace(orders, sent=orders.sent + 1, unread=(*orders.unread, Unread(orders.sent, sent)))
