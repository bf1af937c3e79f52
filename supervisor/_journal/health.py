"""Whether the journal can be written."""

import logging

from supervisor.errors import JournalError

log = logging.getLogger("supervisor.journal")


class Health:
    """`fault` is set from a write that fails, or takes too long, until one succeeds."""

    def __init__(self) -> None:
        self.fault: JournalError | None = None
        self.outages = 0
        self.loud = False
        """Whether to log each change. Without a server, the runs that a fault stops report it."""

    def failed(self, error: JournalError) -> None:
        if self.fault is None:
            self.outages += 1
            if self.loud:
                log.error("the journal cannot be written: %s", error)
        self.fault = error

    def recovered(self) -> None:
        if self.fault and self.loud:
            log.warning("the journal can be written again")
        self.fault = None
