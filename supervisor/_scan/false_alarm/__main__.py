"""Reads a `Question` from standard input, and writes its answer. `process.py` runs this."""

import sys
from contextlib import closing

from supervisor._journal.codec import decode, encode
from supervisor._journal.location import open_store
from supervisor._scan.false_alarm.answer import setting_for
from supervisor._scan.false_alarm.process import JOURNAL_FAILED, Question
from supervisor.errors import JournalError

if __name__ == "__main__":
    asked = decode(sys.stdin.buffer.read(), Question)
    try:
        with closing(open_store(asked.journal, read_only=True)) as store:
            sys.stdout.buffer.write(encode(setting_for(store, asked.run, asked.number, asked.policy)))
    except JournalError as error:
        sys.stdout.buffer.write(encode(str(error)))
        sys.exit(JOURNAL_FAILED)
