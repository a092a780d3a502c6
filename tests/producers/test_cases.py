"""Each case of other producers' events gives its right lineage in every sink."""

import json
from pathlib import Path

import pytest

from acl_lineage_pipeline import Pipeline
from tests.backends.comparing import Past, faults
from tests.backends.oracle import Expected
from tests.backends.scenario import FAILURES, config_of
from tests.backends.world import Edge, Key

from .sinks import SINKS, opened

FOLDER = Path(__file__).parents[1] / "cases" / "producers"
JOINS_DBT = {"datasets": [{"namespace": "duckdb://mart.duckdb", "to_namespace": "acl://prod"}]}
NAMES = {
    "people": Key("acl://prod", "shop.main.people"),
    "customers": Key("acl://prod", "shop.main.customers"),
    **{
        name: Key("acl://prod", f"mart.main.{name}")
        for name in ("report", "profiles", "contacts", "m_clean", "m_struct", "m_unqual")
    },
    **{name: Key("s3://lake", name) for name in ("stage", "final", "other")},
    **{f"x{number}": Key("s3://lake", f"x/{number}") for number in range(101)},
    **{
        f"pg_{name}": Key("postgres://pg:5432", f"wh.public.{name}")
        for name in ("stage", "other", "t_profiles")
    },
    **{
        f"c_{name}": Key("acl://t", f"c.main.{name}")
        for name in ("people", "copy", "other", "other2")
    },
    **{f"phys_{name}": Key("acl://t/source/phys", f"main.{name}") for name in ("copy", "other2")},
    "hive_stage": Key("hive://metastore:9083", "db.stage"),
    "t": Key("spark://w", "db.t"),
}


def table(columns, *, was=None, **sources):
    """A live dataset's columns, and its edges such as "id v<ssn" by source; "" if only read.

    `was` are edges that it had for a while, which a backend with a declared limit may keep.
    """
    return columns.split(), sources, was or {}


BOTH = "id ssn"
THROUGH_STAGE = {"stage": table(BOTH, people=BOTH), "report": table(BOTH, stage=BOTH)}
ANSWERS = {
    "column-left-out": {"report": table(BOTH, people="id")},
    "copy-arrives-late": {
        "pg_stage": table(BOTH, pg_other=BOTH, was={"customers": BOTH}),
        "profiles": table(BOTH, pg_t_profiles=BOTH, pg_stage=BOTH),
    },
    "dbt-fixed-and-rebuilt": {
        "contacts": table("id name note", customers="id name", was={"customers": "note<ssn"})
    },
    "dbt-innocent": {"m_clean": table("id name", customers="id name")},
    "dbt-no-edge": {"m_struct": table("id v", customers="id v<ssn")},
    "dbt-wrong-table": {
        "m_unqual": table("id v", customers="id v<ssn", contacts=""),
        "contacts": table("id name note"),
    },
    "deleted-facet": {"t": table("ssn", c_other="", was={"c_other": "ssn<id"})},
    "foreign-rename": {
        "stage": None,
        "final": table(BOTH, people=BOTH),
        "report": table(BOTH, final=BOTH),
    },
    "hundred-and-one-files": {
        "profiles": table(
            BOTH,
            pg_t_profiles=BOTH,
            **{f"x{number}": BOTH for number in range(101)},
        )
    },
    "job-named-late": {"stage": table("", other="")},
    "late-symlink": {
        "hive_stage": None,
        "stage": table(BOTH, people=BOTH),
        "report": table(BOTH, stage=BOTH, was={"hive_stage": BOTH}),
    },
    "lineage-facet": {
        "c_copy": table(BOTH, phys_copy=BOTH, c_people="ssn"),
        "c_other2": table("id", phys_other2="id", c_other=""),
    },
    "no-event-type": {"report": table(BOTH, people=BOTH)},
    "overwrite-from-itself": THROUGH_STAGE,
    "overwrite-one-partition": THROUGH_STAGE
    | {"stage": table(BOTH, other=BOTH, was={"people": BOTH})},
}
SHARE_A_JOB = {"c_copy": "c_other", "c_other2": "c_people"}
"""Marquez has no table edges, only jobs, so each input of a job is upstream of each output."""


def edges_of(sources):
    return {
        Edge(pair.partition("<")[0], NAMES[source], pair.rpartition("<")[2])
        for source, pairs in sources.items()
        for pair in pairs.split(" ")
    }


def faults_of(backend, name, answer):
    key, expected, past = NAMES[name], None, None
    seen = backend.read(key)
    if answer:
        columns, sources, was = answer
        # Role tags are the business of the node's cases. A table may show as its own source.
        itself = {Edge(column, key, column) for column in ("", *columns)}
        expected = Expected(
            columns, seen.grants if seen else set(), edges_of(sources), optional=itself
        )
        past = Past(written=edges_of(was), foreign=edges_of(was))
        if seen and seen.other_tags:
            yield f"{name} has the tags {seen.other_tags}"
        if backend.exporter == "marquez" and name in SHARE_A_JOB:
            expected.edges |= edges_of({SHARE_A_JOB[name]: ""})
    yield from faults(key, seen, expected, backend.limits, past)


def test_every_case_has_an_answer():
    assert {path.stem for path in FOLDER.glob("*.jsonl")} == ANSWERS.keys()


@pytest.mark.parametrize("sink", SINKS)
@pytest.mark.parametrize("case", ANSWERS)
def test_a_case_reads_back_right(case, sink, tmp_path):
    rows = list(map(json.loads, (FOLDER / f"{case}.jsonl").read_bytes().splitlines()))
    at_once = 1 if len(rows) < 20 else 50  # so that a backend has what a later event removes
    with opened(
        sink, tmp_path, sorted({key.namespace for key in NAMES.values()}, reverse=True)
    ) as backend:
        with Pipeline.from_dict(config_of(backend, {"rename": JOINS_DBT})) as pipeline:
            for first in range(0, len(rows), at_once):
                pipeline.submit(rows[first : first + at_once])
                pipeline.flush(timeout=240)
            status = pipeline.status()["exporters"][backend.exporter]
        assert not {name: status[name] for name in FAILURES if status[name]}, status["last_error"]
        assert [f for each in ANSWERS[case].items() for f in faults_of(backend, *each)] == []
