"""A host program that runs the plugins of release 0.1.0, and reports what they saw."""

import contextlib
import sys

from acl_lineage_pipeline import Pipeline
from acl_lineage_pipeline._sink import running_sink

ENTRY_POINTS = """
[acl_lineage_pipeline.receivers]
bookmark = tests.compat.plugins:BookmarkReceiver
[acl_lineage_pipeline.processors]
rebuilding = tests.compat.plugins:RebuildingProcessor
[acl_lineage_pipeline.exporters]
definitions = tests.compat.plugins:DefinitionsExporter
serial = tests.compat.plugins:SerialExporter
posting = tests.compat.plugins:PostingExporter
[acl_lineage_pipeline.extensions]
vault = tests.compat.plugins:VaultExtension
watching = tests.compat.plugins:WatchingExtension
"""
COUNTERS = ("events", "sent", "skipped", "rejected", "lost_retries")


@contextlib.contextmanager
def installed(folder):
    metadata = folder / "released_plugins-1.0.dist-info"
    metadata.mkdir(exist_ok=True)
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: released-plugins\nVersion: 1")
    (metadata / "entry_points.txt").write_text(ENTRY_POINTS)
    sys.path.append(str(folder))
    try:
        yield
    finally:
        sys.path.remove(str(folder))


def host(folder, facts):
    """Run the file `facts` through every plugin, with a store in `folder`."""
    notes = {}
    with installed(folder), running_sink() as sink:
        config = _config(folder, facts, sink.url)
        with Pipeline.from_dict(config, objects={"notes": notes}) as pipeline:
            assert pipeline.flush(120)
            status = pipeline.status()
    return {
        "definitions": notes.get("definitions", []),
        "serial": notes.get("serial", []),
        "watching": sorted(notes.get("watching", [])),
        "posting": sorted(request.json["text"] for request in sink.accepted),
        "keys": sorted({request.headers["Authorization"] for request in sink.accepted}),
        "withheld": status["processors"]["rebuilding"]["failed"],
        "counters": {
            name: {counter: books[counter] for counter in COUNTERS}
            for name, books in status["exporters"].items()
        },
    }


def _config(folder, facts, url):
    quick = {"retry_on_failure": {"initial_interval": 0.001}}
    parts = {
        "receivers": {"bookmark": {"path": str(facts)}},
        "processors": {"rebuilding": None},
        "exporters": {
            "definitions": quick | {"sending_queue": {"storage": "file_storage"}},
            "serial": quick,
            "posting": quick
            | {"endpoint": url, "auth": {"secret": {"service": "vault", "name": "chat"}}},
        },
    }
    extensions = {
        "file_storage": {"directory": str(folder / "state"), "fsync": False},
        "vault": None,
        "watching": None,
    }
    pipelines = {"logs": {kind: list(components) for kind, components in parts.items()}}
    service = {"extensions": list(extensions), "pipelines": pipelines}
    return parts | {"extensions": extensions, "service": service}
