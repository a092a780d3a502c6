"""Each unchecked place and each finding goes away when its remedy is applied."""

import uuid
from typing import get_args

import pytest

from acl_lineage_pipeline._catalog.database import in_memory
from acl_lineage_pipeline._catalog.results import Reason
from acl_lineage_pipeline._catalog.store import CatalogStore
from acl_lineage_pipeline._model import Bounds
from acl_lineage_pipeline._model.policy_facts import policy_fact
from acl_lineage_pipeline._model.state import Grant
from acl_lineage_pipeline._processing.derivation import Deriver
from acl_lineage_pipeline.catalog import Accept, Catalog, Policy, Protect
from acl_lineage_pipeline.component import Delivery
from acl_lineage_pipeline.facts import Fact
from acl_lineage_pipeline.records import decode

from .facts import NAMESPACE, answer, ask, define, drop, edge, event, write

PEOPLE = define("people", ["id", "ssn"], visible=["id"], masked=["ssn"])
REPORT = define("report", ["x", "y"], visible=["x", "y"])
RUN = str(uuid.UUID(int=10**9))
PARENT = {"namespace": "airflow", "job": "load", "run_id": RUN}
START = 1_780_000_000


def job(
    *inputs, into="report", sql="", lifecycle="", kind="COMPLETE", by="SPARK", run_id=None, **of
):
    """Make another producer's event. `of` gives columns their source, such as `x="people.id"`."""

    def named(name):
        return ("s3://lake" if name.startswith("lake") else NAMESPACE), name

    columns = {to: (named(path.split(".")[0]), path.split(".")[1]) for to, path in of.items()}
    facets = {"sql": {"query": sql, "dialect": "duckdb"}} if sql else {}
    row = event(map(named, inputs), [named(into)], columns, run_id=run_id, by=by, **facets)
    if lifecycle:
        row["outputs"][0]["facets"]["lifecycleStateChange"] = {"lifecycleStateChange": lifecycle}
    return row | {"eventType": kind}


IDS = {"x": "people.id", "y": "people.id"}
REBUILT_WITH_SQL = job(
    "people", by="AIRFLOW", sql="create or replace table report as select id x, id y from people"
)
REBUILT_WITH_EDGES = job("people", lifecycle="TRUNCATE", **IDS)
TRUNCATE = job(lifecycle="TRUNCATE")
EXACT = write("report", edge("people", "id", "x"))
VIEW = define("view", ["id"], [edge("pg", "id", "id")], visible=["id"])
VIEW["datasets"][0]["type"] = "VIEW"
SEES_ID = Grant("analyst", ("select",), {"visible": ("id",)})

#: By reason: what raises it after `PEOPLE` and `REPORT`, and each way that its remedy offers.
REMEDIES = {
    "unknown_grants": (
        [write("mine", edge("people", "ssn", "x"))],
        [define("mine", ["x"], masked=["x"])],
        [policy_fact(NAMESPACE, "mine", [])],
        [drop("mine")],
    ),
    "unknown_field_tags": (
        [write("report", edge("people", "ssn", "z"))],
        [define("report", ["x", "y", "z"], visible=["x", "y"])],
    ),
    "unknown_sources": ([define("view", [], rights="select", approximate=True)], [VIEW]),
    "no_column_lineage": ([job("people")], [REBUILT_WITH_SQL], [REBUILT_WITH_EDGES]),
    "unaccounted_column": (
        [job("people", x="people.id")],
        [REBUILT_WITH_SQL],
        [REBUILT_WITH_EDGES],
    ),
    "unused_input": (
        [job("people", "lake", x="lake.a", y="lake.b")],
        [REBUILT_WITH_SQL],
        [job("people", "lake", lifecycle="TRUNCATE", x="lake.a", y="people.id")],
    ),
    "guessed_lineage": ([job("people", by="DBT", **IDS)], [REBUILT_WITH_SQL]),
    "inexact_lineage": ([EXACT | {"approximate": True}], [TRUNCATE, EXACT]),
    "unanalysed_write": ([write("report", approximate=True)], [TRUNCATE, EXACT]),
    "unfinished_run": (
        [job("people", kind="START", run_id=RUN, x="people.ssn", y="people.id")],
        [job("people", kind="FAIL", run_id=RUN)],
        [job("people", kind="ABORT", run_id=RUN)],
        [TRUNCATE],
    ),
    "overwritten": (
        [job("people", x="people.ssn", y="people.id"), job("people", lifecycle="OVERWRITE", **IDS)],
        [REBUILT_WITH_EDGES],
        [REBUILT_WITH_SQL],
    ),
    "ingest_after_read": (
        [
            write("report", edge("people", "id", "x"), parent=PARENT)
            | {"edges": [], "outputs": []},
            write("report", parent=PARENT),
        ],
        [job("people", run_id=RUN, **IDS)],
    ),
    "forgotten": (
        [
            job("people", lifecycle="APPEND" * n, x="people.id", **{f"c{n}": "people.id"})
            for n in range(9)
        ],
        [TRUNCATE],
    ),
    "downstream_of_unchecked": (
        [job("people", into="lake"), job("lake", x="lake.a", y="lake.b")],
        [
            job("people", into="lake", lifecycle="TRUNCATE", a="people.id", b="people.id"),
            job("lake", lifecycle="TRUNCATE", x="lake.a", y="lake.b"),
        ],
    ),
    "policy_not_read": (
        [VIEW, write("report", edge("view", "id", "x"))],
        [policy_fact(NAMESPACE, "view", [SEES_ID], kind="VIEW", view_owner="operator")],
    ),
}


