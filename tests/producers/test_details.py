"""Descriptions, owners, timing, source files and quality results pass, and data does not."""

import json

import pytest

from acl_lineage_pipeline import otlp
from acl_lineage_pipeline._formats.reading import EventSettings
from acl_lineage_pipeline._storage import codec
from acl_lineage_pipeline.facts import (
    Assertion,
    ColumnCounts,
    Counts,
    DatasetDetails,
    JobDetails,
    Owner,
    RunDetails,
    SourceLocation,
    Tag,
)
from acl_lineage_pipeline.openlineage import render, render_json
from acl_lineage_pipeline.records import decode, encode_row
from acl_lineage_pipeline.settings import Limits
from tests.producers.events import copied, dataset, event, facet
from tests.schemas import needs_schemas, validate_event

HOUR_NS = 3600 * 10**9
NINE_O_CLOCK_NS = 1_793_696_400 * 10**9


def detailed_event(stage="COMPLETE", **members):
    """Every facet that holds details, with `SECRET` and 4711 wherever data or a key can be."""
    city = {"name": "city", "description": "Where"}
    fields = [{"name": "id", "description": "The key"}, {"name": "a.b", "fields": [city]}]
    output = dataset(
        "clean",
        schema=facet(fields=fields),
        columnLineage=copied("raw", "id"),
        documentation=facet(description="Loaded from mysql://u:SECRET@h/d"),
        ownership=facet(owners=[{"name": "ann@example.com", "type": "MAINTAINER"}]),
        version=facet(datasetVersion="7"),
    )
    output["outputFacets"] = {"outputStatistics": facet(rowCount=3, size=90, fileCount=-1)}
    column = {"nullCount": 0, "distinctCount": 5, "count": 5.0, "min": 4711, "max": 4711}
    column |= {"sum": 4711, "quantiles": {"0.5": 4711}}
    test = {"assertion": "unique", "success": False, "column": "id", "name": "unique_id"}
    test |= {"actual": "SECRET", "expected": "SECRET", "content": "SECRET", "params": {"a": 4711}}
    source = dataset("raw", "id")
    source["inputFacets"] = {
        "inputStatistics": facet(rowCount=5),
        "dataQualityMetrics": facet(rowCount=5, bytes=50, columnMetrics={"id": column}),
        "dataQualityAssertions": facet(assertions=[test]),
    }
    run_facets = {
        "nominalTime": facet(
            nominalStartTime="2026-11-03T09:00:00Z", nominalEndTime="2026-11-03T11:00:00+01:00"
        ),
        "processing_engine": facet(name="spark", version="4.0"),
        "spark.logicalPlan": facet(plan="SECRET"),
        "environmentVariables": facet(environmentVariables=[{"name": "K", "value": "SECRET"}]),
        "errorMessage": facet(message="SECRET"),
    }
    job_facets = {
        "documentation": facet(description="Cleans the rows"),
        "ownership": facet(owners=[{"name": "team:etl"}]),
        "sourceCodeLocation": facet(
            type="git", url="https://x:SECRET@git/r/clean.py", repoUrl="https://SECRET@git/r"
        ),
        "dbt_node": facet(original_file_path="models/clean.sql"),
        "sourceCode": facet(sourceCode="SECRET"),
    }
    members = {"inputs": [source], "outputs": [output]} | members
    return event(stage, run_facets=run_facets, job_facets=job_facets, **members)


