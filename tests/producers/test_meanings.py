"""What each part of the OpenLineage specification means, from the event to the wanted lineage.

Each test runs twice: on the events as sent, and on what a first tier of ours makes of them.
"""

import pytest

from acl_lineage_pipeline import openlineage
from acl_lineage_pipeline._model import Trust, is_dataset
from acl_lineage_pipeline.records import decode
from tests.model.history import History, table

from .events import copied, dataset, dataset_event, event, facet

DB = "postgres://pg:5432"
DBT = {"jobType": facet(processingType="BATCH", integration="DBT", jobType="MODEL")}
STREAMING = {"processingType": "STREAMING", "integration": "FLINK"}
OVERWRITE = {"lifecycleStateChange": facet(lifecycleStateChange="OVERWRITE")}
DELETED = facet(_deleted=True)


class Events(History):
    def __init__(self, relayed):
        super().__init__()
        self._relayed = relayed

    def send(self, raw, at=None):
        minute = len(self.facts) + 1 if at is None else at
        raw = {name: value for name, value in raw.items() if value is not None}
        fact = decode(raw | {"eventTime": f"2026-09-21T15:{minute:02}:00Z"})
        return self.tell(decode(openlineage.render(fact)) if self._relayed else fact)

    def run(self, inputs, outputs, stage="COMPLETE", number=None, at=None, **members):
        inputs = [t(each) if isinstance(each, str) else each for each in inputs]
        number = number or 100 + len(self.facts)
        return self.send(event(stage, number, inputs=inputs, outputs=outputs, **members), at)

    def fill(self, source, target, *columns, facets=None, **options):
        return self.run([source], [copy_of(source, target, *columns, **facets or {})], **options)

    def key(self, target):
        if isinstance(target, str):
            return "table", DB, target
        return super().key(target)

    def sources(self, name):
        return {source[1] for each in self.wanted(name).lineages for source in each.sources}

    def columns(self, name):
        return [field.name for field in self.wanted(name).columns]

    def names(self):
        return {state.name for key, state in self.records.items() if is_dataset(key)}

    def may_remove(self, name, source, column):
        """Whether even a state that has missed facts has a catalog remove this edge."""
        wanted = self.wanted(name, trust=Trust.PARTIAL)
        return wanted.may_remove_edge((DB, source), column, column, defined=False)


@pytest.fixture(params=[False, True], ids=["direct", "relayed"])
def events(request):
    return Events(request.param)


def t(name, *columns, **facets):
    return dataset(name, *columns, namespace=DB, **facets)


def copy_of(source, target, *columns, **facets):
    columns = columns or ("id",)
    return t(target, *columns, columnLineage=copied(source, *columns, namespace=DB), **facets)


def named(name, **members):
    return {"type": "DATASET", "namespace": DB, "name": name, **members}


def lineage(*entries):
    return {"job_facets": {"lineage": facet(entries=list(entries))}}


def test_a_lineage_facet_takes_the_place_of_inputs_times_outputs(events):
    x = named("x", inputs=[named("a")], fields={"id": {"inputs": [named("a", field="key")]}})
    y = named("y", inputs=[named("b"), named("c", field="flag")])
    events.run("abcd", [t("x"), t("y"), t("z")], **lineage(x, y))
    assert [events.sources(name) for name in "xyz"] == [{"a"}, {"b", "c"}, set()]
    assert (events.edges("x"), events.edges("y")) == ({"a.key > id"}, {"c.flag > "})
    assert not any(each.approximate for each in events.wanted("y").writes)


@pytest.mark.parametrize("spread", [False, True])
def test_a_lineage_facet_is_ahead_of_column_lineage(events, spread):
    entry = named("x", fields={"id": {"inputs": [named("a", field="id")]}})
    if spread:
        events.fill("b", "x", stage="START", number=1)
    events.run("ab", [t("x") if spread else copy_of("b", "x")], number=1, **lineage(entry))
    assert (events.sources("x"), events.edges("x")) == ({"a"}, {"a.id > id"})


def test_a_lineage_facet_leads_through_jobs_and_names_further_outputs(events):
    job = {"type": "JOB", "inputs": [named("a"), {"type": "JOB"}]}
    events.run("ab", [], **lineage(job, named("x", inputs=[{"type": "JOB"}])))
    assert events.sources("x") == {"a"}


def test_a_datasets_own_lineage_facet_replaces_its_last(events):
    for source in "ab":
        events.send(dataset_event(t("x", lineage=facet(inputs=[named(source)]))))
    assert events.sources("x") == {"b"}
    assert events.wanted("x").definition_complete