def catalog_with(rows, **settings):
    """Apply the rows a minute apart."""
    facts = (row if isinstance(row, Fact) else decode(row) for row in rows)
    dated = (fact.replace(time_ns=(START + 60 * n) * 10**9) for n, fact in enumerate(facts))
    with CatalogStore(database := in_memory(), **settings).batch() as batch:
        for fact in Deriver().derive_each(dated, batch.records):
            batch.deliver(Delivery(fact))
    return Catalog(database)


def reasons(catalog, policy=None):
    report = catalog.exposure_report(policy)
    assert report.fields == []
    return {doubt.reason for doubt in report.unchecked}


def pasted(tmp_path, entries):
    path = tmp_path / "policy.yaml"
    path.write_text("accept:\n" + "".join(f"  - {each.accept}\n" for each in entries))
    return Policy.load(path)


def test_every_reason_is_tried():
    tested_below = {"outside_the_node", "no_role_tags", "filtered", "not_looking"}
    # test_unchecked.py applies the rule that is printed for `unjoined_name`.
    assert {*REMEDIES, *tested_below, "unjoined_name"} == set(get_args(Reason))


@pytest.mark.parametrize("reason", REMEDIES)
def test_each_remedy_and_the_accept_entry_settle_a_place(reason, tmp_path):
    cause, *remedies = REMEDIES[reason]
    low = {"bounds": Bounds(max_ledger_events=2)} if reason == "forgotten" else {}
    catalog = catalog_with([PEOPLE, REPORT, *cause], **low)
    assert reason in reasons(catalog)
    assert reasons(catalog, pasted(tmp_path, catalog.exposure_report().unchecked)) == set()
    for number, remedy in enumerate(remedies):
        assert reasons(catalog_with([PEOPLE, REPORT, *cause, *remedy], **low)) == set(), number


def test_a_masking_function_settles_a_guess():
    sql = "create table report as select id x, my.redact(ssn) y from people"
    catalog = catalog_with([PEOPLE, REPORT, job("people", by="AIRFLOW", sql=sql)])
    assert catalog.exposure_report().fields or catalog.exposure_report().unchecked
    assert reasons(catalog, Policy(masks=("my.redact",))) == set()


def test_a_copy_outside_the_node_is_dropped_or_allowed():
    rows = [PEOPLE, job("people", into="lake", x="people.ssn")]
    policy = Policy(protect=(Protect("people.ssn", ("hr",)),))
    assert reasons(catalog_with(rows), policy) == {"outside_the_node"}
    assert reasons(catalog_with([*rows, job(into="lake", lifecycle="DROP")]), policy) == set()
    allowed = Policy(protect=(Protect("people.ssn", ("hr",), only_in=("lake",)),))
    assert reasons(catalog_with(rows), allowed) == set()


def test_with_no_role_tags_a_policy_gives_something_to_check():
    catalog = catalog_with([job("lake", into="lake2", x="lake.id")])
    assert reasons(catalog) == {"no_role_tags"}
    assert reasons(catalog, Policy(protect=(Protect("lake.ssn", only_in=()),))) == set()


def test_a_gap_and_a_filter_are_accepted_one_by_one(tmp_path):
    database = in_memory()

    def lose_facts_at(second):
        with CatalogStore(database).batch() as batch:
            batch.deliver(Delivery(decode({"ts": second, "payload": PEOPLE})))
            batch.history.note_gap(second * 10**9, (second + 1) * 10**9, "a full queue")
            batch.note_removals({f"filter/{second}": second * 10**9})

    lose_facts_at(START)
    catalog = Catalog(database)
    assert reasons(catalog) == {"not_looking", "filtered"}
    policy = pasted(tmp_path, catalog.exposure_report().unchecked)
    assert reasons(catalog, policy) == set()
    lose_facts_at(START - 60)
    assert reasons(catalog, policy) == {"not_looking", "filtered"}
    for_one_role = Policy(accept=(Accept("*", "a test role", ("intern",)),))
    assert reasons(catalog, for_one_role) == {"not_looking", "filtered"}


@pytest.mark.parametrize(
    "remedy",
    [[define("report", ["x", "y"], visible=["y"], masked=["x"])], [REBUILT_WITH_EDGES]],
    ids=["mask", "rebuild"],
)
def test_each_remedy_and_the_accept_entry_clear_a_finding(remedy, tmp_path):
    rows = [PEOPLE, REPORT, job("people", x="people.ssn", y="people.id")]
    (finding,) = catalog_with(rows).exposures()
    assert reasons(catalog_with(rows), pasted(tmp_path, [finding])) == set()
    assert reasons(catalog_with([*rows, *remedy])) == set()


def test_a_finding_names_its_job_file_and_owners_in_every_format():
    row = job("people", x="people.ssn", y="people.id")
    row["job"]["facets"] |= {
        "ownership": {"owners": [{"name": "team:risk"}]},
        "sourceCodeLocation": {"type": "git", "url": "https://git.example/r", "path": "jobs/r.py"},
    }
    (found,) = answer("exposure", rows=[PEOPLE, REPORT, row])["exposures"]
    assert (found["job"], found["file"], found["owners"]) == ("model", "jobs/r.py", ["team:risk"])
    for form in ("text", "csv"):
        said = ask("exposure", "--format", form, rows=[PEOPLE, REPORT, row]).stdout.replace(
            '""', '"'
        )
        assert all(
            part in said for part in ("jobs/r.py", "team:risk", found["remedy"], found["accept"])
        )
