"""A stop between an event that erases a job's edges and the one that redraws them loses none."""

import itertools

import pytest

from acl_lineage_pipeline.errors import Rejected
from acl_lineage_pipeline.exporters.marquez._api import Api
from tests.backends.described import Producer
from tests.backends.scenario import Edge, deliver, see, started


@pytest.mark.parametrize("stop_after", [1, 2])
@pytest.mark.parametrize("kind", ["a START", "another output", "a failure"])
def test_a_second_try_finds_the_edges_that_the_first_erased(backend, monkeypatch, kind, stop_after):
    producer = Producer(backend.world)
    elsewhere = producer.end(2)
    elsewhere["outputs"][0]["name"] += "_2"
    events = {
        "a START": [producer.start(2)],
        "another output": [producer.start(2), elsewhere],
        "a failure": [producer.end(2, "FAIL") | {"inputs": [], "outputs": []}],
    }[kind]
    deliver(backend, [producer.end(1)])
    post, posts = Api.post, itertools.count()

    async def stopping(api, event):
        if next(posts) >= stop_after:
            raise Rejected("stopped")
        await post(api, event)

    with monkeypatch.context() as patch, started(backend) as submit:
        patch.setattr(Api, "post", stopping)
        submit(events)
    deliver(backend, events)
    assert see(backend, producer.clean).sources == {producer.raw}


def test_a_drop_in_a_backlog_ends_the_edges_of_the_run_before_it(backend):
    world, table = backend.world, backend.world.virtual("shop.main.t")
    old, new = (Edge("id", world.pg(name), "id") for name in ("old", "new"))
    first_life = [world.define(table, ["id"]), world.run("first", table, [old]), world.drop(table)]
    deliver(backend, [*first_life, world.run("second", table, [new])])
    assert see(backend, table).sources == {new.source}
