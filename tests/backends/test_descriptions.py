"""In every backend, a producer's description replaces only an empty one or one that we wrote.

Each `deliver` starts a new pipeline, so only the backend itself can tell which are ours.
"""

import pytest

from tests.exporters.marquez.driving import Driver
from tests.producers.events import facet

from .described import DELETED, Producer
from .doubles import BACKENDS
from .scenario import deliver, see

SHARED = [*BACKENDS, pytest.param("atlas", marks=pytest.mark.peers)]
pytestmark = pytest.mark.parametrize("backend", SHARED, indirect=True)


@pytest.fixture
def producer(backend):
    return Producer(backend.world)


def test_descriptions_arrive_and_follow_the_producer(backend, producer):
    for number, text in enumerate(["Clean", "Cleaner"]):
        deliver(backend, [producer.end(number, text=text)])
        assert see(backend, producer.clean).descriptions == {"": text, "id": f"{text} id"}
        assert see(backend, producer.raw).descriptions == {
            "": f"Not {text}",
            "id": f"Not {text} id",
        }


@pytest.mark.parametrize("column", ["", "id"])
def test_a_stewards_description_stays(backend, producer, column):
    deliver(backend, [producer.end(1)])
    backend.annotate(producer.clean, column, "GOLD", "Mine")
    deliver(backend, [producer.end(2, text="Cleaner")], [producer.end(3, documentation=DELETED)])
    assert see(backend, producer.clean).descriptions[column] == "Mine"


def test_a_deleted_description_is_cleared_and_an_unstated_one_stays(backend, producer):
    deliver(backend, [producer.end(1)])
    untold = facet(fields=[{"name": "id", "type": "string"}])
    deliver(backend, [producer.end(2, documentation=DELETED, schema=untold)])
    shown = see(backend, producer.clean).descriptions
    assert {name: text for name, text in shown.items() if text} == {"id": "Clean id"}


def test_a_backfill_brings_the_descriptions(backend, producer):
    driver = Driver(backend)
    driver.learn([producer.end(1)])
    assert any("description" in line or "add dataset" in line for line in driver.plan())
    driver.reconcile()
    assert see(backend, producer.clean).descriptions == {"": "Clean", "id": "Clean id"}
    assert driver.plan() == []
