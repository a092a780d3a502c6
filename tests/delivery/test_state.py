"""The model's state in a running service: its bounds, and what exporters see of it."""

from functools import partial

import pytest

from acl_lineage_pipeline import _model
from acl_lineage_pipeline._model import Trust
from acl_lineage_pipeline.facts import Origin
from acl_lineage_pipeline.records import decode
from acl_lineage_pipeline.settings import Limits
from acl_lineage_pipeline.testing import dataset, definition, write
from tests.delivery.rig import NO_PHYSICAL, Backend, define, down, dropping, exporter, run
from tests.producers.events import event
from tests.storage.support import sql


def key(name):
    return "table", "acl://test", name


def known(rig):
    return sorted(name for *_, name in rig.service.pipelines["logs"].state.dataset_keys())


def test_an_older_definition_is_counted_as_stale_and_still_sent(rig, stored):
    rig.start(exporter(backend := Backend(), stored=stored, catalog=True))
    rig.submit(define(2, "t"), define(1, "t"))
    assert backend.got == [2, 1] and rig.pipeline()["stale"] == 1
    assert [delivery.effect.stale for delivery in backend.received] == [False, True]
    assert backend.received[1].view.definition(key("t")).seq == 2
    assert rig.pipeline()["state"] == ("whole" if stored else "partial")


def test_in_memory_spare_datasets_go_first_and_a_live_ones_eviction_is_logged(rig, caplog):
    rig.start(exporter(Backend()), limits=Limits(max_definitions=2))
    rig.submit(define(1, "a"), define(2, "gone"), dropping(3, "gone"), define(4, "b"))
    assert known(rig) == ["a", "b"] and not caplog.text
    rig.submit(define(5, "c", reads="b"))
    assert known(rig) == ["b", "c"] and "a live dataset is forgotten" in caplog.text
    assert (rig.pipeline()["definitions"], rig.pipeline()["definitions_evicted"]) == (2, 1)


def test_in_memory_the_size_is_bounded_and_eviction_leaves_nothing_behind(rig):
    rig.start(exporter(Backend()), limits=Limits(max_definitions_size=100_000))
    rig.submit(
        *[define(seq, f"t{seq}", reads=[f"s{seq}"], sql="x" * 1000) for seq in range(1, 301)]
    )
    records = rig.service.pipelines["logs"].state.records
    datasets = [each for name, each in records.items() if _model.is_dataset(name)]
    assert 0 < sum(map(_model.size_of, datasets)) <= 100_000
    for bookkeeping in ("readers table", "ledger table"):
        assert 0 < sum(kind.startswith(bookkeeping) for kind, *_ in records) <= len(datasets)


def test_with_storage_nothing_is_evicted_and_the_cache_is_bounded(rig):
    limits = Limits(max_definitions=2, max_definitions_size=20_000)
    settings = exporter(backend := Backend(), stored=True, uses_definitions=True)
    rig.start(settings, limits=limits)
    rig.submit(*[define(seq, f"t{seq}") for seq in range(1, 201)])
    state = rig.service.pipelines["logs"].state
    assert len(state._cache) < 60
    for _ in range(2):
        rig.submit(run(201, "t200", reads=["t1"]))
        assert sorted(each.seq for each in backend.received[-1].definitions.values()) == [1, 200]
        assert (rig.pipeline()["definitions"], rig.pipeline()["definitions_evicted"]) == (200, 0)
        rig.start(settings, limits=limits)


def test_runs_are_stored_in_the_order_in_which_they_came_and_found_after_a_restart(rig):
    rig.start(settings := exporter(backend := Backend(), stored=True, catalog=True))
    for number in (3, 1, 2):
        rig.submit(decode(event("START", number)))
    rig.start(settings)
    rig.submit(decode(event("COMPLETE", 1, inputs=[], outputs=[])))
    assert backend.received[-1].effect.run.target.name == "clean"
    runs = [key for key in rig.service.pipelines["logs"].state.all_keys() if key[0] == "run"]
    assert [name[-1] for *_, name in runs] == ["3", "1", "2"]


