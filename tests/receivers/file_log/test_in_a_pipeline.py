"""With the real lanes and storage."""

import json
import threading

import pytest

from acl_lineage_pipeline import Pipeline
from tests.formats.files.support import LINES
from tests.peers.process import wait_until
from tests.support import by_time, config_for, sample_events


def config(directory, sink, *, storage=True, exporter=None, **receiver):
    receiver |= {"include": [str(directory / "app.log*")]}
    return config_for(
        {"openlineage": {"endpoint": sink.url, "timeout": "120s", **(exporter or {})}},
        receivers={"file_log": {"poll_interval": "10ms", **receiver}},
        extensions={"file_storage": {"directory": str(directory / "state")}} if storage else None,
    )


def append(directory, lines):
    with open(directory / "app.log", "ab") as file:
        file.write(b"".join(lines))


def accept_and_flush(pipeline, count):
    wait_until(lambda: pipeline.status()["receivers"]["file_log"]["accepted"] >= count)
    assert pipeline.flush(120)


def test_a_restart_after_a_rotation_delivers_what_was_missed(tmp_path, sink):
    append(tmp_path, [b"INFO up\n", *LINES[:8]])
    with Pipeline.from_dict(config(tmp_path, sink)) as pipeline:
        accept_and_flush(pipeline, 8)
    assert pipeline.status()["receivers"]["file_log"]["ignored"] == 1
    append(tmp_path, LINES[8:15])
    (tmp_path / "app.log").rename(tmp_path / "app.log.1")
    append(tmp_path, LINES[15:])
    with Pipeline.from_dict(config(tmp_path, sink)):
        wait_until(lambda: all(event in sink.events for event in sample_events()))


def test_what_a_stop_cut_short_in_a_memory_queue_is_read_again(tmp_path, sink):
    append(tmp_path, LINES)
    sink.answer = lambda request: 503
    in_memory = {"sending_queue": {"storage": "none"}}
    with Pipeline.from_dict(config(tmp_path, sink, exporter=in_memory)):
        wait_until(lambda: sink.requests)
    sink.answer = lambda request: 201
    with Pipeline.from_dict(config(tmp_path, sink, exporter=in_memory)) as pipeline:
        accept_and_flush(pipeline, 22)
    assert all(event in sink.events for event in sample_events())


def test_a_reload_repeats_nothing_even_with_no_storage_and_facts_in_flight(tmp_path, sink):
    release = threading.Event()
    sink.answer = lambda request: release.wait(120) and 201
    append(tmp_path, LINES[:8])
    with Pipeline.from_dict(config(tmp_path, sink, storage=False)) as pipeline:
        wait_until(lambda: sink.requests)
        pipeline.reload(config(tmp_path, sink, storage=False, poll_interval="20ms"))
        release.set()
        append(tmp_path, LINES[8:])
        accept_and_flush(pipeline, 22)
    assert by_time(sink.events) == sample_events()


@pytest.mark.parametrize(("keep", "dropped"), [([], 2), (["own*"], 1)])
def test_openlineage_events_are_read_among_rows(tmp_path, sink, keep, dropped):
    about = {"_producer": "https://example.com/etl", "_schemaURL": "https://example.com/facet"}
    event = {
        "eventType": "COMPLETE",
        "eventTime": "2026-11-04T00:00:00Z",
        "producer": "https://example.com/etl",
        "run": {"runId": "0" * 8 + "-0000" * 3 + "-" + "0" * 12},
        "job": {"namespace": "etl", "name": "load", "facets": {"owners": about, "code": about}},
    }
    append(tmp_path, [LINES[0], json.dumps(event).encode() + b"\n"])
    with Pipeline.from_dict(config(tmp_path, sink, storage=False, keep_facets=keep)) as pipeline:
        accept_and_flush(pipeline, 2)
    assert pipeline.status()["receivers"]["file_log"]["facets_dropped"] == dropped
    assert ("owners" in by_time(sink.events)[1]["job"].get("facets", {})) == bool(keep)
