"""Recorded Spark and Airflow events a second, through a lossless relay with a stored queue.

One sender posts batches and waits for each answer. The time ends when nginx has every byte.
"""

import http.client
import itertools
import json
import re
import sys
import tempfile
import time
import uuid
from pathlib import Path

from benchmarks.harness import COMMAND, nginx, peak_mb
from tests.peers.process import free_port, listening, running, wait_until
from tests.producers.events import RECORDED, recorded_lines
from tests.support import config_for

EVENTS = 40_000
BATCH = 100
_RUN_ID = re.compile(rb'(?<="runId":) ?"([0-9a-f-]{36})"')


def _events():
    """The recordings over and over, each time as new runs."""
    lines = recorded_lines()
    for turn in itertools.count():
        name = str(turn)
        for line in lines:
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


def _relay(count, *, batch):
    events = list(itertools.islice(_events(), count))
    bodies = [b"[%b]" % b",".join(events[n : n + BATCH]) for n in range(0, count, BATCH)]
    size, port = sum(map(len, events)), free_port()
    with tempfile.TemporaryDirectory() as folder, nginx() as sink:
        queue = {"storage": "file_storage"}
        config = config_for(
            {"openlineage": {"endpoint": sink.url, "batch": batch, "sending_queue": queue}},
            receivers={"openlineage": {"endpoint": f"127.0.0.1:{port}", "keep_facets": ["*"]}},
            extensions={"file_storage": {"directory": f"{folder}/state"}},
        )
        Path(folder, "config").write_text(json.dumps(config))
        command = [*COMMAND, "run", "--config", f"{folder}/config"]
        with running(command, log=f"{folder}/log", ready=lambda: listening(port)) as process:
            connection = http.client.HTTPConnection("127.0.0.1", port)
            began = time.perf_counter()
            for body in bodies:
                _post(connection, body)
            # The sink counts a byte less a request; in a batch each event has a separator.
            expected = size + count if batch else size - count
            wait_until(lambda: time.sleep(0.05) or sink.body_bytes() >= expected, "the sink", 600)
            seconds, peak = time.perf_counter() - began, peak_mb(process.pid)
            cpu = int(Path(f"/proc/{process.pid}/stat").read_text().split()[13]) / 100
        sink.expect(body_bytes=expected)
    print(
        f"sent on {'in batches' if batch else 'one by one':10}  {count / seconds:6,.0f} events/s"
        f"  {size / seconds / 1e6:3.0f} MB/s  {peak:4.0f} MB  {cpu / count * 1e6:4.0f} us each"
    )


def relay(count=EVENTS):
    if not RECORDED.is_dir():
        print("not run: OPENLINEAGE_EVENTS names no folder of recorded events")
        return
    for batch in (False, True):
        _relay(count, batch=batch)


if __name__ == "__main__":
    relay(*map(int, sys.argv[1:]))
