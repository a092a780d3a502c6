"""One instance against two, reading a topic on Apache Kafka and posting each event to nginx."""

import contextlib
import json
import os
import tempfile
import time
from pathlib import Path

import click

from tests.peers.kafka import kafka
from tests.peers.process import running, wait_until

from . import harness

_PARTITIONS = 4  # of the 200 tables, each stays in one


def rate(broker, topic, count, instances, delay):
    """Facts a second, while every instance has its share and until nine tenths have arrived."""
    group = f"{instances}-{delay}"
    receiver = {
        "brokers": [broker.address],
        "group_id": group,
        "logs": {"topics": [topic]},
    }
    with harness.nginx(delay) as sink, contextlib.ExitStack() as stack:
        exporter = {"endpoint": sink.url, "sending_queue": {"queue_size": 1000}}
        processes = []
        for number in range(instances):
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            receivers = {"kafka": receiver | {"client_id": str(number)}}
            config = harness.config_file(folder, exporter, receivers=receivers)
            command = [*harness.COMMAND, "run", "--config", config]
            processes.append(
                stack.enter_context(running(command, log=folder / "log", ready=lambda: True))
            )
        shares = [_PARTITIONS // instances] * instances
        wait_until(lambda: list(broker.shares(group).values()) == shares, "the group")
        messages = [
            (number % _PARTITIONS, json.dumps(row).encode())
            for number, row in enumerate(harness.writes(count))
        ]
        broker.write(topic, messages)
        # Timed from the end of the writing, which competes for the cores.
        before, start = sink.count(), time.perf_counter()
        if before > count // 2:
            raise SystemExit("most facts arrived while they were being written: use more")
        while (arrived := sink.count()) < count * 0.9:
            if any(process.poll() is not None for process in processes):
                raise SystemExit("an instance has exited")
            time.sleep(0.1)
        seconds = time.perf_counter() - start
        wait_until(lambda: broker.committed(topic, group) == count, "the last commit", 600)
        sink.expect(posts=count)
        return (arrived - before) / seconds, max(harness.peak_mb(p.pid) for p in processes)


@click.command(help=__doc__)
@click.option("--facts", default=60_000, show_default=True, help="A third for the slow sink.")
def main(facts):
    print(f"{os.cpu_count()} cores, shared by the instances, the broker and nginx")
    with tempfile.TemporaryDirectory() as folder, kafka(folder) as broker:
        for delay, count in ((0.0, facts), (0.02, facts // 3)):
            rates = []
            for instances in (1, 2):
                speed, memory = rate(broker, broker.new_topic(_PARTITIONS), count, instances, delay)
                rates.append(speed)
                print(
                    f"sink delay {delay * 1000:2.0f} ms, instances {instances}: {speed:7,.0f} "
                    f"facts/s ({speed / rates[0]:.2f}x), at most {memory:.0f} MB each",
                    flush=True,
                )


if __name__ == "__main__":
    main()
