"""`acl-lineage run` with `openlineage` receivers, in a process of its own."""

import contextlib
import json
import re
import signal

import httpx
import yaml

from tests.peers.process import running, wait_until
from tests.support import COMMAND

ANY_PORT = {"endpoint": "127.0.0.1:0"}


def to_file(path, encoding="openlineage"):
    return {"path": str(path), "encoding": encoding}


@contextlib.contextmanager
def service(folder, config, stop_signal=signal.SIGTERM):
    """Yield the URL of each `openlineage` receiver, by its id. Leaving drains the queues."""
    path, log = folder / "service.yaml", folder / "service.log"
    path.write_text(yaml.safe_dump(config, sort_keys=False))
    log.write_text("")
    command = [*COMMAND, "run", "--config", path]
    with running(
        command, log=log, ready=lambda: "  ready" in log.read_text(), stop_signal=stop_signal
    ):
        yield dict(re.findall(r"(openlineage[\w/]*)\W+listening .* on (\S+)", log.read_text()))


def post(url, events):
    """Each event, as a mapping or as text, in a request of its own."""
    with httpx.Client(headers={"Content-Type": "application/json"}, trust_env=False) as client:
        for event in events:
            text = event if isinstance(event, bytes) else json.dumps(event)
            answer = client.post(f"{url}/api/v1/lineage", content=text, timeout=120)
            assert answer.status_code == 200, answer.text


@contextlib.contextmanager
def recording(folder):
    """Yield the URL of a lossless relay into `raw.jsonl` in `folder`."""
    config = {
        "receivers": {"openlineage": ANY_PORT | {"keep_facets": ["*"]}},
        "exporters": {"file": to_file(folder / "raw.jsonl")},
        "service": {"pipelines": {"logs": {"receivers": ["openlineage"], "exporters": ["file"]}}},
    }
    with service(folder, config) as urls:
        yield urls["openlineage"]


def recorded(folder):
    return (folder / "raw.jsonl").read_bytes().splitlines()


def planted_in(data):
    return set(re.findall(r"PLANTED_[A-Z_]+", data.decode(errors="replace").upper()))


def all_that_leaves(folder, events):
    """Every byte that is sent, stored or logged when `events` come to a default receiver.

    One pipeline has the three privacy processors. The other does without `physical`, which
    drops most foreign facts whole and so could hide a leak.
    """
    folder.mkdir()
    queue = {"sending_queue": {"storage": "file_storage"}}
    exporters = {
        "file/private": to_file(folder / "private.jsonl") | queue,
        "file/events": to_file(folder / "events.jsonl") | queue,
        "file/rows": to_file(folder / "rows.jsonl", "rows"),
        "catalog": {"path": str(folder / "catalog.db")},
    }
    pipelines = {
        "logs/private": (["sql", "physical", "identity"], ["file/private"]),
        "logs/physical": (["sql", "identity"], ["file/events", "file/rows", "catalog"]),
    }
    config = {
        "receivers": {"openlineage": ANY_PORT},
        "processors": {"sql": None, "physical": None, "identity": None},
        "exporters": exporters,
        "extensions": {"file_storage": {"directory": str(folder / "state")}},
        "service": {
            "extensions": ["file_storage"],
            "pipelines": {
                name: {"receivers": ["openlineage"], "processors": steps, "exporters": ends}
                for name, (steps, ends) in pipelines.items()
            },
        },
    }
    with service(folder, config) as urls:
        post(urls["openlineage"], events)
        written = folder / "events.jsonl"
        wait_until(lambda: written.exists() and written.read_bytes().count(b"\n") == len(events))
    return b"".join(file.read_bytes() for file in folder.rglob("*") if file.is_file())
