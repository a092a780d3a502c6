import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from acl_lineage_pipeline import ConfigError, Pipeline
from acl_lineage_pipeline._delivery.admission import Commit
from acl_lineage_pipeline.otlp import encode_request
from acl_lineage_pipeline.receivers.file_log import FileLogReceiver
from acl_lineage_pipeline.testing import dataset, write
from tests.peers.process import free_port, listening, wait_until
from tests.support import SAMPLE, balanced, config_for, running_sink, sample_facts, sample_rows

PROTOBUF = {"Content-Type": "application/x-protobuf"}


def config(url, *, port=0, processors=None, **settings):
    receivers = {"otlp": {"protocols": {"http": {"endpoint": f"127.0.0.1:{port}"}}}}
    exporters = {"openlineage": {"endpoint": url, **settings}}
    return config_for(exporters, receivers=receivers, processors=processors)


def address(pipeline):
    return f"http://{pipeline.status()['receivers']['otlp']['endpoints']['http']}/v1/logs"


def books(pipeline):
    return pipeline.status()["exporters"]["openlineage"]


@pytest.mark.parametrize("stored", [False, True])
def test_100_reloads_under_load_lose_nothing(sink, tmp_path, stored):
    def version(number):
        processors = {"sql": {"mode": ("normalize", "drop")[number % 2]}}
        queue = {"num_consumers": 1 + number % 7, "storage": "file_storage" if stored else "none"}
        made = config(sink.url, processors=processors, timeout=60 + number, sending_queue=queue)
        made["extensions"] = {"file_storage": {"directory": tmp_path}}
        made["service"]["extensions"] = ["file_storage"]
        return made

    acknowledged, reloading = [], True

    def load(url):
        with httpx.Client() as client:  # one connection throughout: the listener stays open
            while reloading:
                facts = [write(dataset(f"c.s.t{n % 3}", "id")) for n in range(6)]
                body = encode_request(facts, "proto")
                if client.post(url, content=body, headers=PROTOBUF, timeout=60).is_success:
                    acknowledged.extend(facts)

    with Pipeline.from_dict(version(0)) as pipeline, ThreadPoolExecutor() as threads:
        sender = threads.submit(load, address(pipeline))
        try:
            for number in range(1, 101):
                wait_until(lambda n=number: len(acknowledged) >= 6 * n or sender.done())
                pipeline.reload(version(number))
        finally:
            reloading = False
        sender.result()
        assert pipeline.flush(120)
        assert pipeline.status()["config"] == {"reloads": 100, "error": None}
        assert books(pipeline)["sent"] == books(pipeline)["events"] == len(acknowledged)
    for table in ("c.s.t0", "c.s.t1", "c.s.t2"):
        arrived = [e["run"]["runId"] for e in sink.events if e["outputs"][0]["name"] == table]
        assert arrived == [fact.run_id for fact in acknowledged if fact.target.name == table]


def test_a_bad_config_leaves_the_running_one(sink, tmp_path):
    file = tmp_path / "config.yaml"
    file.write_text(json.dumps(config(sink.url)))
    with Pipeline.from_yaml(file) as pipeline:
        file.write_text("exporter: {}")
        with pytest.raises(ConfigError):
            pipeline.reload()
        assert "did you mean `exporters`" in pipeline.status()["config"]["error"]
        pipeline.submit(sample_rows())
        file.write_text(json.dumps(config(sink.url)))
        pipeline.reload()
        assert pipeline.flush()
        assert pipeline.status()["config"] == {"reloads": 1, "error": None}
    assert len(sink.events) == 22


def test_a_reload_that_fails_half_way_is_undone(sink):
    port = free_port()
    with socket.create_server(("127.0.0.1", 0)) as taken, running_sink() as other:
        wrong = config(other.url, port=taken.getsockname()[1])
        with Pipeline.from_dict(config(sink.url, port=port)) as pipeline:
            with pytest.raises(ConfigError, match="receivers::otlp"):
                pipeline.reload(wrong)
            body = encode_request(sample_facts(), "proto")
            assert httpx.post(address(pipeline), content=body, headers=PROTOBUF).is_success
            assert pipeline.flush()
    assert (len(sink.events), other.requests) == (22, [])


def test_a_changed_receiver_moves_and_keeps_its_counters(sink):
    first, second = free_port(), free_port()
    with Pipeline.from_dict(config(sink.url, port=first)) as pipeline:
        body = encode_request(sample_facts(), "proto")
        httpx.post(address(pipeline), content=body, headers=PROTOBUF)
        pipeline.reload(config(sink.url, port=second))
        assert (listening(first), listening(second)) == (False, True)
        assert pipeline.status()["receivers"]["otlp"]["accepted"] == 22


def test_a_new_backend_gets_the_live_definitions_and_the_same_one_does_not(sink):
    with running_sink() as new, Pipeline.from_dict(config(sink.url)) as pipeline:
        pipeline.submit(sample_rows())
        pipeline.reload(config(sink.url, timeout=9))
        assert pipeline.flush()
        pipeline.reload(config(new.url))
        assert pipeline.flush()
        assert books(pipeline)["bootstrap"] == "sent 8"
    assert (len(sink.events), len(new.events)) == (22, 8)
    [orders] = [e["dataset"] for e in new.events if e["dataset"]["name"] == "shop.main.orders"]
    assert orders["facets"]["tags"]["tags"] == []


