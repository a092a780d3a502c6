"""Where other producers' details go in DataHub."""

import pytest

from acl_lineage_pipeline.exporters.datahub import DataHubExporter
from tests.backends.described import DELETED, URL, Producer
from tests.backends.scenario import deliver, see, started
from tests.exporters.steps import Steps
from tests.producers.events import dataset_event

from .adapter import connector_schema


@pytest.fixture
def producer(backend):
    return Producer(backend.world)


def only(double, kind):
    (urn,) = (each for each in double.aspects if each.startswith(f"urn:li:{kind}:"))
    return urn


def owners(double, urn):
    return [
        each["owner"].removeprefix("urn:li:") for each in double.value(urn, "ownership")["owners"]
    ]


def test_a_run_is_started_and_then_has_its_duration(backend, double, producer):
    run = f"urn:li:dataProcessInstance:{producer.run_id(1)}"
    with started(backend) as submit:
        submit([producer.start(1)])
        assert double.value(run, "dataProcessInstanceRunEvent")["status"] == "STARTED"
        assert backend.read(producer.clean) is None
        submit([producer.end(1)])
    assert double.value(run, "dataProcessInstanceRunEvent")["durationMillis"] == 5000
    assert double.value(run, "dataProcessInstanceRelationships")["parentTemplate"] == only(
        double, "dataJob"
    )
    properties = double.value(run, "dataProcessInstanceProperties")["customProperties"]
    assert properties["nominal_start"].startswith("2026-11-03T09:00:00")
    assert (properties["engine"], properties["read sales.public.raw"]) == ("spark 4.0", "5 rows")


def test_every_run_of_a_batch_adds_its_counts_and_test_results(backend, double, producer):
    deliver(backend, [producer.end(number) for number in range(3)])
    raw, clean, test = (
        backend.urn(producer.raw),
        backend.urn(producer.clean),
        only(double, "assertion"),
    )
    assert [x["numAffectedRows"] for x in double.series[clean, "operation"].values()] == [3] * 3
    assert [x["rowCount"] for x in double.series[raw, "datasetProfile"].values()] == [5] * 3
    results = double.series[test, "assertionRunEvent"].values()
    assert [(x["asserteeUrn"], x["result"]["type"]) for x in results] == [(raw, "FAILURE")] * 3
    assert double.value(clean, "datasetProperties")["customProperties"]["dataset_version"] == "7"


def test_a_dataset_event_adds_its_test_results(backend, double, producer):
    (source,) = producer.end(1)["inputs"]
    deliver(backend, [dataset_event(source | {"facets": source.pop("inputFacets")})])
    assert len(double.series[only(double, "assertion"), "assertionRunEvent"]) == 1


def test_our_owners_follow_the_producer_and_peoples_stay(backend, double, producer):
    deliver(backend, [producer.end(1)])
    task, urn = only(double, "dataJob"), backend.urn(producer.clean)
    info = double.value(task, "dataJobInfo")
    assert (info["description"], info["externalUrl"]) == ("Clean it", URL)
    theirs = {"owner": "urn:li:corpGroup:finance", "type": "DATA_STEWARD"}
    double.put(urn, "ownership", {"owners": [*double.value(urn, "ownership")["owners"], theirs]})
    deliver(backend, [producer.end(2, owner="bob")])
    assert (owners(double, urn), owners(double, task)) == (
        ["corpGroup:finance", "corpuser:bob"],
        ["corpuser:bob"],
    )
    deliver(backend, [producer.end(3, ownership=DELETED)])
    assert owners(double, urn) == ["corpGroup:finance"]


def test_a_connectors_table_gets_only_the_descriptions_that_it_lacks(backend, double, producer):
    double.put(backend.urn(producer.clean), "schemaMetadata", connector_schema(["ID"]))
    double.put(backend.urn(producer.clean), "datasetProperties", {"description": "Theirs"})
    deliver(backend, [producer.end(1)])
    assert see(backend, producer.clean).descriptions == {"": "Theirs", "ID": "Clean id"}


def test_forget_removes_our_descriptions_and_owners(backend, double, producer):
    deliver(backend, [producer.end(1)])
    Steps(DataHubExporter, double, []).forget(producer.clean)
    left = repr(
        [double.aspects[backend.urn(producer.clean)], double.aspects[only(double, "dataJob")]]
    )
    assert "Clean" not in left
    assert "corpuser:ann" not in left
