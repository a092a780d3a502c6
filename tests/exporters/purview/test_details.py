"""Where other producers' details go in Purview."""

import copy

import pytest

from acl_lineage_pipeline.exporters.purview._types import DETAILS, TYPES
from tests.backends.described import URL, Producer
from tests.backends.scenario import deliver, see, started

from .helpers import stored


def test_details_are_attributes_and_the_rest_is_counted(backend, purview):
    producer = Producer(backend.world)
    with started(backend) as submit:
        submit([producer.start(1)])
        status = submit([producer.end(1)])
    # The run's times, two datasets' statistics, one's metrics and one test.
    assert (status["skipped"], status["not_carried"]) == (1, 5)
    (process,) = (node.attributes for node in stored(purview, "acl_process"))
    table = backend.copies(producer.clean)[0]["entity"]["attributes"]
    assert (table["acl_owners"], table["acl_version"]) == ("user:ann", "7")
    assert [process[x] for x in ("description", "acl_owners", "acl_source")] == [
        "Clean it",
        "user:ann",
        URL,
    ]


@pytest.mark.parametrize("text", ["Clean", "Cleaner"])
def test_an_edit_stays_although_the_asset_is_cached(backend, text):
    producer = Producer(backend.world)
    with started(backend) as submit:
        submit([producer.end(1)])
        backend.annotate(producer.clean, "", "GOLD", "Mine")
        submit([producer.end(2, text=text, owner="bob")])
    assert see(backend, producer.clean).descriptions[""] == "Mine"


def test_an_accounts_older_types_gain_the_new_attributes(backend, purview):
    older = copy.deepcopy(TYPES)
    for each in older["entityDefs"]:
        added = DETAILS[each["name"]]
        each["attributeDefs"] = [x for x in each["attributeDefs"] if x["name"] not in added]
    purview.store.create_types(older)
    producer = Producer(backend.world)
    deliver(backend, [producer.end(1)])
    assert backend.copies(producer.clean)[0]["entity"]["attributes"]["acl_owners"] == "user:ann"
