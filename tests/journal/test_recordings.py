"""A mark keeps its own recording, which outlives its run."""

from supervisor._journal.marks import StoredMark
from tests.journal.batches import count, prune, write


def mark(store, run, number, verdict, recording):
    store.mark(run, number, verdict)
    store.keep_recording(run, number, recording)


def exported(store):
    return [(m.run, m.intervention, m.verdict, store.recording(m)) for m in store.all_marks()]


def test_a_recording_outlives_a_prune_with_its_last_verdict(store):
    write(store, "run")
    mark(store, "run", 1, "right", b"first")
    mark(store, "run", 1, "wrong", b"made later")
    mark(store, "run", 2, "right", b"second")
    expected = [("run", 1, "wrong", b"first"), ("run", 2, "right", b"second")]
    assert exported(store) == expected
    assert (prune(store), exported(store), store.marks()) == (["run"], expected, [])


def test_a_run_that_reuses_a_name_has_marks_of_its_own(store):
    expected = []
    for verdict in ("right", "wrong", "right"):
        write(store, "name")
        assert store.marks("name") == []
        store.mark("name", 1, verdict)
        assert store.unrecorded_marks() == [("name", 1)]
        store.keep_recording("name", 1, recording := b"life %d" % len(expected))
        expected.append(("name", 1, verdict, recording))
        assert exported(store) == expected
        assert (prune(store), exported(store)) == (["name"], expected)


def test_taking_a_mark_back_deletes_its_recording_and_no_earlier_runs(store):
    write(store, "name")
    mark(store, "name", 1, "right", b"pruned")
    prune(store)
    write(store, "name")
    mark(store, "name", 1, "wrong", b"taken back")
    store.mark("name", 1, None)
    assert (exported(store), count(store, "recordings")) == ([("name", 1, "right", b"pruned")], 1)

    mark(store, "name", 1, "wrong", b"again")
    assert [store.forget_pruned_mark("name", 1) for _ in range(2)] == [True, False]
    assert exported(store) == [("name", 1, "wrong", b"again")]


def test_there_is_no_mark_without_a_run_and_no_recording_without_a_mark(store):
    mark(store, "unknown", 1, "right", b"never")
    write(store, "run")
    store.keep_recording("run", 1, b"never")
    assert (exported(store), count(store, "recordings")) == ([], 0)


def test_a_recording_that_lost_its_mark_is_not_left_for_the_next_run_of_that_name(store):
    write(store, "name")
    mark(store, "name", 1, "right", b"stale")
    store._query("DELETE FROM marks")
    prune(store)
    assert store.recording(StoredMark("name", 1, "right")) is None
