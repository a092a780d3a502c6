"""The dbt cases, whose RENAMEs span several names, through a topic and two instances."""

import contextlib

import pytest

from acl_lineage_pipeline import Pipeline
from tests.backends.doubles import BACKENDS, on_double
from tests.backends.scenario import FAILURES
from tests.backends.test_cases import case_faults
from tests.backends.world import World
from tests.cases import CASES, case_rows
from tests.exporters.catalog.test_scenario import CatalogFile
from tests.peers.process import wait_until
from tests.support import config_for

from .support import QUICK, books, writer

pytestmark = pytest.mark.peers

DBT = [case for case in CASES if case.startswith("dbt")]
PLACEMENTS = 3  # each world has its own namespace, so its names fall into other partitions


@pytest.fixture(params=[*BACKENDS, "catalog"])
def backend(request, tmp_path):
    if request.param == "catalog":
        yield CatalogFile(World(), tmp_path / "catalog.db")
    else:
        with on_double(request.param) as adapter:
            yield adapter


def test_the_dbt_cases_give_their_right_answers(broker, backend):
    topic = broker.new_topic(3)
    worlds = [(case, World()) for case in DBT for _ in range(PLACEMENTS)]
    kafka = {"brokers": [broker.address], "group_id": topic, "logs": {"topics": [topic]}, **QUICK}
    config = config_for({backend.exporter: backend.config()}, receivers={"kafka": kafka})
    count = 1 if backend.exporter == "catalog" else 2  # its file has one writer
    with contextlib.ExitStack() as stack:
        instances = [stack.enter_context(Pipeline.from_dict(config)) for _ in range(count)]

        def is_shared():
            shares = [len(books(each)["partitions"]) for each in instances]
            return all(shares) and sum(shares) == 3

        wait_until(is_shared, "the group")
        with writer(broker, topic) as first:
            for case, world in worlds:
                first.submit(world.adopt(case_rows(case)))
            assert first.flush(120)
        messages = len(broker.read(topic))
        wait_until(lambda: broker.committed(topic, topic) == messages, timeout=240)
        for instance in instances:
            assert instance.flush(120)
            status = instance.status()["exporters"][backend.exporter]
            assert not any(status[name] for name in FAILURES), status["last_error"]
    found = {}
    for case, backend.world in worlds:
        if faults := case_faults(backend, case):
            found[case] = faults
    assert found == {}
