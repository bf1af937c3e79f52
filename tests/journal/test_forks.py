"""A fork has the start of another run's messages, whatever becomes of that run."""

import copy
import itertools
import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from supervisor._journal.changes import Fork, Link, Put
from supervisor._journal.codec import encode
from supervisor._journal.location import open_store
from tests.gateway.kit import history_of
from tests.journal.batches import batch, count, fork, long, messages, prune, texts_of, write
from tests.journal.kit import reading
from tests.journal.serving import SEARCH, ChainingClient, Client, configure, model, notes_in, serving
from tests.servers import serve_in_thread


@pytest.fixture
def chain(store):
    """Each run's messages. `early` leaves `middle` within what that has of `base`."""
    write(store, "base", *messages(["b0", long("b1"), "b2", long("b3")]), status="paused")
    fork(store, "middle", "base", 3, [long("m3"), "m4", long("m5")])
    fork(store, "last", "middle", 5, ["l5"])
    fork(store, "early", "middle", 2, [])
    return {
        "base": ["b0", long("b1"), "b2", long("b3")],
        "middle": ["b0", long("b1"), "b2", long("m3"), "m4", long("m5")],
        "last": ["b0", long("b1"), "b2", long("m3"), "m4", "l5"],
        "early": ["b0", long("b1")],
    }


def assert_holds_just(store, runs):
    assert {run: texts_of(store, run) for run in runs} == runs
    assert {run: store.extent(run, "message") for run in runs} == {run: len(runs[run]) for run in runs}
    short = {encode(text) for texts in runs.values() for text in texts if len(text) < 100}
    shared = {text.encode() for texts in runs.values() for text in texts if len(text) >= 100}
    assert {body for (body,) in store._query("SELECT body FROM texts")} == shared
    assert {body for (body,) in store._query("SELECT body FROM records") if b"\x01" not in body} == short
    named = "SELECT run FROM records UNION SELECT run FROM text_uses UNION SELECT run FROM forks"
    assert {run for (run,) in store._query(f"{named} UNION SELECT base FROM forks")} <= runs.keys()


def test_every_page_of_a_chain_reads_across_its_edges_and_nothing_is_copied(store, chain):
    for run, (start, stop) in itertools.product(chain, itertools.combinations_with_replacement(range(8), 2)):
        expected = [(key, encode(text)) for key, text in enumerate(chain[run])][start:stop]
        assert store.records(run, "message", start, stop) == expected
    assert count(store, "records") == 8


def test_a_fork_has_only_the_messages_and_segments_of_its_base(store):
    kinds = ("message", "segment", "evidence", "quarantine")
    write(store, "base", *(Put(kind, key, b"0") for kind in kinds for key in (0, 1)), Link("key", b"0"))
    fork(store, "fork", "base", 1, [])
    expected = [[(0, b"0")], [(0, b"0")], [], []]
    assert [store.records("fork", kind) for kind in kinds] == expected
    assert (prune(store), [store.records("fork", kind) for kind in kinds]) == (["base"], expected)
    assert (count(store, "records"), count(store, "links")) == (2, 0)


def test_a_link_with_a_position_stays_while_any_fork_has_that_message(store):
    links = {str(at): encode(long(f"patch {at}")) for at in range(4)}
    write(store, "base", *messages("abcd"), *(Link(key, links[key], position=int(key)) for key in links))
    for run, length in (("short", 1), ("long", 3), ("longer", 3), ("middling", 2)):
        fork(store, run, "base", length, [])
    for run, kept in (("base", "012"), ("long", "012"), ("longer", "01"), ("middling", "0"), ("short", "")):
        write(store, run)
        assert (prune(store), store.links(list(links))) == ([run], {key: links[key] for key in kept})
        assert count(store, "texts") == len(kept)


