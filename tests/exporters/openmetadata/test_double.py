"""The double refuses and loses what OpenMetadata does, so a naive exporter fails on it."""

import importlib.util
import sys

import pytest

from tests.backends.scenario import PROFILES, Scenario, started

from . import models


@pytest.fixture
def naive(backend):
    """The plain `openlineage` exporter, pointed at OpenMetadata's endpoint."""
    backend.exporter = "openlineage"
    backend.settings["path"] = "api/v1/openlineage/lineage"
    return backend


def test_a_naive_exporter_fails_the_scenario(naive):
    with pytest.raises(AssertionError, match="HTTP 400"):
        Scenario().test_1_every_virtual_dataset_has_its_columns_once(naive)


def test_a_naive_exporter_is_told_200_and_nothing_is_stored(naive):
    with started(naive) as submit:
        assert submit(naive.world.sample()[9:10])["sent"] == 1
    assert naive.read(naive.world.virtual(PROFILES)) is None


@pytest.fixture
def table(backend):
    backend.catalogue(backend.world.pg("t"), ["a", "b"], "")
    return backend.tables(backend.world.pg("t"))[0]


def put_table(backend, table, columns):
    body = {"name": "t", "databaseSchema": table["databaseSchema"]["fullyQualifiedName"]}
    return backend.person.put("tables", json=body | {"columns": columns})


def put_loop(backend, table, origin, to):
    end, name = {"id": table["id"], "type": "table"}, table["fullyQualifiedName"]
    links = [{"fromColumns": [f"{name}.{origin}"], "toColumn": f"{name}.{to}"}]
    edge = {"fromEntity": end, "toEntity": end, "lineageDetails": {"columnsLineage": links}}
    backend.call("PUT", "lineage", json={"edge": edge})


def links(backend):
    return {(e.source_column, e.column) for e in backend.read(backend.world.pg("t")).edges}


NO_SUCH_TAG = {"source": "Classification", "labelType": "Manual", "state": "Confirmed"}


@pytest.mark.parametrize(
    ("column", "status"),
    [
        ({"dataType": "VARCHAR"}, 400),
        ({"dataType": "ARRAY"}, 400),
        ({"dataType": "STRUCT"}, 400),
        ({"dataType": "DECIMAL", "scale": 2}, 400),
        ({"name": "x::int"}, 400),
        ({"children": [{"name": "c", "dataType": "INT"}] * 2}, 400),
        ({"tags": [{"tagFQN": "no.such", **NO_SUCH_TAG}]}, 404),
        ({}, 200),
    ],
)
def test_column_rules(backend, table, column, status):
    column = {"name": "a", "dataType": "INT"} | column
    assert put_table(backend, table, [column]).status_code == status


@pytest.mark.skipif(not models.available(), reason="openmetadata-ingestion is not installed")
@pytest.mark.parametrize("column", [{"dataType": "INTEGER"}, {"dataType": "INT", "type": "INT"}])
def test_the_makers_models_judge_each_body(backend, table, column):
    assert put_table(backend, table, [{"name": "a", **column}]).status_code == 400


def test_ci_cannot_go_without_the_makers_models(monkeypatch):
    monkeypatch.delitem(sys.modules, "metadata", raising=False)
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    monkeypatch.delenv("CI", raising=False)
    assert not models.available()
    monkeypatch.setenv("CI", "1")
    with pytest.raises(RuntimeError, match="openmetadata-ingestion"):
        models.available()


def test_an_edge_is_replaced_whole_and_loses_unknown_columns_in_silence(backend, table):
    put_loop(backend, table, "a", "b")
    put_loop(backend, table, "b", "a")
    assert links(backend) == {("b", "a")}
    put_loop(backend, table, "B", "a")
    assert links(backend) == set()


@pytest.mark.parametrize("first", [[], [{"name": "a", "dataType": "INT"}]])
def test_a_put_that_omits_or_retypes_a_column_erases_its_lineage(backend, table, first):
    put_loop(backend, table, "a", "b")
    put_table(backend, table, [*first, {"name": "b", "dataType": "TEXT"}]).raise_for_status()
    assert links(backend) == set()


def test_a_put_never_removes_a_tag(backend, table):
    backend.annotate(backend.world.pg("t"), "a", "PII", "Ask")
    put_table(backend, table, [{"name": "a", "dataType": "TEXT", "tags": []}]).raise_for_status()
    assert backend.read(backend.world.pg("t")).other_tags == {("a", "PII")}
