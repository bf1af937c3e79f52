"""What happens when a monitor crashes."""

from collections import Counter

from supervisor._events.reporter import Reporter
from supervisor.errors import describe
from supervisor.events import MonitorFailed


class Health:
    """One run's monitor crashes: the first restarts a monitor, and the second ends it."""

    def __init__(self, strict: bool, reporter: Reporter) -> None:
        self._strict = strict
        self._reporter = reporter
        self._crashes: Counter[str] = Counter()
        self.bypassed: set[str] = set()
        self.fatal: str | None = None
        """Why the run must halt, under a strict policy."""

    def reset(self) -> None:
        """Give every monitor another chance, as when a person reopens a halted run."""
        self._crashes.clear()
        self.bypassed.clear()
        self.fatal = None

    def crashed(self, monitor: str, error: BaseException) -> None:
        self._crashes[monitor] += 1
        outcome = "restarted"
        if self._crashes[monitor] > 1:
            self.bypassed.add(monitor)
            outcome = "halted" if self._strict else "bypassed"
            if self._strict:
                self.fatal = f"the {monitor} monitor crashed twice"
        self._reporter.emit(MonitorFailed, monitor=monitor, outcome=outcome, detail=describe(error))
