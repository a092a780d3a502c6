"""Neither a stop nor another batch loses the edges that one event erases and another redraws."""

import asyncio
import itertools
import time

import pytest

from acl_lineage_pipeline import records
from acl_lineage_pipeline._model import Bounds, apply, commit
from acl_lineage_pipeline._sync import FactUpdate, Refresh
from acl_lineage_pipeline.errors import Rejected
from acl_lineage_pipeline.exporters.marquez._api import Api
from acl_lineage_pipeline.exporters.marquez._writing import Writer
from tests.backends.described import Producer
from tests.backends.scenario import Edge, deliver, see, started

from .driving import Driver, foreign_run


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


class MovingJob:
    """A job that has written one table, and whose run into another is still to be sent.

    Its runs have different sources, so that the two batches share no dataset that they name.
    """

    def __init__(self, backend):
        world, self.driver = backend.world, Driver(backend)
        self.outputs = [world.pg("a"), world.pg("b")]
        self.sources = [world.pg("orders"), world.pg("refunds")]
        first, second = (
            foreign_run("copy", output, [Edge("id", source, "id")], namespace=world.id)
            for output, source in zip(self.outputs, self.sources, strict=True)
        )
        self.driver.learn([first])
        self.driver.reconcile()  # so that the first table has had a stand-in, and looks for it
        self.driver.send([first], Bounds())
        view, fact = self.driver.view, records.decode(second)
        self.move = FactUpdate(fact, commit(view.records, apply(view.records, fact)), view)
        self.refresh = Refresh((("table", *self.outputs[0]),), view, time.time())


def test_a_batch_on_a_jobs_former_output_does_not_hide_the_stand_in_that_it_is_getting(
    backend, monkeypatch
):
    job, post = MovingJob(backend), Api.post

    async def send_both(exporter):
        others = []

        async def refreshing_before_the_run(api, event):
            if "run" in event and not others:  # the stand-in is drawn, and so is its job still
                others.append(asyncio.create_task(exporter.export_updates([job.refresh])))
                await asyncio.wait(others, timeout=0.5)  # it should not get its turn
            await post(api, event)

        monkeypatch.setattr(Api, "post", refreshing_before_the_run)
        assert await exporter.export_updates([job.move]) == [None]
        assert await others[0] == [None]

    job.driver.call(send_both)
    assert [see(backend, each).sources for each in job.outputs] == [{s} for s in job.sources]


def test_a_run_waits_for_a_batch_that_is_writing_its_jobs_former_output(backend, monkeypatch):
    job, write = MovingJob(backend), Writer.write

    async def send_both(exporter):
        others = []

        async def running_meanwhile(writer):
            if not others:
                others.append(asyncio.create_task(exporter.export_updates([job.move])))
                assert not (await asyncio.wait(others, timeout=0.5))[0]
            await write(writer)

        monkeypatch.setattr(Writer, "write", running_meanwhile)
        assert await exporter.export_updates([job.refresh]) == [None]
        assert await others[0] == [None]

    job.driver.call(send_both)
    assert [see(backend, each).sources for each in job.outputs] == [{s} for s in job.sources]
