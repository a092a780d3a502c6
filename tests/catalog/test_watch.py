"""A service's check of exposure takes a bounded share of the time, and lags no more than that."""

import contextlib
import time
from types import SimpleNamespace

import pytest

from acl_lineage_pipeline._catalog import watch
from acl_lineage_pipeline._catalog.database import open_for_writing
from acl_lineage_pipeline._catalog.store import CatalogStore
from acl_lineage_pipeline._catalog.upgrades import upgrade
from acl_lineage_pipeline.catalog import Catalog

from .facts import define, deliveries, edge, write

INTERVAL = 2


@pytest.mark.parametrize("cost", [0.01, 0.19, 0.3, 0.45, 5])
def test_checks_take_a_tenth_of_the_time_at_most(tmp_path, monkeypatch, cost):
    clock, check = SimpleNamespace(now=0.0, checking=0.0), Catalog.exposure_report

    def slow_check(catalog, policy):
        clock.now, clock.checking = clock.now + cost, clock.checking + cost
        return check(catalog, policy)

    monkeypatch.setattr(Catalog, "exposure_report", slow_check)
    times = {"monotonic": lambda: clock.now, "thread_time": lambda: clock.checking}
    monkeypatch.setattr(watch, "time", SimpleNamespace(**times, gmtime=time.gmtime))
    path, made = tmp_path / "catalog.db", []
    with contextlib.closing(open_for_writing(path, 5, upgrade)) as database:
        store, watching = CatalogStore(database), watch.Watch(path, None)
        store.add(deliveries(define("people", ["ssn"], masked=["ssn"])))
        for number in range(40):
            copy = define(f"copy{number}", ["ssn"], visible=["ssn"])
            store.add(deliveries(copy, write(f"copy{number}", edge("people", "ssn", "ssn"))))
            made.append(clock.now)
            found = watching.report().count
            assert all(clock.now - time <= 11 * cost for time in made[found:])
            clock.now += INTERVAL
    assert clock.checking - cost <= clock.now / 10
