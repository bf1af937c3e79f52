"""What a run's recorder hands to the journal."""

import pytest

from supervisor._events.recorder import Recorder
from supervisor._journal.journal import Journal
from supervisor._journal.store import Head
from supervisor.errors import JournalError

pytestmark = pytest.mark.anyio


@pytest.fixture
async def recorder(tmp_path):
    journal = Journal(tmp_path / "runs.db")
    await journal.open()
    recorder = Recorder("run", journal)
    recorder.snapshot = lambda: (Head("agent", "running"), {})
    yield recorder
    if not journal.closed:
        await journal.aclose()


async def test_a_drop_deletes_only_its_own_records_that_were_put_before_it(recorder):
    recorder.put("call", 0, "written")
    await recorder.commit()
    for key in (1, 2, 3):
        recorder.put("call", key, "pending")
    recorder.put("value", 1, "another kind")
    recorder.drop("call", 0)
    recorder.drop_from("call", 2)
    recorder.put("call", 3, "again")
    await recorder.commit()

    calls = await recorder.journal.call(lambda store: store.records("run", "call"))
    values = await recorder.journal.call(lambda store: store.records("run", "value"))
    assert calls == [(1, b'"pending"'), (3, b'"again"')]
    assert values == [(1, b'"another kind"')]


async def test_closing_writes_what_is_pending_and_refuses_what_comes_later(recorder):
    recorder.put("value", 0, "pending")
    await recorder.journal.aclose()
    recorder.put("value", 1, "late")
    with pytest.raises(JournalError, match="closed"):
        await recorder.commit()
    assert await recorder.journal.read(lambda store: store.records("run", "value")) == [(0, b'"pending"')]
