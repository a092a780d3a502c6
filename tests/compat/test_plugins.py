"""Plugins that were written for release 0.1.0 run unchanged."""

import json
import uuid

from .hosting import host
from .stored import FACTS, answers


def test_they_are_given_what_that_release_gave_them(tmp_path):
    assert host(tmp_path, FACTS) == answers("plugins")


def test_a_receiver_finds_its_own_state_after_a_restart(tmp_path):
    assert host(tmp_path, FACTS)["serial"]
    assert host(tmp_path, FACTS)["serial"] == []


def test_they_never_see_a_sixth_event_type(tmp_path):
    def dataset(name):
        return {"namespace": "postgres://pg.prod:5432", "name": name}

    job = {"job": {"namespace": "spark", "name": "nightly"}}
    run = job | {"run": {"runId": str(uuid.UUID(int=1, version=4))}}
    events = [
        run | {"eventType": "START", "inputs": [dataset("raw")], "outputs": [dataset("clean")]},
        run | {"eventType": "RUNNING"},
        run | {"eventType": "OTHER"},
        run | {"eventType": "COMPLETE"},
        job | {"inputs": [dataset("clean")], "outputs": [dataset("report")]},
        {"dataset": dataset("described")},
    ]
    lines = [
        json.dumps(event | {"eventTime": f"2026-01-01T09:00:0{n}Z", "producer": "https://spark"})
        for n, event in enumerate(events)
    ]
    (tmp_path / "events.jsonl").write_text("\n".join(lines))
    seen = host(tmp_path, tmp_path / "events.jsonl")
    assert seen["withheld"] == 0
    assert seen["posting"] == ["defined described", "ran clean"]
    assert [text for text, _ in seen["serial"]] == ["ran clean", "defined described"]
    counted = {"events": 6, "sent": 2, "skipped": 4, "rejected": 0, "lost_retries": 0}
    assert seen["counters"] == dict.fromkeys(["definitions", "serial", "posting"], counted)
    assert {text.split()[0] for _, text in seen["watching"]} == {"defined", "ran"}
