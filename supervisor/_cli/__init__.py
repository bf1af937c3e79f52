"""The `supervisor` command."""

import signal
import sys
from importlib import metadata


def main() -> None:
    for number in (signal.SIGINT, signal.SIGTERM):  # A script's background job starts with SIGINT ignored.
        signal.signal(number, signal.default_int_handler)
    try:
        # First, because supervisord's files may have replaced some of ours.
        if any(metadata.distributions(name="supervisor")):
            print(
                "warning: supervisord (the 'supervisor' distribution) is in this environment, and its files "
                "clash with loop-supervisor's; install the two in separate environments",
                file=sys.stderr,
            )
        from supervisor._cli.app import app

        app(prog_name="supervisor")
    except KeyboardInterrupt:
        sys.exit(1)