@pytest.mark.parametrize("kind", [Client, ChainingClient])
def test_a_gateways_fork_goes_on_with_its_notes_once_its_base_is_pruned(store, path, tmp_path, kind):
    with serve_in_thread(model) as upstream, serving(configure(tmp_path, upstream, path)) as server:
        base = kind()
        assert base.say(f"{SEARCH} the garden.").work(server).status == 200
        forked = copy.deepcopy(base)
        assert base.say("A secret of the base's.").ask(server).status == 200
        assert forked.say("Was she well?").ask(server).status == 200
        assert store.prune(store.run(forked.run).created) == [base.run]

        before = upstream.requests[-1]
        assert forked.say("And the cat?").ask(server).status == 200
        assert copy.deepcopy(forked).say("And the hen?").ask(server).status == 200
        with serving(configure(tmp_path, upstream, path)) as restarted:
            assert forked.say("And the cow?").ask(restarted).status == 200
        for request in upstream.requests[-3:]:
            assert history_of(request)[: len(history_of(before))] == history_of(before)
            assert notes_in(request) == notes_in(before) != []
    bodies = store._query("SELECT body FROM links UNION ALL SELECT body FROM records")
    assert not any(b"A secret" in body for (body,) in bodies)


@pytest.mark.parametrize("steps", ["base middle", "middle base", "base,middle", "last,early middle", "early"])
def test_a_prune_keeps_what_the_other_runs_have_and_nothing_else(store, chain, steps):
    for step in steps.split():
        for run in (ended := step.split(",")):
            write(store, run)
            del chain[run]
        assert sorted(prune(store)) == sorted(ended)
        assert_holds_just(store, chain)


def test_any_tree_of_forks_survives_any_prunes_and_reused_names(store):
    rng, runs = random.Random(1), {}
    for step in range(150):
        name = f"run {rng.randrange(12)}"
        texts = [rng.choice([str, long])(f"{step}.{at}") for at in range(rng.randrange(1, 4))]
        if name not in runs and runs:
            length = rng.randint(1, len(runs[base := rng.choice(sorted(runs))]))
            fork(store, name, base, length, texts)
            runs[name] = runs[base][:length] + texts
        elif name not in runs or rng.random() < 0.5:
            write(store, name, *messages(texts, len(runs.setdefault(name, []))), status="paused")
            runs[name] += texts
        else:
            write(store, name)
            del runs[name]
            assert prune(store) == [name]
            assert_holds_just(store, runs)


def test_a_fork_of_messages_that_the_journal_lacks_is_fenced_off(store):
    write(store, "pruned", *messages(["p0"]))
    write(store, "short", *messages(["s0"]), status="paused")
    prune(store)
    forks = {"a": Fork("pruned", 1), "b": Fork("short", 2), "c": Fork("short", 1), "d": Fork("c", 1)}
    assert store.write([batch(run, forks[run]) for run in forks]) == {"a", "b"}
    assert sorted(run.id for run in store.runs()) == ["c", "d", "short"]


def test_prunes_at_one_time_lose_nothing_of_a_chain(store, path):
    texts = [f"text {at}" for at in range(40)]
    write(store, "0", *messages(texts[:1]))
    for at in range(1, 40):
        fork(store, str(at), str(at - 1), at, [texts[at]], "paused" if at == 39 else "completed")
    ages = [store.run(str(at)).updated for at in range(1, 40)]

    def prune_up_to(ages):
        with closing(open_store(path)) as other:
            return [run for age in ages for run in other.prune(age)]

    with ThreadPoolExecutor(3) as threads:
        pruned = [run for runs in threads.map(prune_up_to, [ages, ages[::3], ages[-1:]]) for run in runs]
    assert sorted(map(int, pruned)) == list(range(39))
    assert_holds_just(store, {"39": texts})


def test_a_store_that_only_reads_can_do_a_dry_run(store, chain, path):
    write(store, "base")
    with reading(path) as reader:
        assert prune(reader, dry_run=True) == ["base"]
    assert_holds_just(store, chain)
