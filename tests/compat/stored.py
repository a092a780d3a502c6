"""What release 0.1.0 stored and answered, for tests that later releases still open it."""

import contextlib
import json
import sqlite3
from pathlib import Path

RELEASED = Path(__file__).with_name("released")
#: The sample facts. The catalog has them all; the store has read the first `READ`.
FACTS = RELEASED / "facts.jsonl"
READ = 20
#: By line: what the stored queue's backend rejected, and what still waits for it.
DEAD_LETTERS, QUEUED = (10, 11), (15, 16, 17, 18, 19, 20)


def answers(name):
    return json.loads((RELEASED / f"{name}.json").read_text(encoding="utf-8"))


def restore(name, path):
    """Make the database `name` ("catalog" or "store") at `path`, and return the path."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with contextlib.closing(sqlite3.connect(path)) as database:
        database.executescript((RELEASED / f"{name}.sql").read_text(encoding="utf-8"))
    return path


def store_config(folder, url):
    """The config that the store was made with. It reads `folder`/facts.jsonl."""
    parts = {
        "receivers": {"file_log": {"include": [str(folder / "facts.jsonl")]}},
        "processors": {"sql": None},
        "exporters": {
            "openlineage": {"endpoint": url, "sending_queue": {"storage": "file_storage"}},
            "catalog": {"path": str(folder / "beside.db")},
        },
    }
    pipelines = {"logs": {kind: list(components) for kind, components in parts.items()}}
    extensions = {"file_storage": {"directory": str(folder / "state")}}
    service = {"extensions": list(extensions), "pipelines": pipelines}
    return parts | {"extensions": extensions, "service": service}