def test_queued_facts_pass_a_tightened_filter_before_they_leave(sink):
    patient = {"retry_on_failure": {"max_retries": 1000, "max_interval": "50ms"}}
    with (
        running_sink(lambda request: 503) as down,
        Pipeline.from_dict(config(down.url, **patient)) as pipeline,
    ):
        pipeline.submit(sample_rows())
        strict = {"physical": None, "identity": None, "sql": None}
        pipeline.reload(config(sink.url, processors=strict, **patient))
        assert pipeline.flush()
        assert balanced(books(pipeline))
        assert books(pipeline)["skipped"] == 5
    sent = json.dumps(sink.events)
    assert "dbt.profiles" in sent
    assert not [secret for secret in ("pg.prod", "svc-etl", "4711") if secret in sent]


def test_a_removed_exporter_keeps_its_books_in_the_status(sink):
    release = threading.Event()
    with running_sink(lambda request: release.wait(60) and 201) as hanging:
        both = {
            "openlineage": {"endpoint": sink.url},
            "openlineage/old": {"endpoint": hanging.url, "timeout": 60},
        }
        with Pipeline.from_dict(config_for(both)) as pipeline:
            pipeline.submit(sample_rows())
            pipeline.reload(config_for({"openlineage": both["openlineage"]}))
            old = pipeline.status()["exporters"]["openlineage/old"]
        release.set()
    assert (old["retired"], old["lost_stopped"]) == (True, 22)


def test_a_change_of_storage_needs_a_restart(sink, tmp_path):
    exporters = {"openlineage": {"endpoint": sink.url}}
    stored = config_for(exporters, extensions={"file_storage": {"directory": tmp_path}})
    with Pipeline.from_dict(config_for(exporters)) as pipeline:
        with pytest.raises(ConfigError, match="needs a restart"):
            pipeline.reload(stored)
        assert pipeline.submit(sample_rows()) == 22


def test_a_first_start_does_not_refill_with_what_it_has_just_read(sink, tmp_path):
    for attempt in range(5):
        made = config_for(
            {"openlineage": {"endpoint": sink.url}},
            receivers={"file_log": {"include": [SAMPLE]}},
            extensions={"file_storage": {"directory": tmp_path / str(attempt)}},
        )
        with Pipeline.from_dict(made) as pipeline:
            wait_until(lambda: books(pipeline)["sent"] >= 22)
            assert pipeline.flush()
            assert books(pipeline)["events"] == 22


def test_a_renamed_pipeline_keeps_its_definitions_and_sends_none_again(sink, tmp_path):
    def named(name, url):
        made = config_for(
            {"openlineage": {"endpoint": url}}, extensions={"file_storage": {"directory": tmp_path}}
        )
        made["service"]["pipelines"] = {name: made["service"]["pipelines"]["logs"]}
        return made

    with Pipeline.from_dict(named("logs", sink.url)) as pipeline:
        pipeline.submit(sample_rows())
        pipeline.reload(named("logs/new", sink.url))
        pipeline.submit(write(dataset("c.s.t", "id")))
        assert pipeline.flush()
    with running_sink() as new, Pipeline.from_dict(named("logs/new", new.url)) as pipeline:
        assert pipeline.flush()
    assert (len(sink.events), len(new.events)) == (23, 8)


def test_a_reload_during_the_commit_of_a_files_facts_repeats_none(sink, tmp_path, monkeypatch):
    committing, stopped = threading.Event(), threading.Event()
    write, stop = Commit.write, FileLogReceiver.stop

    def slow_write(*arguments):
        committing.set()
        stopped.wait(60)
        write(*arguments)

    async def noted_stop(receiver):
        await stop(receiver)
        stopped.set()

    monkeypatch.setattr(Commit, "write", slow_write)
    monkeypatch.setattr(FileLogReceiver, "stop", noted_stop)
    file = tmp_path / "facts.jsonl"

    def version(number):
        return config_for(
            {"openlineage": {"endpoint": sink.url}},
            receivers={"file_log": {"include": [file], "poll_interval": f"{number}0ms"}},
            extensions={"file_storage": {"directory": tmp_path / "state"}},
        )

    with Pipeline.from_dict(version(1)) as pipeline:
        file.write_text(SAMPLE.read_text())  # only now: the start itself waits for the store
        assert committing.wait(60)
        pipeline.reload(version(2))
        with file.open("a") as appended:
            appended.write(json.dumps(sample_rows()[0]) + "\n")
        wait_until(lambda: len(sink.events) >= 23)
        assert pipeline.flush()
        assert (len(sink.events), pipeline.status()["receivers"]["file_log"]["accepted"]) == (
            23,
            23,
        )


def test_a_changed_file_log_and_status_go_on_where_they_were(sink, tmp_path):
    file, port = tmp_path / "facts.jsonl", free_port()
    file.write_text(SAMPLE.read_text())

    def version(number):
        status = {"endpoint": f"127.0.0.1:{port}", "max_connections": 10 + number}
        file_log = {"include": [file], "poll_interval": f"{number}0ms", "storage": "file_storage"}
        return config_for(
            {"openlineage": {"endpoint": sink.url}},
            receivers={"file_log": file_log},
            extensions={"file_storage": {"directory": tmp_path / "state"}, "status": status},
        )

    with Pipeline.from_dict(version(1)) as pipeline:
        for number in (2, 3):
            pipeline.reload(version(number))
        with file.open("a") as appended:
            appended.write(json.dumps(sample_rows()[0]) + "\n")
        wait_until(lambda: len(sink.events) >= 23)
        assert pipeline.flush()
        status = httpx.get(f"http://127.0.0.1:{port}/status").json()
    assert status["exporters"]["openlineage"]["events"] == 23
