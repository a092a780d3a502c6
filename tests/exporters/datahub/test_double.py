"""The double is strict enough to fail the exporters that one would write first."""

import attrs
import httpx
import pytest

from acl_lineage_pipeline.openlineage import facet, render
from acl_lineage_pipeline.records import decode
from tests.backends.scenario import Scenario
from tests.exporters.datahub.adapter import connector_schema, dataset_urn
from tests.exporters.datahub.double import LINEAGE, WRITE

URN = dataset_urn("acl", "prod.a.b.c")


def post(double, path, body):
    headers = {"Authorization": f"Bearer {double.token}"}
    return httpx.post(double.url + path, json=body, headers=headers, trust_env=False, timeout=60)


def with_engine(fact):
    event = render(attrs.evolve(fact, parent=None, root_parent=None))
    event["run"]["facets"]["processing_engine"] = facet("ProcessingEngineRunFacet", name="acl")
    return event


def test_the_plain_openlineage_exporter_delivers_nothing(backend, double):
    backend.exporter = "openlineage"
    backend.settings |= {"path": LINEAGE, "retry_on_failure": {"enabled": False}}
    with pytest.raises(AssertionError, match="HTTP 500"):
        Scenario().test_1_every_virtual_dataset_has_its_columns_once(backend)
    assert double.aspects == {}


def test_runs_that_are_merely_accepted_shrink_tables_and_erase_edges(backend, double):
    write, _, _, update = map(decode, backend.world.sample()[9:13])
    failed = attrs.evolve(write, event_type="RUN_FAIL")
    for fact in (write, failed, update):
        assert post(double, LINEAGE, with_engine(fact)).status_code == 200
    without_its_cluster = dataset_urn("acl", "mart.main.profiles")
    fields = double.value(without_its_cluster, "schemaMetadata")["fields"]
    assert [field["fieldPath"] for field in fields] == ["spend"]
    (job,) = (urn for urn in double.aspects if urn.endswith(",dbt.profiles)"))
    assert double.value(job, "dataJobInputOutput")["fineGrainedLineages"] == []


def test_a_quoted_name_is_answered_with_200_and_not_stored(backend, double):
    assert post(double, LINEAGE, with_engine(decode(backend.world.sample()[15]))).status_code == 200
    assert not [urn for urn in double.aspects if "Scores" in urn]


@pytest.mark.parametrize(
    ("urn", "name", "value"),
    [
        (URN.replace("a.b", "a,b"), "status", {"removed": False}),
        (URN.replace("a.b", "é" * 80), "status", {"removed": False}),
        (URN.replace("PROD", "prod"), "status", {"removed": False}),
        (URN, "status", {"removed": "no"}),
        (URN, "status", {"removed": False, "unknown": 1}),
        (URN, "dataFlowInfo", {"name": "of another entity type"}),
        (URN, "globalTags", {"tags": [{"tag": "acl.role.analyst"}]}),
        (URN, "schemaMetadata", connector_schema(["id", "id"])),
    ],
)
def test_an_invalid_write_is_refused(double, urn, name, value):
    body = {"dataset": [{"urn": urn, name: {"value": value}}]}
    assert post(double, f"{WRITE}?async=false", body).status_code == 400
    assert double.aspects == {}
