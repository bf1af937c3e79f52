"""A long string is stored once, for as long as a run uses it."""

import json
import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from supervisor import JournalError
from supervisor._journal.changes import Link, Put
from supervisor._journal.codec import encode
from supervisor._journal.location import open_store
from supervisor._journal.shared_texts import LONG_BYTES, digests, put_back, take_out
from tests.journal.batches import batch, count, long, messages, prune, texts_of, write

_PIECES = ("a", '"', "\\", '\\"', '"\\', "\x01", "\0", "\n", "安", "😀", "\ud83d", "_", "\\u0001", '","')


def any_text(rng):
    length = rng.choice([0, 1, 5, LONG_BYTES // 2, LONG_BYTES - 1, LONG_BYTES, LONG_BYTES + 1])
    return "".join(rng.choices(rng.sample(_PIECES, rng.randint(1, 3)), k=length))


def any_value(rng, depth=3):
    size = rng.randrange(4)
    match rng.randrange(6 if depth else 3):
        case 0:
            return rng.choice([None, True, -1.5, 10**18, list(range(400))])
        case 1 | 2:
            return any_text(rng)
        case 3:
            return [any_value(rng, depth - 1) for _ in range(size)]
        case _:
            return {any_text(rng): any_value(rng, depth - 1) for _ in range(size)}


def any_json(rng):
    return rng.choice([encode, lambda value: json.dumps(value, indent=1).encode()])(any_value(rng))


def test_any_json_comes_back_byte_for_byte_and_no_long_string_stays_in_it():
    shared = 0
    for seed in range(1000):
        stored, texts = take_out(body := any_json(random.Random(seed)))
        assert (put_back(stored, texts), set(digests(stored))) == (body, texts.keys()), seed
        rest = json.loads(put_back(stored, dict.fromkeys(texts, b"")))
        assert all(len(text) < LONG_BYTES for text in strings_in(rest)), seed
        shared += bool(texts)
    assert shared > 300


def strings_in(value):
    if isinstance(value, str):
        return [value]
    parts = [*value, *value.values()] if isinstance(value, dict) else value if isinstance(value, list) else []
    return [text for part in parts for text in strings_in(part)]


def test_any_json_comes_back_from_a_store(store):
    bodies = [any_json(random.Random(seed)) for seed in range(100)]
    links = {f"key{key}": body for key, body in enumerate(bodies)}
    write(store, "run", *(Put("message", *each) for each in enumerate(bodies)), *map(Link, links, bodies))
    assert store.records("run", "message") == list(enumerate(bodies))
    assert store.links(list(links)) == store.links_under("key") == links


def test_a_text_is_stored_once_and_goes_with_the_last_run_that_uses_it(store):
    prompt, own = long("prompt"), long("own")
    write(store, "old", *messages([prompt, own, prompt]), Put("evidence", 0, encode([prompt])))
    write(store, "linking", Link("key", linked := encode({"prompt": prompt})), status="paused")
    assert count(store, "texts") == 2
    assert store._query("SELECT max(length(body)) FROM records")[0][0] < 100

    assert (prune(store, dry_run=True), count(store, "texts")) == (["old"], 2)
    assert (prune(store), count(store, "texts"), store.links(["key"])) == (["old"], 1, {"key": linked})
    write(store, "linking")
    assert (prune(store), count(store, "texts"), count(store, "text_uses")) == (["linking"], 0, 0)

    write(store, "old", *messages([prompt]))
    assert texts_of(store, "old") == [prompt]


def test_a_link_that_another_run_takes_over_keeps_its_text(store):
    write(store, "first", link := Link("key", encode(long("reply"))))
    write(store, "second", link, status="paused")
    assert (prune(store), store.links(["key"])) == (["first"], {"key": link.body})


def test_a_run_that_is_fenced_off_stores_no_text(store):
    assert store.write([batch("gone", *messages([long("late")]), version=3)]) == {"gone"}
    assert (count(store, "texts"), count(store, "text_uses")) == (0, 0)


def test_a_record_whose_text_is_missing_reads_as_damaged(store):
    write(store, "run", *messages([long("prompt")]))
    store._query("DELETE FROM texts")
    with pytest.raises(JournalError, match="damaged"):
        texts_of(store, "run")


def test_a_prune_never_deletes_a_text_that_another_writer_is_taking_up(store, path):
    """Each text is unused just as a run takes it up, and that run's transaction stays open for a while."""
    filler = [Put("value", key, b"0") for key in range(200)]

    def take_up_each():
        with closing(open_store(path)) as other:
            for number in range(40):
                write(other, f"old {number}", *messages([long(number)]))
                write(other, f"new {number}", *messages([long(number)]), *filler, status="paused")

    with ThreadPoolExecutor(1) as thread:
        writing = thread.submit(take_up_each)
        while not writing.done():
            prune(store)
            time.sleep(0.001)
        writing.result()
    assert [texts_of(store, f"new {number}") for number in range(40)] == [[long(n)] for n in range(40)]
