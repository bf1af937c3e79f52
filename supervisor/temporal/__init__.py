"""Runs on many machines. Temporal gives each to a live worker, and the journal has the rest."""

from supervisor._extras import install_hint

try:
    from supervisor.temporal._fleet import Fleet
except ModuleNotFoundError as error:
    if error.name != "temporalio":
        raise
    raise ImportError(f"supervisor.temporal needs an extra; {install_hint('temporal')}") from None

from supervisor.temporal._run import FleetRun

__all__ = ["Fleet", "FleetRun"]
