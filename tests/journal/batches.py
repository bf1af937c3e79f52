"""Writing runs straight to a store."""

import time

from supervisor._journal.changes import Batch, Fork, Put
from supervisor._journal.codec import decode, encode
from supervisor._journal.store import Head


def batch(run, *changes, version=0, status="completed"):
    """A run that is `paused` is not pruned."""
    return Batch(run, version, encode(Head("agent", status)), b"{}", changes)


def write(store, run, *changes, status="completed"):
    version = found.version if (found := store.run(run)) else 0
    assert store.write([batch(run, *changes, version=version, status=status)]) == set()


def messages(texts, start=0):
    return [Put("message", key, encode(text)) for key, text in enumerate(texts, start)]


def fork(store, run, base, length, texts, status="paused"):
    write(store, run, Fork(base, length), *messages(texts, length), status=status)


def texts_of(store, run, *bounds):
    return [decode(body, str) for _, body in store.records(run, "message", *bounds)]


def long(word):
    return f"{word} " * 1024


def prune(store, **options):
    return store.prune(time.time() + 60, **options)


def count(store, table):
    return store._query(f"SELECT count(*) FROM {table}")[0][0]
