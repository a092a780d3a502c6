"""Descriptions, owners and counts are kept through a run's events, and in the state."""

import itertools
from datetime import UTC, datetime

import pytest

from acl_lineage_pipeline._model.snapshots import merge_snapshot
from acl_lineage_pipeline._processing.chain import Chain
from acl_lineage_pipeline.facts import Dataset, Owner
from acl_lineage_pipeline.processors.filter import FilterProcessor
from acl_lineage_pipeline.processors.filter._config import FilterRule
from acl_lineage_pipeline.processors.identity import IdentityProcessor
from acl_lineage_pipeline.processors.physical import PhysicalProcessor
from acl_lineage_pipeline.records import decode
from tests.model.history import SECOND, START, History, table
from tests.processors.support import started
from tests.producers.events import LAKE, dataset, dataset_event, event, facet
from tests.producers.test_details import detailed_event

CLEAN, RAW = (Dataset(namespace=LAKE, name=name, physical=True) for name in ("clean", "raw"))


def at(second, given):
    time = datetime.fromtimestamp(START // SECOND + second, UTC).isoformat()
    return decode(given | {"eventTime": time})


def described(text, name="clean", **others):
    return dataset(name, "id", documentation=facet(description=text), **others)


def told(*facts):
    history = History()
    for fact in facts:
        history.tell(fact)
    return history


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_what_only_the_start_said_is_in_the_finished_run_and_in_the_state(order):
    counted = dataset("clean") | {"outputFacets": {"outputStatistics": facet(rowCount=9)}}
    events = [at(1, detailed_event("START")), at(61, event(outputs=[counted]))]
    history = told(*(events[number] for number in order))
    run = history.effects[-1].run
    assert (run.run_details.started_ns, run.run_details.engine) == (START + SECOND, "spark")
    assert run.time_ns == START + 61 * SECOND
    wanted = history.wanted(CLEAN)
    assert wanted.details.owners == (Owner("ann@example.com", "MAINTAINER"),)
    assert wanted.details.column_descriptions == (("id", "The key"), ('"a.b".city', "Where"))
    assert wanted.details.statistics.rows == 9
    assert [write.job_details.source.path for write in wanted.writes] == ["models/clean.sql"]
    source = history.wanted(RAW).details
    assert (source.assertions[0].kind, source.metrics.rows, source.statistics) == (
        "unique",
        5,
        None,
    )


def test_each_part_is_the_latest_stated_in_any_order_of_arrival():
    def run(number, output, job):
        job_facets = {"documentation": facet(description=job)}
        return at(number, event(number=number, outputs=[output], job_facets=job_facets))

    owned = dataset("clean", "id", ownership=facet(owners=[{"name": "ann"}]))
    runs = [run(1, described("old"), "a"), run(2, described("new"), "b"), run(3, owned, "c")]
    for order in itertools.permutations(runs):
        wanted = told(*order).wanted(CLEAN)
        assert (wanted.details.description, wanted.details.owners) == ("new", (Owner("ann"),))
        assert [write.job_details.description for write in wanted.writes] == ["c"]


def test_a_new_description_of_a_dataset_that_is_only_read_reaches_the_catalogs():
    history = told(at(1, event()))
    for number, is_touched in ((2, True), (3, False)):
        effect = history.tell(at(number, event(number=number, inputs=[described("Raw", "raw")])))
        assert (history.key(RAW) in effect.touched) == is_touched
    assert history.wanted(RAW).details.description == "Raw"


def test_a_deleted_facet_clears_its_part():
    deletion = dataset_event(dataset("clean", documentation=facet(_deleted=True)))
    details = told(at(1, detailed_event()), at(2, deletion)).wanted(CLEAN).details
    assert (details.description, details.version, details.deleted_facets) == ("", "7", ())


@pytest.mark.parametrize(("drop_at", "left"), [(2, "Report"), (4, None)])
def test_a_drop_ends_only_the_details_from_before_it(drop_at, left):
    report = table("report")
    output = described("Report", report.name) | {"namespace": report.namespace}
    history = told(*(at(n, event(number=n, outputs=[output])) for n in (1, 3)))
    history.drop(report, at=drop_at)
    history.create(report, at=5)
    details = history.wanted(report).details
    assert (details and details.description) == left


@pytest.mark.parametrize(
    ("kind", "settings", "gone"),
    [
        (IdentityProcessor, {"level": "none"}, "ann"),
        (PhysicalProcessor, {}, "salaries"),
        (FilterProcessor, {"exclude": (FilterRule(datasets=("hr.*",)),)}, "salaries"),
    ],
)
def test_todays_filters_apply_to_stored_details(kind, settings, gone):
    report = table("report")
    facets = {"ownership": facet(owners=[{"name": "ann"}])}
    output = described("From salaries", report.name, **facets) | {"namespace": report.namespace}
    job_facets = facets | {"documentation": facet(description="Reads salaries")}
    given = event(inputs=[dataset("hr.salaries")], outputs=[output], job_facets=job_facets)
    history, recheck = told(at(1, given)), Chain([started(kind, **settings)]).recheck

    def shown(**options):
        view, key = history.view(**options), history.key(report)
        return [history.wanted(report, **options), view.state(key), view.facts(key)]

    assert all(gone in repr(each) for each in shown())
    assert gone not in repr(shown(recheck=recheck))


def test_a_backfill_brings_details_and_keeps_newer_ones():
    newer = told(at(5, event(number=2, outputs=[described("new")])))
    snapshot = told(at(1, detailed_event())).state(CLEAN)
    merged = merge_snapshot(newer.records, snapshot, is_whole=False).records[snapshot.key]
    assert (merged.details.parts.description, merged.details.parts.version) == ("new", "7")
