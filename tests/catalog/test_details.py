"""The embedded catalog shows what producers say about datasets, jobs and runs."""

import pytest

from acl_lineage_pipeline._catalog.jobs import describe_job
from acl_lineage_pipeline.facts import Owner
from tests.catalog.facts import catalog_of
from tests.producers.events import LAKE, event
from tests.producers.test_details import detailed_event

STARTED = "2026-11-03T09:14:00Z"
EVENTS = [detailed_event("START", eventTime=STARTED), event()]


@pytest.mark.parametrize("events", [EVENTS, EVENTS[::-1]], ids=["in order", "late start"])
def test_descriptions_owners_tests_and_the_start_are_shown(events):
    catalog = catalog_of(*events)
    clean = catalog.describe(LAKE, "clean")
    assert clean["fields"][0] == {"path": "id", "type": "string", "description": "The key"}
    assert clean["details"]["description"] == "Loaded from mysql://h/d"
    assert [owner["name"] for owner in clean["details"]["owners"]] == ["ann@example.com"]
    assert (clean["details"]["version"], clean["details"]["statistics"]["rows"]) == ("7", 3)
    assert [(run["outcome"], run["started"]) for run in clean["runs"]] == [("COMPLETE", STARTED)]
    (test,) = catalog.describe(LAKE, "raw")["details"]["assertions"]
    assert (test["kind"], test["success"]) == ("unique", False)
    job = describe_job(catalog._database, "clean", None)
    assert (job.details.description, job.details.owners) == (
        "Cleans the rows",
        (Owner("team:etl"),),
    )
    assert (job.details.source.path, job.runs[0]["started"]) == ("models/clean.sql", STARTED)


def test_no_planted_secret_is_in_the_database():
    rows = "\n".join(catalog_of(*EVENTS)._database.iterdump())

    def holds(text):
        return text in rows or text.encode().hex().upper() in rows

    assert (holds("Cleans the rows"), holds("SECRET")) == (True, False)
