"""Two clusters with a `partition_key` each, read from Apache Kafka by one reader and by two.

The topic has two partitions. The first pair of keys hashes to different ones; the second pair
collides, and `partition` parts them. Each event is posted to nginx.
"""

import contextlib
import os
import tempfile
import time
from pathlib import Path

import click

from acl_lineage_pipeline import Pipeline
from tests.peers.kafka import kafka
from tests.peers.process import running, wait_until
from tests.support import config_for

from . import harness

_HASHED = ({"partition_key": "eu"}, {"partition_key": "us"})
_PINNED = ({"partition_key": "eu", "partition": 0}, {"partition_key": "east", "partition": 1})


def fill(broker, topic, clusters, count):
    """Write `count` facts, half through each cluster's first tier."""
    for number, placement in enumerate(clusters):
        settings = {"brokers": [broker.address], "logs": {"topic": topic}, "timeout": 60}
        queue = {"sending_queue": {"queue_size": count}}
        with Pipeline.from_dict(config_for({"kafka": settings | placement | queue})) as first:
            first.submit([harness.write(n) for n in range(number, count, len(clusters))])
            if not first.flush(600):
                raise SystemExit("the first tier did not finish")


def rate(broker, topic, count, readers, delay):
    """Return facts a second from a tenth to nine tenths, and each reader's share of the facts."""
    group = f"{topic}-{readers}-{delay}"
    receiver = {"brokers": [broker.address], "group_id": group, "logs": {"topics": [topic]}}
    with contextlib.ExitStack() as stack:
        sinks = [stack.enter_context(harness.nginx(delay)) for _ in range(readers)]
        for sink in sinks:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            exporter = {"endpoint": sink.url, "sending_queue": {"queue_size": 1000}}
            receivers = {"kafka": receiver | {"client_id": folder.name, "heartbeat_interval": 0.2}}
            config = harness.config_file(folder, exporter, receivers=receivers)
            command = [*harness.COMMAND, "run", "--config", config]
            stack.enter_context(running(command, log=folder / "log", ready=lambda: True))

        def arrived():
            return sum(sink.count() for sink in sinks)

        wait_until(lambda: list(broker.shares(group).values()) == [2 // readers] * readers)
        wait_until(lambda: arrived() >= count * 0.1, "a tenth", 600)
        before, start = arrived(), time.perf_counter()
        if before > count // 2:
            raise SystemExit("most facts arrived before the group had formed: use more")
        while (after := arrived()) < count * 0.9:
            time.sleep(0.1)
        seconds = time.perf_counter() - start
        wait_until(lambda: arrived() >= count, "the last fact", 600)
        if arrived() != count or not all(sink.count() > count / 10 for sink in sinks):
            raise SystemExit(f"the readers sent {[sink.count() for sink in sinks]} of {count}")
        return (after - before) / seconds, [sink.count() / count for sink in sinks]


@click.command(help=__doc__)
@click.option("--facts", default=60_000, show_default=True, help="A third for the slow sink.")
def main(facts):
    print(f"{os.cpu_count()} cores, shared by the readers, the broker and nginx")
    with tempfile.TemporaryDirectory() as folder, kafka(folder) as broker:
        for name, clusters, delay, count in (
            ("hashed keys", _HASHED, 0.0, facts),
            ("hashed keys", _HASHED, 0.02, facts // 3),
            ("pinned keys", _PINNED, 0.02, facts // 3),
        ):
            fill(broker, topic := broker.new_topic(2), clusters, count)
            for readers in (1, 2):
                speed, shares = rate(broker, topic, count, readers, delay)
                print(
                    f"{name}, sink delay {delay * 1000:2.0f} ms, readers {readers}: "
                    f"{speed:7,.0f} facts/s, shared {' + '.join(f'{s:.0%}' for s in shares)}",
                    flush=True,
                )


if __name__ == "__main__":
    main()
