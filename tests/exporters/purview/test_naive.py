"""The double fails exporters that do the obvious thing, so passing it means something."""

import contextlib
import json

import httpx
import pytest

from acl_lineage_pipeline import records
from acl_lineage_pipeline._model.datasets import flatten
from acl_lineage_pipeline.exporters.purview._tables import table_ref
from acl_lineage_pipeline.exporters.purview._types import TYPES
from tests.backends import scenario

from .double import API
from .helpers import outcome


def naive_entities(fact):
    """Each dataset as the fact has it, and one process for each job."""
    names = [table_ref(dataset.id).qualified_name for dataset in fact.datasets]
    entities = []
    for index, (dataset, name) in enumerate(zip(fact.datasets, names, strict=True)):
        columns = [
            {
                "typeName": "acl_column",
                "guid": f"-{name}#{field.path}",
                "attributes": {"qualifiedName": f"{name}#{field.path}", "name": field.path},
                "relationshipAttributes": {"table": {"guid": f"-{index}"}},
            }
            for field in flatten(dataset.schema)
        ]
        table = {"typeName": "acl_dataset", "guid": f"-{index}"}
        table["attributes"] = {"qualifiedName": name, "name": dataset.name}
        if columns:
            table["relationshipAttributes"] = {"columns": [{"guid": c["guid"]} for c in columns]}
        entities += [table, *columns]
    job = fact.job.name or names[-1]
    process = {
        "qualifiedName": job,
        "name": job,
        "inputs": [{"guid": f"-{index}"} for index in fact.inputs],
        "outputs": [{"guid": f"-{index}"} for index in fact.outputs],
        "columnMapping": json.dumps(
            [
                {
                    "DatasetMapping": {"Source": names[edge.source], "Sink": names[edge.target]},
                    "ColumnMapping": [{"Source": edge.source_field, "Sink": edge.target_field}],
                }
                for edge in fact.edges
            ]
        ),
    }
    return [*entities, {"typeName": "acl_process", "attributes": process}]


@pytest.mark.parametrize(
    ("point", "arguments"),
    [
        ("test_1_every_virtual_dataset_has_its_columns_once", ()),
        ("test_2_column_lineage_runs_from_postgres_to_profiles", ()),
        ("test_3_role_tags_follow_grants_and_revokes", ()),
        ("test_4_statements_on_one_table_keep_all_their_edges", ("load",)),
        ("test_5_a_dropped_view_is_gone_until_it_is_created_again", ()),
        ("test_6_a_catalogued_table_is_joined_and_left_as_it_was", ()),
        ("test_7_a_drop_outlasts_a_restart", ()),
    ],
)
def test_plain_upserts_get_200_and_fail_the_scenario(
    backend, purview, monkeypatch, point, arguments
):
    @contextlib.contextmanager
    def started(_backend):
        status = dict.fromkeys((*scenario.FAILURES, "skipped", "sent", "events"), 0)

        def submit(rows):
            for row in rows:
                body = {"entities": naive_entities(records.decode(row))}
                http.post("/entity/bulk?api-version=2023-09-01", json=body).raise_for_status()
                status["sent"] = status["events"] = status["sent"] + 1
            return status

        yield submit

    purview.store.create_types(TYPES)
    monkeypatch.setattr(scenario, "started", started)
    with (
        httpx.Client(base_url=purview.url + API, trust_env=False) as http,
        pytest.raises(AssertionError),
    ):
        getattr(scenario.Scenario(), point)(backend, *arguments)
    assert any(node.type == "acl_process" for node in purview.store.nodes.values())


def test_openlineage_events_posted_to_the_account_are_refused(backend):
    backend.settings["route"] = "openlineage"
    status = outcome(backend, backend.world.sample())
    assert (status["sent"], status["rejected"]) == (0, 22)
