"""Backfilling a backend, sending everything again, and reconciling."""

import attrs
import pytest

from acl_lineage_pipeline._config.model import Spec
from acl_lineage_pipeline._sync import Difference, Refresh
from acl_lineage_pipeline.errors import Rejected, Retryable
from acl_lineage_pipeline.processors.filter import FilterProcessor
from tests.delivery.rig import (
    NO_PHYSICAL,
    Backend,
    ScriptedConfig,
    define,
    down,
    dropping,
    exporter,
    holding,
    run,
)
from tests.service.test_positions import Topic, reader


def repaired(backend):
    return sorted(d.keys[0][2] for d in backend.received if isinstance(d, Refresh))


def test_a_backfill_is_done_only_when_it_has_arrived(rig):
    def start(backend):
        rig.start({"a": exporter(backend, max_retries=3), "b": exporter(Backend(), stored=True)})

    start(Backend(url="old"))
    rig.submit(define(1, "t"), define(2, "u"))
    start(Backend(down, "new"))
    assert rig.books()["bootstrap"] == "running"
    assert rig.flush() and rig.books()["bootstrap"] == "failed: 0 sent, 0 rejected, 2 lost"
    start(new := Backend(url="new"))
    assert rig.flush() and new.got == [1, 2] and rig.books()["bootstrap"] == "sent 2"
    start(again := Backend(url="new"))
    assert rig.flush() and again.got == []


def test_a_backfill_that_was_lost_stops_and_is_tried_again_by_itself(rig):
    rig.start(exporter(Backend(url="old")))
    rig.submit(*[define(seq, f"t{seq}") for seq in range(1, 601)])
    rig.reload(exporter(new := Backend(down, "new"), num_consumers=1000, max_retries=3))
    assert rig.flush() and 0 < rig.books()["lost_retries"] <= 256
    new.recover()
    rig.advance(61)
    assert sorted(new.got) == list(range(1, 601)) and rig.books()["bootstrap"] == "sent 600"


def test_a_live_fact_is_never_far_behind_a_backfill(rig, stored):
    rig.start(exporter(Backend(url="old"), stored=stored, serial=True))
    rig.submit(*[define(seq, f"t{seq}") for seq in range(1, 601)])
    rig.reload(exporter(new := Backend(url="new", seconds_a_fact=1), stored=stored, serial=True))
    rig.submit(run(601))
    assert rig.flush() and new.got.index(601) <= 256


def test_a_catalog_is_also_sent_to_drops_and_written_tables(rig, stored):
    rig.start(exporter(backend := Backend(), stored=stored, catalog=True))
    rig.submit(define(1, "t"), define(2, "gone"), dropping(3, "gone"), run(4, "written"))
    assert rig.call(rig.service.resend()) == {"a": "sent 3"}
    assert repaired(backend) == ["gone", "t", "written"]


@pytest.mark.parametrize("kind", [{}, {"catalog": True}])
def test_what_a_new_filter_excludes_fills_no_backend(rig, stored, kind):
    rule = attrs.fields(FilterProcessor.Config).exclude.type.__args__[0]
    config = FilterProcessor.Config(exclude=(rule(datasets=("hr.*",)),))
    rig.start(old := exporter(Backend(), stored=stored))
    rig.submit(define(1, "hr.main.salaries"), define(2, "shop.main.orders"))
    new = exporter(backend := Backend(url="new"), **kind)
    rig.reload({"a": old, "b": new}, [Spec("processors", "filter", FilterProcessor, config)])
    assert rig.flush() and rig.call(rig.service.resend())["b"] == "sent 1"
    assert backend.got == ["shop.main.orders" if kind else 2] * 2


def test_a_resend_that_has_not_arrived_does_not_say_sent(rig):
    rig.start(exporter(backend := Backend(), stored=True))
    rig.submit(define(1, "t"))
    backend.answer = down
    assert rig.call(rig.service.resend()) == {"a": "running"}
    backend.recover()
    assert rig.flush() and rig.books()["bootstrap"] == "sent 1"


def test_a_new_pipeline_is_filled_from_another_through_its_own_processors(rig, stored):
    rig.start(old := exporter(Backend(), stored=stored))
    rig.submit(define(1, "physical"), define(2, "t"), run(3, "written", reads="t"))
    backend, events = Backend(url="new"), Backend()
    exporters = {"a": old, "b": exporter(backend, catalog=True), "c": exporter(events)}
    pipelines = {"logs": ([], ["a"]), "logs/2": ([NO_PHYSICAL], ["b", "c"], {"fill_from": "logs"})}
    rig.reload(exporters, pipelines=pipelines)
    assert rig.flush() and repaired(backend) == ["t", "written"] and not events.got
    [write] = backend.received[-1].view.facts(("table", "acl://test", "written"))
    assert [source.name for source in write.sources] == ["t"]
    if stored:
        rig.start(exporters, pipelines=pipelines)
        assert rig.flush() and len(backend.received) == 2


@attrs.frozen(kw_only=True)
class ReconcilingConfig(ScriptedConfig):
    reconcile_interval: float


def reconciling(backend, missing):
    """A catalog that lacks the datasets named in `missing` until they are sent again."""

    async def differences(view, keys):
        if backend.answer is down:
            raise Retryable("no answer")
        names = missing - set(repaired(backend))
        return [Difference(key[1:], "add", "dataset") for key in keys if key[2] in names]

    plain = exporter(backend, catalog=True, differences=differences)
    return ReconcilingConfig(reconcile_interval=100, **attrs.asdict(plain, recurse=False))


def test_drift_is_found_mended_and_shown_in_the_background(rig):
    rig.start(reconciling(backend := Backend(), {"t7", "t99"}))
    rig.submit(*[define(seq, f"t{seq}") for seq in range(1, 101)])
    assert rig.books()["drift"] is rig.books()["last_reconcile"] is None
    rig.advance(100)
    assert repaired(backend) == ["t7", "t99"] and rig.books()["drift"] == 2
    rig.advance(100)
    assert (rig.books()["drift"], rig.books()["events"]) == (0, 102)
    backend.answer = down
    rig.advance(100)
    assert rig.books()["reconcile_error"] == "no answer" and rig.books()["last_reconcile"]


def test_a_reconcile_waits_for_live_facts(rig):
    rig.start(reconciling(backend := holding(), {"t"}))
    rig.submit(define(1, "t"))
    rig.advance(500)
    assert rig.books()["events"] == 1
    backend.recover()
    rig.answer(backend, 1)
    assert rig.books()["drift"] == 1


def test_a_queued_repair_outlasts_a_restart_and_a_rejection(rig):
    rig.start(exporter(backend := Backend(), stored=True, catalog=True))
    rig.submit(run(1, "written", reads=["read"]))
    backend.answer = down
    rig.call(rig.service.resend())
    rig.start(exporter(backend := Backend(lambda _: Rejected("no")), stored=True, catalog=True))
    assert [letter["reason"] for letter in rig.letters()] == ["no", "no"]
    backend.recover()
    rig.retry_letters()
    assert repaired(backend) == ["read", "written"]


def test_an_instance_that_shares_its_source_does_not_reconcile(rig):
    rig.start(reconciling(backend := Backend(), {"t"}), receivers=reader(Topic([define(1, "t")])))
    rig.advance(101)
    assert "first tier" in rig.books()["reconcile_error"] and not repaired(backend)
