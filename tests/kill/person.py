"""Answers requests for approval from outside the process that is killed, as the commands do."""

import json
from contextlib import closing

from supervisor._journal.codec import encode
from supervisor._journal.records import Order
from supervisor._journal.sqlite import SqliteStore

_VALID_SECONDS = 3600


def item_of(arguments):
    (item,) = json.loads(arguments).values()
    return item


def objection(tool, item):
    """About one in three of the models' payments is denied."""
    is_denied = tool == "pay" and not item.startswith("code") and int(item[-1], 16) % 3 == 0
    return f"Nobody ordered {item}." if is_denied else None


class Person:
    """Answers each request once, so an answer that a kill loses leaves its run waiting."""

    def __init__(self, journal):
        self._journal = journal
        self.answered = {}
        """The tool and the item that each request showed, by its run and its id."""

    def is_asked(self, event):
        return event["type"] == "approval_requested" and (event["run"], event["call_id"]) not in self.answered

    def leave_order(self, event):
        """It waits for whichever process has the run, or has it next."""
        reason = self._decide(event)
        order = Order("deny" if reason else "approve", reason or "", call_id=event["call_id"])
        with closing(SqliteStore(self._journal)) as store:
            store.order(event["run"], encode(order), _VALID_SECONDS)

    def command(self, event):
        """The arguments of the `supervisor` command that answers."""
        reason, target = self._decide(event), [event["run"], event["call_id"]]
        return ["deny", *target, "--reason", reason] if reason else ["approve", *target]

    def _decide(self, event):
        shown = self.answered[event["run"], event["call_id"]] = event["tool"], item_of(event["arguments"])
        return objection(*shown)
