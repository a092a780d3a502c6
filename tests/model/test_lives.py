"""Lives, RENAMEs, and a second tier that sees only some facts."""

import attrs
import pytest

from acl_lineage_pipeline._model import Trust, forget, sources_of
from acl_lineage_pipeline.facts import DatasetDetails, Field
from acl_lineage_pipeline.testing import write

from .history import SPARK, History, every_column, table

PEOPLE, OTHER, STAGE, REPORT = map(table, ("people", "other", "stage", "report"))
M, TMP, BACKUP = map(table, ("m", "m__tmp", "m__backup"))
FROM_PEOPLE = {"people.id > id", "people.ssn > ssn"}


def with_struct(name, *members):
    return table(name, Field("s", "STRUCT", tuple(Field(each, "INT") for each in members)))


def build_in_autocommit(history, source):
    history.copy(source, TMP)
    for old, new in ((M, BACKUP), (TMP, M)):
        history.copy(old, new)
        history.drop(old)
        history.create(new)
    history.drop(BACKUP)


def build_in_a_transaction(history, source, drop_inside=False):
    for old, new in ((M, BACKUP), (TMP, M)):
        history.drop(old)
        history.create(new)
    if drop_inside:
        history.drop(BACKUP)
    history.copy(source, TMP)
    history.copy(M, BACKUP)
    history.copy(TMP, M)
    if not drop_inside:
        history.drop(BACKUP)


def build_and_drop_in_one_transaction(history, source):
    build_in_a_transaction(history, source, drop_inside=True)


def build_dropping_first(history, source):
    history.copy(source, TMP)
    for old, new in ((M, BACKUP), (TMP, M)):
        history.drop(old)
        history.copy(old, new)
    history.drop(BACKUP)


builds = pytest.mark.parametrize(
    "build",
    [
        build_in_autocommit,
        build_in_a_transaction,
        build_and_drop_in_one_transaction,
        build_dropping_first,
    ],
)


@builds
def test_the_model_has_the_sources_of_its_last_build(build):
    history = History()
    for source in (OTHER, OTHER, PEOPLE):
        build(history, source)
    assert history.live() == {"m"}
    assert history.edges(M) == FROM_PEOPLE
    assert not any(edge.bridged for each in history.wanted(M).writes for edge in each.edges)
    assert history.wanted(M).may_remove_edge(TMP.id, "id", "id", defined=False)


@builds
def test_builds_that_come_again_change_nothing(build):
    history = History()
    for source in (OTHER, PEOPLE):
        build(history, source)
    facts = list(history.facts)
    for start in range(len(facts)):
        for fact in facts[start:]:
            history.tell(fact)
        assert (history.live(), history.edges(M)) == ({"m"}, FROM_PEOPLE)


@builds
def test_builds_do_not_pile_up(build):
    history, sizes = History(max_evictable=10), []
    for _ in range(60):
        build(history, PEOPLE)
        history.copy(M, REPORT)
        sizes.append(history.size())
    assert sizes[-1] < 1.1 * sizes[10]


def test_a_drop_and_a_create_that_were_no_rename():
    history = History()
    history.drop(STAGE)
    history.create(OTHER)
    history.copy(PEOPLE, STAGE)
    assert "stage" not in history.live()
    assert history.key(STAGE) in history.define(REPORT, at=100).touched
    assert "stage" in history.live()
    assert history.edges(STAGE) == FROM_PEOPLE


def test_a_copy_keeps_its_path_and_gains_nothing_from_the_next_life():
    history = History()
    history.copy(PEOPLE, STAGE)
    history.write(REPORT, {"ssn": (STAGE, "ssn")})
    history.define(OTHER)
    history.drop(STAGE)
    assert history.edges(REPORT) == {"people.ssn > ssn"}
    assert not history.wanted(REPORT).may_remove_edge(STAGE.id, "ssn", "ssn", defined=False)
    assert history.key(REPORT) in history.copy(OTHER, STAGE).touched
    assert history.edges(REPORT) == {"people.ssn > ssn"}
    assert history.wanted(REPORT).may_remove_edge(STAGE.id, "ssn", "ssn", defined=False)


