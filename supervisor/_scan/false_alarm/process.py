"""Asks for a setting in a process of its own.

Replays take seconds of CPU. In a thread they would hold the interpreter's lock, and slow every live stream.
"""

import os
import sys

import anyio
from msgspec import Struct

from supervisor._journal.codec import decode, encode
from supervisor.errors import JournalError
from supervisor.policy import Policy

JOURNAL_FAILED = 3
"""The exit code with which the output is a `JournalError`'s message."""
_SECONDS = 120


class Question(Struct, frozen=True):
    """About the intervention with that `number`. `policy` is the one in force."""

    journal: str
    run: str
    number: int
    policy: Policy


async def ask(question: Question) -> bytes:
    """Return the answer as JSON. Raises `JournalError` or `TimeoutError`. Cancelling it ends the process."""
    # It imports from where this process does, and so not from a working folder that an agent may write to.
    command = [sys.executable, "-P", "-m", __package__]
    env = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    with anyio.move_on_after(_SECONDS):
        ended = await anyio.run_process(
            command, input=encode(question), stderr=None, check=False, env=env, start_new_session=True
        )
        if ended.returncode == JOURNAL_FAILED:
            raise JournalError(decode(ended.stdout, str))
        ended.check_returncode()
        return ended.stdout
    raise TimeoutError(f"the replays did not end in {_SECONDS} seconds")
