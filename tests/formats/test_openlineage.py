import attrs
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jsonschema import ValidationError

from acl_lineage_pipeline.facts import Parent, Symlink
from acl_lineage_pipeline.openlineage import render, render_json
from acl_lineage_pipeline.records import decode, encode_row
from acl_lineage_pipeline.testing import dataset, definition, write
from tests.schemas import needs_schemas, validate_event
from tests.support import sample_events, sample_facts, sample_rows


def line(number):
    return sample_events()[number - 1]


def members(facet):
    return {key: value for key, value in facet.items() if not key.startswith("_")}


def facets(owner):
    return {name: members(facet) for name, facet in owner.get("facets", {}).items()}


@needs_schemas
def test_every_sample_event_is_valid():
    for event in sample_events():
        validate_event(event)


@needs_schemas
def test_the_validation_checks_formats_and_facets():
    event = line(10)
    event["run"]["facets"]["parent"]["run"]["runId"] = "manual"
    with pytest.raises(ValidationError):
        validate_event(event)


@needs_schemas
@settings(max_examples=25)
@given(st.text(min_size=1).filter(str.strip), st.sampled_from(["DATASET", "RUN_FAIL", "NAMESPACE"]))
def test_any_name_gives_a_valid_event(name, kind):
    table = dataset(name, name, namespace=f"acl://{name}")
    fact = write(table, {name: (table, name)}, event_type=kind, truncated=True, sql=name)
    validate_event(render(decode(encode_row(fact))))


def test_the_same_fact_gives_the_same_bytes():
    assert list(map(render_json, sample_facts())) == list(map(render_json, sample_facts()))
    assert line(1)["eventTime"] == "2026-11-03T09:15:00.123456Z"


def test_sources():
    assert facets(line(1)["dataset"]) == {
        "dataSource": {"name": "pg", "uri": "postgres://pg.prod:5432"},
        "datasetType": {"datasetType": "SOURCE", "subType": "POSTGRES"},
    }
    assert line(2)["dataset"]["name"] == "lake"
    assert facets(line(22)["dataset"])["lifecycleStateChange"] == {"lifecycleStateChange": "DROP"}


def test_a_source_whose_namespace_is_no_address_has_no_uri():
    row = sample_rows()[0]
    row["payload"]["datasets"][0]["namespace"] = "local"
    assert facets(render(decode(row))["dataset"])["dataSource"] == {"name": "pg"}


def test_a_definition():
    found = facets(line(3)["dataset"])
    assert found["schema"]["fields"][4:] == [
        {
            "name": "address",
            "type": "STRUCT",
            "fields": [{"name": "city", "type": "VARCHAR"}, {"name": "zip", "type": "VARCHAR"}],
        },
        {"name": "notes"},
    ]
    assert found["datasetType"] == {"datasetType": "TABLE"}
    assert found["lifecycleStateChange"] == {"lifecycleStateChange": "CREATE"}
    assert found["columnLineage"]["fields"]["card"]["inputFields"][0]["transformations"] == [
        {"type": "DIRECT", "subtype": "TRANSFORMATION", "masking": True}
    ]


def test_an_input_field_is_listed_once_with_each_transformation():
    row = sample_rows()[4]
    row["payload"]["edges"] *= 2  # as a MERGE does
    lineage = facets(render(decode(row))["dataset"])["columnLineage"]
    [amount] = lineage["fields"]["revenue"]["inputFields"]
    assert [step["subtype"] for step in amount["transformations"]] == ["AGGREGATION", "CONDITIONAL"]
    assert [entry["field"] for entry in lineage["dataset"]] == ["customer_id", "id", "address.city"]


def test_repeated_fields_appear_once_and_a_physical_definition_has_no_empty_tags():
    found = facets(line(7)["dataset"])
    assert [field["name"] for field in found["schema"]["fields"]] == ["id", "amount"]
    assert "tags" not in found


def test_tags_and_their_revocation():
    tags = facets(line(8)["dataset"])["tags"]["tags"]
    assert tags[0] == {"key": "acl.role.analyst", "value": "select", "source": "DUCKDB_ACL"}
    assert tags[4] == tags[0] | {"value": "masked", "field": "ssn"}
    assert facets(line(21)["dataset"])["tags"] == {"tags": []}
    bare = facets(render(definition(dataset("c.s.t", "id")))["dataset"])
    assert bare["columnLineage"] == {"fields": {}}


def test_a_drop_has_nothing_else():
    assert set(line(18)["dataset"]["facets"]) == {"datasetType", "lifecycleStateChange"}


def test_a_write():
    event = line(10)
    assert event["eventType"] == "COMPLETE"
    assert facets(event["job"])["jobType"] == {
        "processingType": "BATCH",
        "integration": "DUCKDB_ACL",
        "jobType": "QUERY",
    }
    assert facets(event["job"])["sql"]["dialect"] == "duckdb"
    run = facets(event["run"])
    assert run["duckdb_acl"] == {
        "approximate": False,
        "truncated": False,
        "client": "flight",
        "issuer": "https://idp.example.com",
        "subject": "svc-etl",
        "node_group": "batch",
        "roles": ["etl"],
    }
    assert run["parent"]["job"] == {"namespace": "airflow", "name": "nightly.build_profiles"}
    assert run["parent"]["root"]["job"]["name"] == "nightly"
    assert set(event["outputs"][0]["facets"]) == {"schema", "columnLineage"}


@pytest.mark.parametrize(("number", "kind"), [(11, "FAIL"), (12, "ABORT")])
def test_a_run_that_wrote_nothing_names_its_output_without_lineage(number, kind):
    event = line(number)
    assert event["eventType"] == kind
    assert event["outputs"][0]["name"] == "mart.main.profiles"
    assert "columnLineage" not in event["outputs"][0]["facets"]


def test_a_lone_root_becomes_the_parent():
    assert facets(line(15)["run"])["parent"]["job"]["name"] == "nightly"
    assert line(15)["outputs"] == []


def test_a_parent_that_is_no_uuid_is_left_out():
    assert "parent" not in line(16)["run"]["facets"]
    fact = attrs.evolve(sample_facts()[9], root_parent=Parent("airflow", "nightly", "manual"))
    assert "root" not in render(fact)["run"]["facets"]["parent"]


def test_an_opaque_source_is_left_out_and_makes_the_event_approximate():
    copies = {"score": (dataset("score"), "")}
    run = render(write(dataset("c.s.t", "score"), copies))
    assert run["run"]["facets"]["duckdb_acl"]["approximate"] is True
    assert "columnLineage" not in run["outputs"][0]["facets"]
    defined = facets(render(definition(dataset("c.s.t", "score"), copies))["dataset"])
    assert defined["duckdb_acl"] == {"approximate": True, "truncated": False}


def test_symlinks():
    table = attrs.evolve(dataset("c.s.t"), symlinks=(Symlink("pg://h", "a.b", "TABLE"),))
    assert facets(render(definition(table))["dataset"])["symlinks"] == {
        "identifiers": [{"namespace": "pg://h", "name": "a.b", "type": "TABLE"}]
    }
