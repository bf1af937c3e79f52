"""Takes away every source of chance but the seed: the clock, threads, ids and the order of sets."""

import asyncio
import random
import selectors
from collections import deque
from contextlib import contextmanager
from unittest import mock

from anyio._backends._asyncio import CancelScope

from supervisor._journal.thread import StoreThread

_SPINS = 100_000
_STEPS = 500_000


class Loop(asyncio.SelectorEventLoop):
    """Its clock jumps to the next timer. The journal's jobs run in order, in this thread, after a delay."""

    def __init__(self, latency, on_job):
        self._clock = _Selector()
        super().__init__(self._clock)
        self._latency, self._on_job = latency, on_job
        self._jobs = deque()
        self.errors = []
        self.set_exception_handler(lambda _, context: self.errors.append(context))

    def time(self):
        return self._clock.now

    def submit(self, job, callback):
        self._jobs.append((job, callback))
        if len(self._jobs) == 1:
            self.call_later(self._latency(), self._work)

    def _work(self):
        """A job takes effect some time before its caller hears of that, so a crash can come between."""
        job, callback = self._jobs[0]
        try:
            outcome = job(), None
        except Exception as error:
            outcome = None, error
        self._on_job()
        self.call_later(self._latency(), self._answer, callback, *outcome)

    def _answer(self, callback, result, error):
        self._jobs.popleft()
        self.call_soon(callback, result, error)
        if self._jobs:
            self.call_later(self._latency(), self._work)


class _Selector(selectors.SelectSelector):
    now = 0.0
    spins = steps = 0

    def select(self, timeout=None):
        self.spins = 0 if timeout else self.spins + 1
        assert timeout is not None, "deadlock: every task is waiting, and no timer is set"
        assert self.spins < _SPINS, "livelock: the loop is busy, and no time passes"
        assert self.steps < _STEPS, "the run goes on and on"
        self.steps += 1
        self.now += timeout
        return []


class _OrderedSet(dict):
    def add(self, item):
        self[item] = None

    def discard(self, item):
        self.pop(item, None)

    remove = dict.__delitem__


@contextmanager
def seeded(seed):
    ids, build, state = random.Random(f"ids {seed}"), CancelScope.__init__, random.getstate()

    def build_in_order(scope, *args, **kwargs):
        # anyio cancels the members of these sets in the order of their addresses.
        build(scope, *args, **kwargs)
        scope._tasks, scope._child_scopes = _OrderedSet(), _OrderedSet()

    random.seed(seed)  # the jitter of backoffs
    try:
        with (
            mock.patch("secrets.token_hex", lambda size: ids.randbytes(size).hex()),
            mock.patch("supervisor._guard.core.urandom", ids.randbytes),
            mock.patch.object(CancelScope, "__init__", build_in_order),
            mock.patch.object(StoreThread, "submit", lambda thread, *entry: thread.loop.submit(*entry)),
            mock.patch.object(StoreThread, "_serve"),
        ):
            yield
    finally:
        random.setstate(state)
