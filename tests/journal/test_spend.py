"""Costs that belong to no run."""

from contextlib import closing

from supervisor._journal.location import open_store
from tests.journal.kit import reading


def test_the_costs_that_several_processes_add_are_summed_by_provider_and_hour(path):
    with closing(open_store(path)) as first, closing(open_store(path)) as second:
        for store in (first, second, first):
            store.add_spend("big", 7, 0.5)
        second.add_spend("big", 8, 2.0)
        second.add_spend("small", 7, 0.25)
    with reading(path) as store:
        assert sorted(store.spend(0)) == [("big", 7, 1.5), ("big", 8, 2.0), ("small", 7, 0.25)]
        assert store.runs() == []