def test_a_view_follows_the_name_and_its_copy_remembers_the_old_life():
    history, view = History(), table("view")
    history.copy(PEOPLE, STAGE)
    history.define(view, every_column(STAGE))
    history.copy(view, REPORT)
    history.drop(STAGE)
    history.copy(OTHER, STAGE)
    assert history.edges(view) == {"stage.id > id", "stage.ssn > ssn"}
    assert history.edges(REPORT) == {"view.id > id", "view.ssn > ssn"}
    assert "people" in repr(history.state(REPORT).frozen_sources)


def test_a_late_write_belongs_to_the_ended_life_and_reaches_what_was_made_from_it():
    history = History()
    history.copy(STAGE, REPORT, at=5)
    history.drop(STAGE, at=6)
    history.copy(PEOPLE, STAGE, at=4, node="other")
    assert history.live() == {"report"}
    assert history.edges(REPORT) == FROM_PEOPLE


def test_a_late_drop_spares_newer_writes():
    history = History()
    history.copy(OTHER, STAGE, at=1)
    history.copy(PEOPLE, STAGE, at=9)
    history.drop(STAGE, at=5, node="other")
    assert history.edges(STAGE) == FROM_PEOPLE


def test_only_a_whole_state_removes_writes_that_it_lacks():
    history = History()
    history.copy(PEOPLE, STAGE)
    assert not history.wanted(STAGE).writes_complete
    history.drop(STAGE)
    history.copy(PEOPLE, STAGE)
    assert history.wanted(STAGE).writes_complete
    assert not history.wanted(STAGE, trust=Trust.PARTIAL).writes_complete


def test_a_summary_of_old_writes_draws_the_same_edges_and_keeps_an_earlier_definition():
    history, view = History(), table("view")
    history.define(view, every_column(PEOPLE))
    for night in range(60):
        stage = table(f"stage_{night}")
        history.copy(view, stage)
        history.copy(stage, REPORT)
        history.drop(stage)
        if night == 0:
            history.define(view, every_column(table("other")))
    report = history.state(REPORT)
    assert report.writes[0].job.name == "earlier writes"
    assert history.edges(REPORT) == {"view.id > id", "view.ssn > ssn"}
    assert history.key(PEOPLE) in sources_of(report)


def test_a_late_overwrite_of_an_ended_life_shows_no_catalog_that_life():
    history = History()
    history.copy(PEOPLE, STAGE, at=1, origin=SPARK)
    history.drop(STAGE, at=3)
    history.copy(PEOPLE, STAGE, at=4)
    effect = history.copy(OTHER, attrs.evolve(STAGE, lifecycle="OVERWRITE"), at=2, origin=SPARK)
    assert (effect.touched, effect.replaced) == ((history.key(STAGE),), ())


def test_a_snapshot_that_comes_again_keeps_the_path_through_a_removed_column():
    history, run = History(), "0190a9f0-0000-7000-8000-000000000001"
    history.define(STAGE, every_column(PEOPLE))
    history.copy(STAGE, REPORT, origin=attrs.evolve(SPARK, snapshot=True), run_id=run)
    history.define(table("stage", "id"), {"id": (PEOPLE, "id")})
    history.tell(history.facts[1])
    assert history.edges(REPORT) == {"stage.id > id", "people.ssn > ssn"}


def test_a_table_that_was_only_read_stays_a_source_past_a_rename_and_new_columns():
    history = History()
    copy = write(TMP, every_column(PEOPLE), **history.next())
    history.tell(copy.replace(datasets=(*copy.datasets, OTHER), inputs=(*copy.inputs, 2)))
    history.copy(TMP, M)
    history.drop(TMP)
    history.define(table("m", "note"))
    assert [each.sources for each in history.wanted(M).writes] == [(OTHER.id,)]


def test_a_table_that_was_only_read_stays_a_source_when_a_column_that_it_filled_goes():
    history = History()
    history.write(TMP, {"ssn": (PEOPLE, "ssn")})
    read = write(TMP, {"id": (OTHER, "id")}, **history.next())
    history.tell(read.replace(datasets=(*read.datasets, PEOPLE), inputs=(*read.inputs, 2)))
    history.copy(TMP, M)
    history.drop(TMP)
    assert [each.sources for each in history.wanted(M).writes] == [(PEOPLE.id, OTHER.id)]
    history.define(table("m", "id"))
    assert {*history.wanted(M).writes[0].sources} == {PEOPLE.id, OTHER.id}
    history.define(table("m", "note"))
    assert [each.sources for each in history.wanted(M).writes] == [(PEOPLE.id,)]


