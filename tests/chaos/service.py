"""`acl-lineage run` in a process of its own, and a sender that keeps count of its 200s."""

import contextlib
import http.client
import json
import os
import re
import subprocess
import time
from pathlib import Path

import yaml

from tests.chaos import load
from tests.chaos.backend import closed_port
from tests.peers.process import wait_until
from tests.support import COMMAND, balanced, config_for

FULL = os.environ.get("ACL_LINEAGE_CHAOS") == "full"
PATIENCE = 3000 if FULL else 240
QUICK_RETRIES = {"initial_interval": "10ms", "max_interval": "200ms"}


def stored(url, *, queue=None, **settings):
    """An exporter's settings. The long timeout keeps a loaded machine from causing repeats."""
    queue = {"storage": "file_storage", **(queue or {})}
    usual = {"timeout": "120s", "retry_on_failure": QUICK_RETRIES, "sending_queue": queue}
    return {"endpoint": url} | usual | settings


class Process:
    def __init__(self, directory, ports):
        self.state = directory / "state"
        self.config = directory / "config.yaml"
        self.log = directory / "service.log"
        self.acknowledged = 0
        """Facts 0 to this, not included, have had a 200."""
        self.storage = {}
        """More settings of `file_storage`."""
        self.varied = False
        self.parent = None
        """If set, a `forks.Parent` that starts it."""
        self._otlp, self._status = ports
        self._child = None

    @property
    def pid(self):
        return self._child.pid

    def configure(self, exporters, **service):
        config = config_for(
            exporters,
            receivers={"otlp": {"protocols": {"http": {"endpoint": f"127.0.0.1:{self._otlp}"}}}},
            processors={"sql": None},
            extensions={
                "file_storage": {"directory": str(self.state), **self.storage},
                "status": {"endpoint": f"127.0.0.1:{self._status}"},
            },
            **service,
        )
        self.config.with_suffix(".new").write_text(yaml.safe_dump(config))
        self.config.with_suffix(".new").replace(self.config)
        return self

    def spawn(self):
        with self.log.open("wb") as log:
            words = ["run", "--config", str(self.config)]
            if self.parent:
                self._child = self.parent.spawn(words, self.log)
            else:
                self._child = subprocess.Popen([*COMMAND, *words], stdout=log, stderr=log)

    def start(self):
        self.spawn()

        def is_ready():
            assert self._child.poll() is None, self.log.read_text()
            return "  ready" in self.log.read_text()

        wait_until(is_ready, "the service to start", PATIENCE)

    def kill(self):
        if self._child:
            self._child.kill()
            self._child.wait()

    def signal(self, number):
        self._child.send_signal(number)

    def begin_resend(self):
        """Ask for a resend, and do not wait for its end."""
        connection = http.client.HTTPConnection("127.0.0.1", self._status, timeout=0.1)
        with contextlib.closing(connection), contextlib.suppress(TimeoutError):
            connection.request("POST", "/resend", headers={"X-Acl-Lineage": "1"})
            assert connection.getresponse().status == 200

    def terminate(self):
        self._child.terminate()
        return self._child.wait(PATIENCE)

    def memory(self, measure):
        """`VmRSS` or `VmHWM`, in MB."""
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(re.search(rf"{measure}:\s*(\d+)", status)[1]) * 1024 / 1e6

    def status(self):
        status = json.loads(_call(self._status, "GET", "/status")[1])
        assert all(map(balanced, status["exporters"].values())), status
        return status

    def books(self, exporter="openlineage"):
        return self.status()["exporters"][exporter]

    def drain(self, *exporters):
        def is_empty():
            time.sleep(0.1)
            return not any(self.books(name)["queue_fill"] for name in exporters or ["openlineage"])

        wait_until(is_empty, "the queue to drain", PATIENCE)

    def offer(self, count):
        """Post the next facts once. The status, or `None` if there was no answer."""
        body = load.request(range(self.acknowledged, self.acknowledged + count), self.varied)
        try:
            response, text = _call(self._otlp, "POST", "/v1/logs", body)
        except (OSError, http.client.HTTPException):
            return None
        if response.status == 200:
            assert b"rejected" not in text, text
            self.acknowledged += count
        else:
            assert response.status == 503 and response.getheader("Retry-After"), text
        return response.status

    def send(self, count, batch=100):
        """As an OTLP sender does: each request again, until it has a 200."""
        for start in range(0, count, batch):
            size = min(batch, count - start)
            wait_until(lambda size=size: self.offer(size) == 200, "a 200", PATIENCE)

    def send_until_refused(self, at_most, batch=100):
        while (status := self.offer(batch)) == 200:
            assert self.acknowledged <= at_most
        assert status == 503


def _call(port, method, path, body=None):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE)
    with contextlib.closing(connection):
        connection.request(method, path, body, {"Content-Type": "application/json"})
        response = connection.getresponse()
        return response, response.read()


@contextlib.contextmanager
def process_in(directory):
    with closed_port() as otlp, closed_port() as status:  # held, so that restarts find them free
        process = Process(directory, (otlp, status))
        try:
            yield process
        finally:
            process.kill()


def assert_complete(backend, count):
    assert backend.missing(count) == []
    assert (backend.out_of_order, backend.stale(), backend.altered) == ([], [], [])