def test_another_facet_called_lineage_costs_nothing(events):
    events.fill("a", "x", facets={"lineage": facet(inputs=3)}, job_facets={"lineage": facet(of=1)})
    assert events.edges("x") == {"a.id > id"}


@pytest.mark.parametrize("as_a_run", [True, False])
def test_a_rename_moves_the_sources_and_ends_the_old_name(events, as_a_run):
    events.fill("people", "stage", "id", "ssn")
    change = facet(
        lifecycleStateChange="RENAME", previousIdentifier={"namespace": DB, "name": "stage"}
    )
    renamed = t("final", lifecycleStateChange=change)
    rename = event(inputs=[], outputs=[renamed]) if as_a_run else dataset_event(renamed)
    events.send(rename, at=2)
    assert events.live() == {"final"}
    assert events.edges("final") == {"people.id > id", "people.ssn > ssn"}
    assert events.may_remove("final", "stage", "id")
    events.fill("other", "stage", at=9)
    events.send(rename, at=2)
    assert events.live() == {"final", "stage"}
    assert (events.sources("final"), events.sources("stage")) == ({"people"}, {"other"})


def test_a_deleted_facet_is_cleared_and_an_older_event_does_not_bring_it_back(events):
    tags = {"tags": facet(tags=[{"key": "pii", "value": "true"}])}
    events.fill("a", "x", facets=tags, at=1)
    events.send(dataset_event(t("x", tags=DELETED, columnLineage=DELETED)), at=5)
    events.fill("a", "x", facets=tags, at=2)
    assert (events.wanted("x").tags, events.edges("x"), events.sources("x")) == ((), set(), {"a"})
    assert events.may_remove("x", "a", "id")
    events.fill("a", "x", facets=tags, at=6)
    assert (len(events.wanted("x").tags), events.edges("x")) == (1, {"a.id > id"})


def test_a_facet_is_cleared_by_a_later_event_of_its_run(events):
    events.fill("a", "x", stage="START", number=1)
    events.run([], [t("x", schema=DELETED, columnLineage=DELETED)], number=1)
    assert (events.columns("x"), events.edges("x"), events.sources("x")) == ([], set(), {"a"})


def link_to(name):
    return {"symlinks": facet(identifiers=[{"namespace": DB, "name": name, "type": "TABLE"}])}


def test_a_late_symlink_merges_two_datasets_with_the_lineage_of_both(events):
    events.fill("a", "path")
    events.fill("b", "table", "ssn")
    events.fill("table", "report", "ssn")
    touched = events.run([t("path", **link_to("table"))], []).touched
    assert events.names() == {"a", "b", "path", "report"}
    assert events.edges("path") == {"a.id > id", "b.ssn > ssn"}
    assert events.edges("report") == {"path.ssn > ssn"}
    assert events.may_remove("report", "table", "ssn")
    assert set(touched) == {events.key("path"), events.key("report")}
    events.fill("c", "table")
    assert events.sources("path") == {"a", "b", "c"}


def test_a_deleted_symlink_is_a_name_of_its_own_again(events):
    events.fill("a", "path", facets=link_to("table"))
    events.send(dataset_event(t("path", symlinks=DELETED)))
    events.fill("b", "table")
    assert (events.sources("path"), events.sources("table")) == ({"a"}, {"b"})


@pytest.mark.parametrize("node_first", [True, False])
@pytest.mark.parametrize(
    "spelling", ["Sales.ORDERS", '"Sales"."Orders"', "`sales`.`orders`", "path"]
)
def test_a_jobs_and_a_nodes_spelling_are_one_table(events, node_first, spelling):
    orders = table("sales.orders", namespace=DB, physical=True)
    steps = [
        lambda: events.fill("a", spelling, facets=spelling == "path" and link_to("Sales.Orders")),
        lambda: events.copy(orders, table("report")),
    ]
    for step in steps[:: -1 if node_first else 1]:
        step()
    assert events.names() == {"a", "sales.orders", "report"}
    assert events.edges("sales.orders") == {"a.id > id"}


def test_a_symlink_never_merges_two_tables_of_a_node(events):
    for name in ("one", "two"):
        events.define(table(name, namespace=DB, physical=True))
    events.fill("a", "one", facets=link_to("two"))
    assert events.live() == {"one", "two"}


def test_other_producers_names_keep_their_case(events):
    events.fill("a", "Orders")
    events.fill("b", "orders")
    assert events.live() == {"Orders", "orders"}


