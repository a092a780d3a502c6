"""Where other producers' details go in OpenMetadata."""

import pytest

from acl_lineage_pipeline.exporters.openmetadata import OpenMetadataExporter
from acl_lineage_pipeline.exporters.openmetadata._config import Place
from tests.backends.described import DELETED, URL, Producer
from tests.backends.scenario import deliver, see, started
from tests.exporters.marquez.driving import Driver
from tests.exporters.steps import Steps
from tests.producers.events import facet


@pytest.fixture
def producer(backend):
    return Producer(backend.world)


@pytest.fixture
def ids(backend):
    users = ({"name": name, "email": f"{name}@example.com"} for name in ("ann", "bob", "eve"))
    made = [backend.call("POST", "users", json=user) for user in users]
    made.append(backend.call("POST", "teams", json={"name": "etl", "teamType": "Group"}))
    return {each["name"]: each["id"] for each in made}


def pipeline(double):
    (found,) = double.store.entities["pipelines"].values()
    return found


def owners(backend, producer):
    table = backend.double.store.by_id("tables", backend.tables(producer.clean)[0]["id"])
    return [[x["id"] for x in each["owners"]] for each in (table, pipeline(backend.double))]


def statuses(double):
    return list(double.store.statuses[pipeline(double)["fullyQualifiedName"]].values())


@pytest.mark.parametrize("is_late", [False, True])
def test_a_run_is_one_row_that_is_pending_and_then_has_its_duration(
    backend, double, producer, is_late
):
    first, second = [producer.start(1), producer.end(1)][:: -1 if is_late else 1]
    with started(backend) as submit:
        submit([first])
        assert statuses(double)[0]["executionStatus"] == ("Successful" if is_late else "Pending")
        submit([second])
    (status,) = statuses(double)
    (task,) = status["taskStatus"]
    assert (status["executionStatus"], task["endTime"] - task["startTime"]) == ("Successful", 5000)
    assert status["parameters"]["engine"] == "spark 4.0"
    assert [(x["rowCount"], x["version"]) for x in status["outputs"]] == [(3, "7")]


def test_counts_and_test_results_arrive_once_though_delivered_twice(backend, double, producer):
    deliver(backend, [producer.end(1)])
    deliver(backend, [producer.end(1)])
    raw = backend.tables(producer.raw)[0]["fullyQualifiedName"]
    (profile,), (result,) = (double.store.series[x].values() for x in (raw, f"{raw}.id.unique id"))
    assert (profile["tableProfile"]["rowCount"], profile["columnProfile"][0]["nullCount"]) == (5, 1)
    assert result["testCaseStatus"] == "Failed"


def test_our_owners_and_job_details_follow_the_producer(backend, double, producer, ids):
    deliver(backend, [producer.end(1)])
    assert (pipeline(double)["description"], pipeline(double)["sourceUrl"]) == ("Clean it", URL)
    deliver(backend, [producer.end(2, text="Sort", owner="bob@example.com")])
    assert (pipeline(double)["description"], owners(backend, producer)) == (
        "Sort it",
        [[ids["bob"]]] * 2,
    )
    team = facet(owners=[{"name": "team:etl"}])
    deliver(backend, [producer.end(3, ownership=team, job={"ownership": DELETED})])
    assert owners(backend, producer) == [[ids["etl"]], []]


def test_what_a_steward_has_set_stays(backend, double, producer, ids):
    deliver(backend, [producer.end(1)])
    eve = [{"id": ids["eve"], "type": "user"}]
    backend.patch(
        backend.tables(producer.clean)[0], [{"op": "add", "path": "/owners", "value": eve}]
    )
    pipeline(double).update(owners=eve, description="Mine")
    deliver(backend, [producer.end(2, text="Sort", owner="bob")])
    assert (pipeline(double)["description"], owners(backend, producer)) == (
        "Mine",
        [[ids["eve"]]] * 2,
    )


def test_an_owner_with_no_account_is_counted(backend, producer, ids):
    with started(backend) as submit:
        status = submit([producer.end(1, ownership=facet(owners=[{"name": "ann@other.org"}]))])
    assert (status["sent"], status["not_carried"]) == (1, 1)


def test_a_connectors_table_gets_only_the_descriptions_that_it_lacks(backend, double, producer):
    backend.catalogue(producer.clean, ["ID"], "Theirs")
    deliver(backend, [producer.end(1)])
    assert see(backend, producer.clean).descriptions == {"": "Theirs", "ID": "Clean id"}
    (place,) = backend.settings["namespaces"].values()
    Steps(
        OpenMetadataExporter, double, [], namespaces={producer.clean.namespace: Place(**place)}
    ).forget(producer.clean)
    assert see(backend, producer.clean).descriptions == {"": "Theirs", "ID": ""}


def test_an_older_write_does_not_bring_back_its_jobs_older_description(backend, double, producer):
    later = producer.end(2, text="Sort")
    later["outputs"][0]["name"] += "_2"
    deliver(backend, [producer.end(1)], [later])
    driver = Driver(backend)
    driver.learn([producer.end(1), later])
    assert driver.plan() == []
    driver.reconcile()
    assert pipeline(double)["description"] == "Sort it"
    deliver(backend, [producer.end(3), producer.end(4, text="Sort")])
    assert pipeline(double)["description"] == "Sort it"


def test_a_second_start_makes_no_second_row(backend, double, producer):
    deliver(backend, [producer.start(1)], [producer.end(1, "START", seconds=1)], [producer.end(1)])
    assert [(x["timestamp"], x["executionStatus"]) for x in statuses(double)] == [
        (producer.millis(1), "Successful")
    ]


def test_our_own_descriptions_do_not_keep_a_forgotten_table(backend, double, producer, ids):
    deliver(backend, [producer.end(1)])
    Steps(OpenMetadataExporter, double, []).forget(producer.clean)
    assert backend.read(producer.clean) is None
