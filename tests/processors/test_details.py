"""Processors see descriptions, owners, tests and source files."""

import pytest

from acl_lineage_pipeline.facts import SourceLocation
from acl_lineage_pipeline.openlineage import render_json
from acl_lineage_pipeline.processors.filter import FilterProcessor
from acl_lineage_pipeline.processors.filter._config import FilterRule
from acl_lineage_pipeline.processors.identity import IdentityProcessor
from acl_lineage_pipeline.processors.physical import PhysicalProcessor
from acl_lineage_pipeline.processors.rename import RenameProcessor
from acl_lineage_pipeline.processors.rename._config import RenameRule
from acl_lineage_pipeline.processors.sql import SqlProcessor
from acl_lineage_pipeline.records import decode, encode_row
from tests.processors.support import started
from tests.producers.events import dataset, event, facet
from tests.producers.test_details import detailed_event


def all_that_leaves(fact):
    return (encode_row(fact) + render_json(fact)).decode().lower()


def test_only_the_level_none_removes_owners():
    fact = decode(detailed_event())
    assert started(IdentityProcessor, level="client").process(fact) is fact
    anonymous = started(IdentityProcessor, level="none").process(fact)
    assert (anonymous.target.details.owners, anonymous.job_details.owners) == ((), ())
    assert "ann@" not in all_that_leaves(anonymous)
    assert anonymous.target.details.description == fact.target.details.description


def reading_salaries():
    fields = [
        {"name": "id", "description": "The key"},
        {"name": "pay", "description": "As in `Salaries`."},
    ]
    tests = [
        {"assertion": "relationships", "success": True, "name": "relationships_id__ref_salaries_"},
        {"assertion": "unique", "success": True},
    ]
    output = dataset(
        "c.main.report",
        namespace="acl://prod",
        schema=facet(fields=fields),
        documentation=facet(description='A copy of "hr"."salaries"'),
        dataQualityAssertions=facet(assertions=tests),
    )
    source = dataset("hr.salaries", documentation=facet(description="Confidential"))
    job_facets = {
        "documentation": facet(description="Builds the report"),
        "dbt_node": facet(original_file_path="models/from_salaries.sql"),
    }
    return decode(event(inputs=[source], outputs=[output], job_facets=job_facets))


@pytest.mark.parametrize(
    ("kind", "settings"),
    [(PhysicalProcessor, {}), (FilterProcessor, {"exclude": (FilterRule(datasets=("hr.*",)),)})],
)
def test_details_go_if_they_belong_to_or_name_a_removed_dataset(kind, settings):
    fact = started(kind, **settings).process(reading_salaries())
    assert "salaries" not in all_that_leaves(fact)
    assert "confidential" not in all_that_leaves(fact)
    details = fact.target.details
    assert details.column_descriptions == (("id", "The key"), ("pay", ""))
    assert [test.kind for test in details.assertions] == ["unique"]
    assert fact.job_details.description == "Builds the report"
    assert fact.job_details.source == SourceLocation()


def test_a_description_goes_if_it_names_an_excluded_dataset_that_the_event_does_not_list():
    exclude = started(FilterProcessor, exclude=(FilterRule(datasets=("hr.*",)),))
    for text, left in [("Like `hr`.`pay`.", ""), ("Ask HR. Or see a.hr.", "Ask HR. Or see a.hr.")]:
        fact = decode(event(job_facets={"documentation": facet(description=text)}))
        assert exclude.process(fact).job_details.description == left


def test_details_follow_a_renamed_dataset():
    fact = decode(detailed_event())
    rule = RenameRule(name="clean", to_name="tidy")
    renamed = started(RenameProcessor, datasets=(rule,)).process(fact)
    assert (renamed.target.name, renamed.target.details) == ("tidy", fact.target.details)


def test_a_constant_in_a_columns_name_leaves_in_no_detail():
    name = "concat(a, 'hidden')"
    output = dataset(
        "clean",
        schema=facet(fields=[{"name": name, "description": "Joined"}]),
        dataQualityAssertions=facet(
            assertions=[{"assertion": "a", "success": True, "column": name}]
        ),
        dataQualityMetrics=facet(columnMetrics={name: {"nullCount": 0}}),
    )
    fact = started(SqlProcessor).process(decode(event(outputs=[output])))
    assert "hidden" not in all_that_leaves(fact)
    assert fact.target.details.column_descriptions == ((fact.target.schema[0].name, "Joined"),)
