"""Whatever makes a running service forget a leak leaves it a finding or unchecked."""

import contextlib
import sqlite3

import pytest

from acl_lineage_pipeline import Pipeline
from acl_lineage_pipeline.catalog import Catalog
from tests.catalog.facts import define, drop, edge, on, write
from tests.support import config_for

DEFINITIONS = [
    on(1, define("people", ["ssn"], masked=["ssn"])),
    on(2, define("report", ["x"], visible=["x"])),
]
LEAK = [
    on(3, write("pg_stage", edge("people", "ssn", "x"), job="fill")),
    on(4, write("report", edge("pg_stage", "x", "x"), job="publish")),
    on(5, drop("pg_stage")),
]
LATER = [
    on(day, row)
    for day in range(6, 16)
    for row in (write(f"pg_{'z' * day}", edge("pg_other", "a", "a")), drop(f"pg_{'z' * day}"))
]


def config(folder, catalog=None, **more):
    settings = {"path": str(folder / "catalog.db"), "check_exposure": False, **(catalog or {})}
    return config_for({"catalog": settings}, **more)


def send(pipeline, rows):
    pipeline.submit(rows)
    assert pipeline.flush(timeout=60)


def said(folder):
    with Catalog.open(folder / "catalog.db") as catalog:
        report = catalog.exposure_report()
    return {str(f.exposed) for f in report.fields} | {doubt.reason for doubt in report.unchecked}


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, "report.x"),
        ({"limits": {"max_definitions": 1}}, "report.x"),
        ({"catalog": {"retention_days": 1}}, "report.x"),
        ({"catalog": {"max_history": 1}}, "report.x"),
        ({"processors": {"physical": None}}, "filtered"),
        ({"processors": {"filter": {"exclude": {"jobs": ["fill"]}}}}, "filtered"),
        ({"processors": {"identity": {"role_tags": False}}}, "no_role_tags"),
    ],
    ids=str,
)
def test_a_bound_or_a_processor_does_not_make_a_leak_clean(tmp_path, settings, expected):
    with Pipeline.from_dict(config(tmp_path, **settings)) as pipeline:
        for rows in (DEFINITIONS, LEAK, LATER):
            send(pipeline, rows)
    assert expected in said(tmp_path)


def test_a_fact_that_a_full_queue_drops_leaves_a_mark(tmp_path):
    queue = {"sending_queue": {"queue_size": 2, "on_overflow": "drop"}}
    with Pipeline.from_dict(config(tmp_path, queue)) as pipeline:
        send(pipeline, DEFINITIONS)
        with contextlib.closing(sqlite3.connect(tmp_path / "catalog.db")) as other:
            other.execute("BEGIN IMMEDIATE")  # the exporter waits for it, and its queue fills
            for row in (*LATER, *LEAK):
                pipeline.submit([row])
        pipeline.flush(timeout=60)
    assert "not_looking" in said(tmp_path)