@pytest.mark.parametrize("ending", ["drop", "new columns", "drop of a later stop first"])
def test_a_struct_carries_only_the_members_that_it_had_on_the_way(ending):
    people, stage = with_struct("people", "p", "q"), with_struct("stage", "p")
    history, stop, report = (
        History(),
        with_struct("stop", "p", "q"),
        with_struct("report", "p", "q"),
    )
    history.define(people)
    history.copy(people, stage)
    if ending == "drop of a later stop first":
        history.copy(stage, stop)
        history.copy(stop, report)
        history.drop(stop)
    else:
        history.copy(stage, report)
    history.define(table("stage", "id")) if ending == "new columns" else history.drop(stage)
    assert history.edges(report) == {"people.s > s", "people.s.p > s.p"}


def test_a_removed_member_takes_its_edge_from_behind_a_dropped_table_along():
    history, stage = History(), with_struct("stage", "p", "q")
    history.write(stage, {"s.p": (PEOPLE, "id"), "s.q": (PEOPLE, "ssn")})
    history.copy(stage, with_struct("report", "p", "q"))
    history.drop(stage)
    assert history.edges(REPORT) == {"people.id > s.p", "people.ssn > s.q"}
    history.define(with_struct("report", "p"))
    assert history.edges(REPORT) == {"people.id > s.p"}


def test_a_table_that_was_only_read_goes_with_the_column_that_it_stood_behind():
    history = History()
    read = write(TMP, {"ssn": (PEOPLE, "ssn")}, **history.next())
    history.tell(read.replace(datasets=(*read.datasets, OTHER), inputs=(*read.inputs, 2)))
    history.write(STAGE, {"id": (PEOPLE, "id"), "ssn": (TMP, "ssn")})
    history.copy(STAGE, REPORT)
    history.drop(STAGE)
    history.drop(TMP)
    assert {*history.wanted(REPORT).writes[0].sources} == {PEOPLE.id, OTHER.id}
    history.define(table("report", "id"))
    assert history.wanted(REPORT).writes[0].sources == (PEOPLE.id,)


def test_what_filled_a_removed_column_stays_a_source_when_the_column_edges_are_deleted():
    history = History()
    history.copy(PEOPLE, STAGE)
    history.write(REPORT, {"ssn": (STAGE, "ssn")}, origin=SPARK)
    history.define(table("stage", "id"))
    deleted = attrs.evolve(REPORT, details=DatasetDetails(deleted_facets=("columnLineage",)))
    history.define(deleted, origin=SPARK)
    assert {*history.wanted(REPORT).writes[0].sources} == {STAGE.id, PEOPLE.id}
    assert not history.edges(REPORT)


def test_forgetting_takes_a_name_out_of_every_record():
    history = History()
    history.copy(PEOPLE, STAGE)
    history.copy(STAGE, REPORT)
    history.drop(STAGE)
    change = forget(history.records, [history.key(PEOPLE)])
    left = history.records | change.records
    assert "Dataset(namespace='acl://test', name='people'" not in repr(left)
    assert change.effect.touched == (history.key(REPORT),)


def test_a_model_that_reads_itself_in_a_transaction_keeps_its_sources():
    history = History()
    history.copy(PEOPLE, M)
    history.drop(M)
    history.create(BACKUP)
    history.drop(TMP)
    history.create(attrs.evolve(M, schema=()), approximate=True)
    for old, new in ((M, TMP), (M, BACKUP), (TMP, M)):
        history.copy(old, new)
    assert history.edges(M) == FROM_PEOPLE


@pytest.mark.parametrize("changed", [PEOPLE, REPORT])
@pytest.mark.parametrize("truncated", [False, True])
def test_a_repeated_write_does_not_reach_a_column_that_was_defined_again(changed, truncated):
    history = History()
    history.define(changed)
    history.copy(PEOPLE, REPORT)
    history.define(table(changed.name, "id"))
    history.define(changed, truncated=truncated)
    effect = history.tell(history.facts[1])
    assert history.edges(REPORT) == {"people.id > id"}
    assert not effect.changed
    history.copy(PEOPLE, REPORT)
    assert history.edges(REPORT) == FROM_PEOPLE