def test_details_become_typed_parts_of_the_fact():
    fact = decode(detailed_event())
    assert fact.run_details == RunDetails(
        nominal_start_ns=NINE_O_CLOCK_NS,
        nominal_end_ns=NINE_O_CLOCK_NS + HOUR_NS,
        engine="spark",
        engine_version="4.0",
    )
    assert fact.job_details == JobDetails(
        description="Cleans the rows",
        owners=(Owner("team:etl"),),
        source=SourceLocation(
            type="git",
            url="https://git/r/clean.py",
            repository="https://git/r",
            path="models/clean.sql",
        ),
    )
    assert fact.target.details == DatasetDetails(
        description="Loaded from mysql://h/d",
        column_descriptions=(("id", "The key"), ('"a.b".city', "Where")),
        owners=(Owner("ann@example.com", "MAINTAINER"),),
        version="7",
        statistics=Counts(rows=3, bytes=90),
    )
    column = ColumnCounts(column="id", values=5, nulls=0, distinct=5)
    assert fact.sources[0].details == DatasetDetails(
        statistics=Counts(rows=5),
        metrics=Counts(rows=5, bytes=50, columns=(column,)),
        assertions=(Assertion(kind="unique", success=False, column="id", name="unique_id"),),
    )
    assert fact.origin._facets_dropped == 4


def test_details_survive_every_encoding_and_no_secret_is_in_any():
    fact = decode(detailed_event())
    encodings = [encode_row(fact), render_json(fact), codec.encode(fact)]
    encodings += [otlp.encode_request([fact], form) for form in ("json", "protobuf")]
    row, rendered, stored, as_json, as_protobuf = encodings
    assert decode(row) == decode(rendered) == codec.decode(stored) == fact
    assert otlp.decode_request(as_json, "json", Limits()).facts == [fact]
    assert otlp.decode_request(as_protobuf, "protobuf", Limits()).facts == [fact]
    assert not [text for text in encodings if b"SECRET" in text or b"4711" in text]


@needs_schemas
def test_rendered_details_are_standard_facets():
    validate_event(render(decode(detailed_event())))


def test_an_explicit_list_says_which_details_pass():
    def kept(*patterns):
        return decode(detailed_event(), events=EventSettings(keep_facets=patterns))

    nothing = kept()
    assert (nothing.run_details, nothing.job_details) == (None, None)
    assert [dataset.details for dataset in nothing.datasets] == [None, None]
    some = kept("ownership", "dataQuality*", "errorMessage")
    assert some.job_details == JobDetails(owners=(Owner("team:etl"),))
    assert some.sources[0].details.metrics.rows == 5
    assert render(some)["run"]["facets"].keys() == {"errorMessage"}
    assert b"4711" not in render_json(some)


@pytest.mark.parametrize("wrong", [5, [], {"description": 5, "nominalStartTime": "noon"}])
def test_a_wrong_detail_costs_no_lineage(wrong):
    fact = decode(event(run_facets={"nominalTime": wrong}, job_facets={"documentation": wrong}))
    assert (len(fact.edges), fact.run_details, fact.job_details) == (1, None, None)


@needs_schemas
def test_a_deleted_facet_is_cleared_and_its_marker_passed_on():
    gone = facet(_deleted=True, description="old", fields=[{"name": "old"}])
    output = dataset("clean", documentation=gone, schema=gone, storage=gone)
    fact = decode(event(job_facets={"ownership": gone}, outputs=[output]))
    assert (fact.target.details.description, fact.target.schema) == ("", ())
    assert fact.job_details.owners == ()
    rendered = render(fact)
    validate_event(rendered)
    markers = {name: each["_deleted"] for name, each in rendered["outputs"][0]["facets"].items()}
    assert markers == {"documentation": True, "schema": True, "storage": True}
    assert decode(rendered) == fact
    assert "old" not in json.dumps(rendered)


def test_a_dbt_model_has_its_tags_meta_and_file():
    tags = [
        {"key": "pii", "value": "true", "source": "DBT"},
        {"key": "tier", "value": "gold", "source": "DBT_META"},
        {"key": "owner", "value": "ann", "source": "DBT_META"},
        {"key": "openlineage_client_version", "value": "1", "source": "OPENLINEAGE_CLIENT"},
    ]
    node = {"dbt_node": facet(original_file_path="models/clean.sql")}
    fact = decode(event(run_facets={"tags": facet(tags=tags)}, job_facets=node))
    assert (fact.target.tags, fact.sources[0].tags) == (
        (Tag("pii", "true"), Tag("tier", "gold")),
        (),
    )
    assert fact.job_details.source == SourceLocation(path="models/clean.sql")
    assert decode(render_json(fact)) == fact