def test_an_evicted_run_leaves_no_row(rig, monkeypatch):
    monkeypatch.setattr(
        _model, "apply", partial(_model.apply, bounds=_model.Bounds(max_open_runs=2))
    )
    rig.start(settings := exporter(Backend(), stored=True))
    for number in range(1, 6):
        rig.submit(decode(event("COMPLETE", number)))
        rig.start(settings)
    rig.stop()
    rows = sql(rig.directory, "SELECT name FROM records WHERE kind LIKE 'run %' ORDER BY kind")
    assert [name[-1] for (name,) in rows] == ["4", "5"]


def test_a_damaged_record_makes_the_state_partial(rig, caplog):
    rig.start(settings := exporter(backend := Backend(), stored=True, catalog=True))
    rig.submit(define(1, "t"))
    rig.stop()
    sql(rig.directory, "UPDATE records SET body = x'00' WHERE name = 't'")
    rig.start(settings)
    rig.submit(define(2, "t"))
    assert backend.received[-1].view.trust is Trust.PARTIAL and "damaged" in caplog.text


def test_a_fact_that_the_model_fails_on_costs_no_other_and_is_counted(rig, monkeypatch):
    apply = _model.apply
    monkeypatch.setattr(_model, "apply", lambda r, f, **_: apply(r, f if f.seq != 2 else None))
    catalog = exporter(backend := Backend(), stored=True, catalog=True)
    rig.start({"a": catalog, "b": exporter(Backend())})
    rig.submit(run(1), run(2), run(3))
    assert (rig.counts("a"), rig.counts("b")) == ({"sent": 2, "rejected": 1}, {"sent": 3})
    monkeypatch.undo()
    rig.retry_letters()
    assert backend.received[-1].effect.touched == (key("t2"),) and "t2" in known(rig)


def test_a_filter_hides_what_is_kept_and_loosening_it_loses_nothing(rig, stored):
    settings = exporter(backend := Backend(), stored=stored, catalog=True)
    rig.start(settings)
    rig.submit(define(1, "physical"))
    for processors, shown in [([NO_PHYSICAL], False), ([], True)]:
        rig.reload(settings, processors)
        rig.submit(run(2))
        assert bool(backend.received[-1].view.definition(key("physical"))) == shown


def test_an_ordinary_exporter_gets_another_producers_run_whole_and_only_once(rig, stored):
    old, new = Backend(), Backend()
    rig.start({"a": exporter(old, stored=stored), "b": exporter(new, all_event_types=True)})
    last = run(2, "t", origin=Origin(producer="spark"))
    first = run(1, "t", reads="s", origin=last.origin, event_type="RUN_START")
    rig.submit(first.replace(run_id=last.run_id), last)
    assert rig.counts() == {"skipped": 1, "sent": 1} and new.got == [1, 2]
    assert [source.name for source in old.received[0].fact.sources] == ["s"]
    assert not new.received[1].fact.sources


def test_queued_runs_share_their_definitions_after_a_restart(rig):
    rig.start(exporter(Backend(down), stored=True, uses_definitions=True))
    rig.submit(define(1, "t"))
    for start in (2, 202):
        rig.submit(*[run(seq, reads="t") for seq in range(start, start + 200)])
    rig.start(exporter(backend := Backend(), stored=True, uses_definitions=True))
    assert rig.flush()
    held = [each for delivery in backend.received for each in delivery.definitions.values()]
    assert len(held) == 400 and len(set(map(id, held))) == 1


def test_facts_of_a_pipeline_that_has_gone_still_see_its_state(rig):
    rig.start(exporter(Backend(down), stored=True, catalog=True))
    rig.submit(define(1, "t"))
    settings = exporter(backend := Backend(), stored=True, catalog=True)
    rig.start(settings, pipelines={"logs/other": ([], ["a"])})
    assert backend.received[0].view.definition(key("t")).seq == 1


@pytest.mark.parametrize("foreign", [True, False])
def test_the_status_names_another_producers_dataset_that_looks_like_the_nodes(rig, foreign):
    rig.start(exporter(Backend()))
    theirs = dataset("shop.main.orders", "id", namespace="duckdb://file", physical=True)
    origin = Origin(producer="dbt") if foreign else None
    rig.submit(definition(dataset("shop.main.orders", "id")), write(theirs, origin=origin))
    assert rig.flush()
    assert ["duckdb://file" in each["rule"] for each in rig.pipeline()["unjoined"]] == [
        True
    ] * foreign