def test_a_name_with_and_without_quotes_is_one_dataset(events):
    events.fill("a", '"db"."q4.final"."t"')
    events.fill('db."q4.final".t', "report")
    assert events.names() == {"a", 'db."q4.final".t', "report"}


def test_an_overwrite_from_itself_keeps_the_sources(events):
    events.fill("a", "x")
    events.fill("x", "x", facets=OVERWRITE)
    assert "a.id > id" in events.edges("x")
    events.fill("b", "x", facets=OVERWRITE)
    assert events.sources("x") == {"b"}


def test_an_input_that_no_edge_uses_goes_into_every_output(events):
    events.run("abc", [copy_of("a", "x"), copy_of("b", "y")])
    assert (events.sources("x"), events.sources("y")) == ({"a", "c"}, {"b", "c"})


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("job_facets", [{}, {"jobType": facet(**STREAMING)}])
def test_a_job_that_is_unknown_at_first_is_one_run(events, order, job_facets):
    unknown = {"namespace": "default", "name": "unknown", "facets": job_facets}
    steps = [
        lambda: events.run("a", [t("x")], "START", 1, at=1, job=unknown),
        lambda: events.run([], [t("x")], number=1, at=2),
    ]
    for step in steps[::order]:
        step()
    assert [(w.job.name, w.sources) for w in events.wanted("x").writes] == [("clean", ((DB, "a"),))]


def test_two_jobs_that_share_a_run_id_stay_apart(events):
    for source, target in ("ax", "by", "cx"):
        events.fill(source, target, number=1, job={"namespace": "etl", "name": target})
    assert (events.sources("x"), events.sources("y")) == ({"a", "c"}, {"b"})


@pytest.mark.parametrize(
    ("stage", "at", "stands"),
    [
        ("COMPLETE", 9, True),
        ("START", 1, True),
        ("OTHER", 9, True),
        ("FAIL", 9, False),
        ("RUNNING", 9, False),
    ],
)
def test_no_event_type_is_a_write_unless_a_later_event_says_otherwise(events, stage, at, stands):
    events.fill("a", "x", stage=None, number=1, at=5)
    assert events.edges("x") == {"a.id > id"}
    events.run([], [], stage, 1, at)
    assert bool(events.edges("x")) == stands
    assert stands or events.may_remove("x", "a", "id")


def test_a_failure_does_not_take_back_what_another_run_wrote_too(events):
    events.fill("a", "x", stage=None, number=1)
    events.fill("a", "x", number=2)
    events.run([], [], "FAIL", 1)
    assert events.edges("x") == {"a.id > id"}


def test_an_event_of_type_other_is_no_write(events):
    events.fill("a", "x", stage="OTHER")
    assert not events.live()


@pytest.mark.parametrize("kind", ["STREAMING", "BATCH"])
def test_of_snapshots_the_last_counts(events, kind):
    pattern = {"eventTrigger": "PERIODIC", "eventContentMode": "COMPLETE_SNAPSHOT"}
    job_type = facet(processingType=kind, integration="FLINK", emissionPattern=pattern)
    for source, at in (("a", 1), ("c", 3), ("b", 2)):
        events.fill(source, "x", stage="RUNNING", number=1, at=at, job_facets={"jobType": job_type})
    events.run([], [], number=1, at=4)
    assert events.sources("x") == {"c"}


@pytest.mark.parametrize("on_a_node", [False, True])
@pytest.mark.parametrize(
    ("materialized", "left"), [("table", "b"), ("view", "b"), ("incremental", "ab")]
)
def test_a_dbt_model_replaces_its_earlier_builds(events, on_a_node, materialized, left):
    if on_a_node:
        events.define(table("x", namespace=DB), time_ns=1)
    model = {"dbt_model": facet(config={"materialized": materialized})}
    for source, stage in (("a", "COMPLETE"), ("b", "COMPLETE"), ("c", "FAIL")):
        events.fill(source, "x", facets=model, stage=stage, job_facets=DBT)
    assert events.sources("x") == set(left)
    assert events.may_remove("x", "a", "id") == ("a" not in left)


def test_dbts_schema_is_never_the_whole_table(events):
    model = {"dbt_model": facet(config={"materialized": "table"})}
    events.fill("a", "x", "id", "ssn", facets=model, job_facets=DBT)
    events.run("a", [t("x", "id", **model)], job_facets=DBT)
    events.run([t("x", "only_documented")], [t("y")], job_facets=DBT)
    assert events.columns("x") == ["id", "ssn"]
    assert not events.wanted("x").may_remove_column("another")
