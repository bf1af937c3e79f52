"""What happens when a monitor crashes."""

from collections.abc import Callable

from supervisor.errors import describe
from supervisor.events import MonitorFailed


class Health:
    """Counts one run's monitor crashes. The first restarts a monitor, and the second bypasses it."""

    def __init__(self, report: Callable[..., None]) -> None:
        self._report = report
        self._strict = False
        self.crashes: dict[str, int] = {}
        self.bypassed: tuple[str, ...] = ()
        self.fatal: str | None = None
        """Why the run must halt, under a strict policy."""

    def reset(self, *, strict: bool | None = None) -> None:
        """Give every monitor another chance, as when a person reopens a halted run."""
        self._strict = self._strict if strict is None else strict
        self.restore({})

    def restore(self, crashes: dict[str, int]) -> None:
        self.crashes = crashes
        self.bypassed = tuple(monitor for monitor, count in crashes.items() if count > 1)
        self.fatal = (
            f"the {self.bypassed[0]} monitor crashed twice" if self._strict and self.bypassed else None
        )

    def crashed(self, monitor: str, error: BaseException) -> None:
        self.restore(self.crashes | {monitor: self.crashes.get(monitor, 0) + 1})
        outcome = "restarted" if monitor not in self.bypassed else "halted" if self._strict else "bypassed"
        self._report(MonitorFailed, monitor=monitor, outcome=outcome, detail=describe(error))
