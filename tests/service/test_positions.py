"""A receiver's saved position across reloads."""

import asyncio

import attrs
import pytest

from acl_lineage_pipeline._config.model import Spec
from acl_lineage_pipeline.component import Receiver, Watermark
from tests.delivery.rig import Backend, exporter, holding, runs


@attrs.define(eq=False)
class Topic:
    facts: list
    committed: int = 0
    left_at: list = attrs.Factory(list)


@attrs.frozen
class ReaderConfig:
    topic: Topic
    version: int


class Reader(Receiver):
    """Like a Kafka consumer, it goes on from where its forerunner had read to, if it knows."""

    shares_source = True

    async def start(self):
        self._task = asyncio.create_task(self._read(self.config.topic))

    async def _read(self, topic):
        marks = Watermark(lambda position: setattr(topic, "committed", position))
        start = self.context.memory.get("read", topic.committed)
        for position, fact in enumerate(topic.facts[start:], start + 1):
            await self.intake.submit([fact], done=marks.track(position))
            self.context.memory["read"] = position

    async def stop(self):
        self._task.cancel()

    async def shutdown(self):
        self.config.topic.left_at.append(self.config.topic.committed)


def reader(topic, version=1):
    return [Spec("receivers", "reader", Reader, ReaderConfig(topic, version))]


@pytest.mark.parametrize("version", [1, 2], ids=["receiver kept", "receiver changed"])
def test_facts_that_a_renamed_exporter_lost_are_read_again(rig, version):
    topic, old = Topic(runs(3)), holding()
    rig.start(exporter(old), receivers=reader(topic))
    rig.answer(old, 1)
    rig.reload({"b": exporter(new := Backend())}, receivers=reader(topic, version))
    assert rig.counts("a") == {"sent": 1, "lost_stopped": 2} and topic.left_at == [1]
    assert new.got == [2, 3] and topic.committed == 3


def test_a_receiver_that_shares_its_source_drains_before_it_leaves(rig, stored):
    topic = Topic(runs(10))
    settings = exporter(backend := Backend(seconds_a_fact=1), stored=stored, serial=True)
    rig.start(settings, receivers=reader(topic))
    assert rig.pipeline()["state"] == "partial"
    rig.reload(settings, receivers=reader(topic, 2))
    assert len(backend.got) == 10 and topic.left_at == [10]
