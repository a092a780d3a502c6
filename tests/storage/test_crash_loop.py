"""A stored fact that ends the process becomes a dead letter."""

import json
import os
import subprocess
import sys

from acl_lineage_pipeline._delivery.crash_guard import REASON, CrashGuard
from acl_lineage_pipeline._storage import codec
from acl_lineage_pipeline.records import encode_row
from tests.delivery.rig import Backend, down, exporter, holding, run, runs
from tests.service import plugins
from tests.storage.support import sql
from tests.support import config_for

# Each start is a fork, which saves the imports.
STARTS = """
import os, sys
from acl_lineage_pipeline._cli import main, send
for facts in sys.argv[2:]:
    if not os.fork():
        main(["send", facts, "--config", sys.argv[1]])
    print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
"""


def test_a_fact_that_crashes_every_start_costs_no_other(tmp_path):
    plugins.install(tmp_path)
    sent, config = tmp_path / "sent", tmp_path / "config.yaml"
    settings = {"dies_of": 7, "log": str(sent), "sending_queue": {"storage": "file_storage"}}
    storage = {"file_storage": {"directory": str(tmp_path / "state"), "fsync": False}}
    config.write_text(json.dumps(config_for({"deadly": settings}, extensions=storage)))
    facts, nothing = tmp_path / "facts.jsonl", tmp_path / "nothing.jsonl"
    facts.write_bytes(b"\n".join(map(encode_row, runs(20))))
    nothing.touch()
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), os.getcwd()])}
    command = [sys.executable, "-c", STARTS, config, facts, *[nothing] * 5]
    starts = subprocess.run(command, env=environment, capture_output=True, check=True)
    exits = list(map(int, starts.stdout.split()))
    assert exits == [plugins.DEATH] * 5 + [1]
    assert sql(tmp_path / "state", "SELECT reason FROM dead_letters") == [(REASON,)]
    assert set(map(int, sent.read_text().split())) == set(range(1, 21)) - {7}


def crash_and_start(rig, monkeypatch, exporters):
    with monkeypatch.context() as patch:
        patch.setattr(CrashGuard, "stop", lambda guard: None)
        rig.start(exporters)


def test_crashes_during_an_outage_blame_no_fact(rig, monkeypatch):
    rig.start(exporter(Backend(down), stored=True))
    rig.submit(*runs(3))
    for _ in range(8):
        crash_and_start(rig, monkeypatch, exporter(Backend(down), stored=True))
    crash_and_start(rig, monkeypatch, exporter(backend := holding(), stored=True))
    for seq in (1, 2, 3):
        assert list(backend.held) == [seq]
        rig.answer(backend, seq)
    rig.submit(*runs(2, start=4))
    assert list(backend.held) == [4, 5] and not rig.letters()


def test_a_backend_that_hangs_does_not_keep_the_others_under_watch(rig, monkeypatch):
    def both(first, second):
        return {"a": exporter(first, stored=True), "b": exporter(second, stored=True)}

    rig.start(both(Backend(down), Backend(down)))
    rig.submit(*runs(3))
    crash_and_start(rig, monkeypatch, both(Backend(down), Backend(down)))
    crash_and_start(rig, monkeypatch, both(holding(), other := Backend()))
    rig.advance(61)
    assert other.got == [1, 2, 3]


def test_a_stored_fact_over_todays_limits_becomes_a_dead_letter_and_stays_one(rig):
    rig.start(exporter(Backend(down), stored=True))
    rig.submit(*runs(2))
    rig.stop()
    huge = codec.encode(run(1, "n" * 160_000))
    sql(rig.directory, "UPDATE queue SET body = ? WHERE id = (SELECT min(id) FROM queue)", huge)
    rig.start(exporter(backend := Backend(), stored=True))
    rig.retry_letters()
    assert backend.got == [2] and "max_name_length" in rig.letters()[0]["reason"]
