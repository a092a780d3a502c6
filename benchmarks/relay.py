"""Recorded Spark and Airflow events a second, through a lossless relay with a stored queue.

One sender posts batches and waits for each answer. The time ends when nginx has every byte.
"""

import http.client
import itertools
import json
import re
import statistics
import sys
import tempfile
import time
import uuid
from pathlib import Path

from benchmarks.harness import COMMANDS, cpu_seconds, nginx, peak_mb
from tests.peers.process import free_port, listening, running, wait_until
from tests.producers.events import RECORDED, recorded_lines

EVENTS = 40_000
BATCH = 100
ROUNDS = 3
_WAYS = {
    "one by one": {"batch": False},
    "in batches": {"batch": True},
    "in batches, all new": {"batch": True, "as_new_jobs": True},
}
_RUN_ID = re.compile(rb'(?<="runId":) ?"([0-9a-f-]{36})"')
_JOB = re.compile(rb'"job": ?\{')


def _events(*, as_new_jobs=False):
    """Yield the recordings over and over, each time as new runs.

    With `as_new_jobs` each turn's jobs have a member that we ignore, so no memo knows their text.
    """
    lines = recorded_lines()
    for turn in itertools.count():
        name = str(turn)
        for line in lines:
            if as_new_jobs:
                line = _JOB.sub(rb'\g<0>"turn":%d,' % turn, line)
            yield _RUN_ID.sub(lambda found, name=name: _new_run_id(found[1], name), line)


def _new_run_id(old, name):
    return f'"{uuid.uuid5(uuid.UUID(old.decode()), name)}"'.encode()


def _post(connection, body):
    while True:
        connection.request(
            "POST", "/api/v1/lineage/batch", body, {"Content-Type": "application/json"}
        )
        answer = connection.getresponse()
        text = answer.read()
        if answer.status != 503:
            assert json.loads(text)["status"] == "success", text
            return
        time.sleep(0.05)


def _relay(count, command, *, batch, as_new_jobs=False):
    events = list(itertools.islice(_events(as_new_jobs=as_new_jobs), count))
    bodies = [b"[%b]" % b",".join(events[n : n + BATCH]) for n in range(0, count, BATCH)]
    size, port = sum(map(len, events)), free_port()
    with tempfile.TemporaryDirectory() as folder, nginx() as sink:
        queue = {"storage": "file_storage"}
        parts = {
            "receivers": {"openlineage": {"endpoint": f"127.0.0.1:{port}", "keep_facets": ["*"]}},
            "exporters": {
                "openlineage": {"endpoint": sink.url, "batch": batch, "sending_queue": queue}
            },
        }
        pipelines = {"logs": {kind: list(components) for kind, components in parts.items()}}
        config = parts | {  # spelled out, so that earlier releases read it too
            "extensions": {"file_storage": {"directory": f"{folder}/state"}},
            "service": {"extensions": ["file_storage"], "pipelines": pipelines},
        }
        Path(folder, "config").write_text(json.dumps(config))
        command = [*command, "run", "--config", f"{folder}/config"]
        with running(command, log=f"{folder}/log", ready=lambda: listening(port)) as process:
            connection = http.client.HTTPConnection("127.0.0.1", port)
            began, cpu_before = time.perf_counter(), cpu_seconds(process.pid)
            for body in bodies:
                _post(connection, body)
            # The sink counts a byte less a request; in a batch each event has a separator.
            expected = size + count if batch else size - count
            wait_until(lambda: time.sleep(0.05) or sink.body_bytes() >= expected, "the sink", 600)
            seconds, peak = time.perf_counter() - began, peak_mb(process.pid)
            cpu = cpu_seconds(process.pid) - cpu_before
        sink.expect(body_bytes=expected)
    return count / seconds, size / seconds / 1e6, peak, cpu / count * 1e6


def relay(count=EVENTS):
    if not RECORDED.is_dir():
        print("not run: OPENLINEAGE_EVENTS names no folder of recorded events")
        return
    for way, options in _WAYS.items():
        rounds = [  # they take turns, so that a busy spell of the machine hits all alike
            {name: _relay(count, command, **options) for name, command in COMMANDS.items()}
            for _ in range(ROUNDS)
        ]
        for name in COMMANDS:
            columns = zip(*(runs[name] for runs in rounds), strict=True)
            rate, megabytes, peak, cpu = map(statistics.median, columns)
            print(
                f"{name + ', ' + way:32}  {rate:6,.0f} events/s"
                f"  {megabytes:3.0f} MB/s  {peak:4.0f} MB  {cpu:4.0f} us of CPU"
            )


if __name__ == "__main__":
    relay(*map(int, sys.argv[1:]))