def test_a_repeated_write_does_not_read_a_member_that_was_removed():
    history = History()
    history.define(with_struct("stage", "p", "q"))
    history.write(REPORT, {"ssn": (STAGE, "s.q")})
    history.define(with_struct("stage", "p"))
    history.tell(history.facts[1])
    history.define(with_struct("stage", "p", "q"))
    assert history.edges(REPORT) == set()


def test_a_summary_of_old_writes_lets_catalogs_remove_the_edges_from_dropped_stops():
    history = History()
    for night in range(60):
        history.copy(PEOPLE, stage := table(f"stage_{night}"))
        history.copy(stage, REPORT)
        history.drop(stage)
    wanted = history.wanted(REPORT)
    assert wanted.writes[0].job.name == "earlier writes"
    assert wanted.may_remove_edge(table("stage_0").id, "id", "id", defined=False)
    assert not wanted.may_remove_edge(OTHER.id, "id", "id", defined=False)


def test_a_late_write_does_not_reach_a_column_that_is_newer_than_it():
    history = History()
    history.define(table("report", "id"), at=2)
    history.define(REPORT, at=3)
    history.copy(PEOPLE, REPORT, at=1)
    assert history.edges(REPORT) == {"people.id > id"}


def test_facts_from_the_future_change_nothing_when_they_come_again():
    history, future = History(), 10**6
    history.define(REPORT, at=future)
    history.copy(PEOPLE, REPORT, at=future + 1)
    history.drop(REPORT, at=future + 2)
    for fact in history.facts[:2]:
        history.tell(fact)
    assert not history.live()
    history.define(REPORT)
    history.tell(history.facts[2])
    assert history.live() == {"report"}


def test_a_view_gets_its_edge_when_the_next_life_of_its_source_gains_the_column():
    history, view = History(), table("view")
    history.define(view, every_column(STAGE))
    history.drop(STAGE)
    history.write(table("stage", "id"), {"id": (PEOPLE, "id")})
    assert history.key(view) in history.copy(PEOPLE, STAGE).touched


def test_data_outlives_two_columns_that_go_together_though_one_was_made_from_the_other():
    history = History()
    history.write(STAGE, {"ssn": (PEOPLE, "ssn")})
    history.write(STAGE, {"id": (STAGE, "ssn")})
    history.write(REPORT, {"id": (STAGE, "id")})
    history.define(table("stage", "other"))
    assert history.edges(REPORT) == {"people.ssn > id"}


def test_a_source_behind_a_removed_column_may_be_removed_though_it_has_ended_too():
    history = History()
    history.copy(PEOPLE, STAGE)
    history.write(REPORT, {"ssn": (STAGE, "ssn")})
    history.drop(STAGE)
    history.drop(PEOPLE)
    history.define(table("report", "id"))
    assert history.wanted(REPORT).may_remove_edge(PEOPLE.id, defined=False)


def test_a_source_behind_a_removed_column_may_be_removed_under_its_former_spelling():
    history, shouted = History(), table("PEOPLE")
    history.write(REPORT, {"ssn": (shouted, "ssn")})
    history.define(table("report", "id"))
    history.define(PEOPLE)
    assert history.wanted(REPORT).may_remove_edge(shouted.id, defined=False)


def test_a_late_write_does_not_fill_an_earlier_column_of_the_same_name():
    history = History()
    history.define(STAGE, at=1)
    history.write(REPORT, {"ssn": (STAGE, "ssn")}, at=2)
    history.define(table("stage", "id"), at=3)
    history.drop(STAGE, at=5)
    history.write(STAGE, {"ssn": (PEOPLE, "ssn")}, at=4)
    assert history.edges(REPORT) == set()


def test_a_copy_that_gives_a_column_another_name_is_no_rename():
    history = History()
    history.write(table("stage", "ssn"), {"ssn": (PEOPLE, "ssn")})
    history.write(REPORT, {"id": (STAGE, "ssn")})
    history.drop(STAGE)
    assert history.wanted(REPORT).dropped_sources == {STAGE.id}
