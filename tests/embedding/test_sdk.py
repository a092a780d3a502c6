"""Also run against the oldest and the newest SDK, so it imports nothing from `tests`."""

import json
import logging
import os
import subprocess
import sys
import threading
import time

import pytest
from opentelemetry import context
from opentelemetry.sdk.resources import Resource

from acl_lineage_pipeline import Pipeline
from acl_lineage_pipeline._net.sink import running_sink
from acl_lineage_pipeline.errors import InvalidFact
from acl_lineage_pipeline.exporters.openlineage import OpenLineageExporter
from acl_lineage_pipeline.openlineage import render
from acl_lineage_pipeline.records import encode_payload
from acl_lineage_pipeline.sdk import LineageLogExporter, LineageLogProcessor, emit_row
from acl_lineage_pipeline.testing import sample_facts

try:
    from opentelemetry.sdk.logs import LoggerProvider
    from opentelemetry.sdk.logs.export import BatchLogRecordProcessor
except ImportError:
    from opentelemetry.sdk._logs import LoggerProvider
    from opentelemetry.sdk._logs.export import BatchLogRecordProcessor


def config(url, **settings):
    return {
        "exporters": {"openlineage": {"endpoint": url, **settings}},
        "processors": {"sql": {"mode": "keep"}},
    }


class Host:
    def __init__(self, url, **settings):
        self.pipeline = Pipeline.from_dict(config(url, **settings))
        self.provider = LoggerProvider(shutdown_on_exit=False)
        self.provider.add_log_record_processor(LineageLogProcessor(self.pipeline))
        self.logger = self.provider.get_logger("host")

    def finish(self):
        assert self.provider.force_flush()
        self.provider.shutdown()
        return self.pipeline.status()


def same_events(sink):
    arrived = sorted(sink.events, key=lambda event: event["eventTime"])
    return arrived == [render(fact) for fact in sample_facts()]


def test_rows_among_ordinary_logs_arrive_as_the_same_events():
    with running_sink() as sink:
        host = Host(sink.url)
        for fact in sample_facts():
            host.logger.emit(body="an ordinary line")
            emit_row(host.logger, fact)
        counts = host.finish()["receivers"]["embedded"]
    assert same_events(sink)
    assert counts == {"accepted": 22, "refused": 0, "invalid": 0, "ignored": 22}


def test_a_mapping_is_copied_before_the_host_can_change_it():
    with running_sink() as sink:
        host = Host(sink.url)
        for fact in sample_facts():
            body = json.loads(encode_payload(fact))
            host.logger.emit(body=body, timestamp=fact.time_ns)
            body.clear()
        host.finish()
    assert same_events(sink)


def test_nothing_is_raised_into_the_host():
    cycle = {}
    cycle["datasets"] = cycle
    with running_sink() as sink:
        host = Host(sink.url)
        for body in (cycle, {"datasets": object()}, "{", None):
            host.logger.emit(event_name="acl.lineage", body=body)
        assert host.finish()["receivers"]["embedded"]["invalid"] == 4
    with pytest.raises(InvalidFact):
        emit_row(host.logger, {"payload": {}})


def test_a_full_queue_drops_and_counts_instead_of_waiting():
    release = threading.Event()
    with running_sink(lambda request: release.wait(60) and 201) as sink:
        host = Host(sink.url, timeout=60, sending_queue={"queue_size": 5})
        for fact in sample_facts() * 20:
            emit_row(host.logger, fact)
        while host.pipeline.status()["exporters"]["openlineage"]["events"] < 440:
            host.provider.force_flush(20)
        release.set()
        books = host.finish()["exporters"]["openlineage"]
    assert books["sent"] + books["lost_queue"] == 440
    assert books["sent"] >= 5  # an empty queue admits its first batch whole
    assert books["lost_queue"] >= 1


def test_our_own_logs_and_calls_do_not_loop_back(monkeypatch):
    suppressed = []
    export = OpenLineageExporter.export

    async def watched(self, delivery):
        suppressed.append(context.get_value(context._SUPPRESS_INSTRUMENTATION_KEY))
        await export(self, delivery)

    class Bridge(logging.Handler):
        def emit(self, record):
            host.logger.emit(body=record.getMessage())

    monkeypatch.setattr(OpenLineageExporter, "export", watched)
    with running_sink(lambda request: (400, request.body)) as sink:
        host = Host(sink.url)
        monkeypatch.setattr(logging.root, "handlers", [Bridge()])
        emit_row(host.logger, sample_facts()[0])
        counts = host.finish()["receivers"]["embedded"]
    assert (counts["accepted"], counts["ignored"], suppressed) == (1, 1, [True])


AUTO_CONFIGURED = """
from opentelemetry._logs import get_logger
from opentelemetry.sdk._configuration import _OTelSDKConfigurator
from acl_lineage_pipeline import sdk, testing

_OTelSDKConfigurator().configure()
for fact in testing.sample_facts():
    sdk.emit_row(get_logger("host"), fact)
get_logger("host").emit(body="an ordinary line")
"""


def test_the_environment_alone_sets_it_up(tmp_path):
    with running_sink() as sink:
        (tmp_path / "config.yaml").write_text(json.dumps(config(sink.url)))
        environment = os.environ | {
            "OTEL_LOGS_EXPORTER": "acl_lineage",
            "OTEL_TRACES_EXPORTER": "none",
            "OTEL_METRICS_EXPORTER": "none",
            "ACL_LINEAGE_CONFIG": str(tmp_path / "config.yaml"),
        }
        subprocess.run([sys.executable, "-c", AUTO_CONFIGURED], env=environment, check=True)
    assert same_events(sink)


def test_a_flush_does_not_wait_for_what_is_emitted_after_it():
    emitting = True

    def emit():
        while emitting:
            host.logger.emit(event_name="acl.lineage", body="{")

    with running_sink() as sink:
        host = Host(sink.url)
        emit_row(host.logger, sample_facts()[0])
        emitter = threading.Thread(target=emit)
        emitter.start()
        try:
            assert host.pipeline.flush(600)
        finally:
            emitting = False
            emitter.join()
            host.provider.shutdown()
    assert len(sink.events) == 1


def test_what_the_close_leaves_in_the_inbox_or_comes_later_is_lost_stopped():
    with running_sink(lambda request: (503, b"", {"Retry-After": "30"})) as sink:
        host = Host(sink.url)
        for fact in sample_facts() * 50:
            emit_row(host.logger, fact)
        host.pipeline.close()
        emit_row(host.logger, sample_facts()[0])
        status = host.pipeline.status()
    books = status["exporters"]["openlineage"]
    assert (books["events"], books["lost_stopped"], books["lost_queue"]) == (1101, 1101, 0)
    assert status["receivers"]["embedded"]["accepted"] == 1101


def batching(settings, **options):
    """A provider as `OTEL_LOGS_EXPORTER=acl_lineage` sets it up."""
    exporter = LineageLogExporter(Pipeline.from_dict(settings))
    provider = LoggerProvider(shutdown_on_exit=False)
    provider.add_log_record_processor(BatchLogRecordProcessor(exporter, **options))
    return provider, exporter


def slowly(seconds):
    return lambda request: time.sleep(seconds) or 201


@pytest.mark.parametrize("delay", [1, 60_000], ids=["the worker exports", "the flush exports"])
def test_behind_the_batch_processor_a_flush_hands_over_and_the_shutdown_delivers(delay):
    with running_sink(slowly(0.02)) as sink:
        provider, exporter = batching(config(sink.url), schedule_delay_millis=delay)
        for fact in sample_facts():
            emit_row(provider.get_logger("host"), fact)
        time.sleep(0.01)
        assert provider.force_flush()
        provider.shutdown()
    assert same_events(sink) and exporter.force_flush()


def test_waiting_for_a_backend_makes_the_batch_processor_drop_nothing():
    release = threading.Event()
    with running_sink(lambda request: release.wait(60) and 201) as sink:
        options = {"schedule_delay_millis": 1, "max_queue_size": 2, "max_export_batch_size": 2}
        provider, exporter = batching(config(sink.url, timeout=60), **options)
        for count, fact in enumerate(sample_facts(), 1):
            emit_row(provider.get_logger("host"), fact)
            while exporter.pipeline.status()["exporters"]["openlineage"]["events"] < count:
                time.sleep(0.002)
        release.set()
        provider.shutdown()
    assert same_events(sink)


def test_the_exporters_shutdown_uses_its_timeout():
    with running_sink(slowly(2.2)) as sink:
        provider, exporter = batching(config(sink.url, timeout=60))
        exporter.pipeline.submit(sample_facts()[0])
        provider.shutdown()
    assert exporter.pipeline.status()["exporters"]["openlineage"]["sent"] == 1


@pytest.mark.parametrize("stored", [False, True])
def test_with_the_backend_down_a_flush_is_true_only_for_what_is_stored(tmp_path, stored):
    with running_sink(lambda request: 503) as sink:
        queue = {"storage": "file_storage" if stored else "none"}
        retries = {"initial_interval": "100ms", "max_retries": 2}
        settings = config(sink.url, sending_queue=queue, retry_on_failure=retries)
        settings["extensions"] = {"file_storage": {"directory": str(tmp_path)}}
        with Pipeline.from_dict(settings) as pipeline:
            pipeline.submit(sample_facts()[0])
            assert LineageLogProcessor(pipeline).force_flush(1000) is stored


@pytest.mark.parametrize(
    ("on_record", "on_resource", "node"),
    [("n1", {"acl.node": "n2"}, "n1"), ("", {"acl.node": "n2"}, "n2"), ("", {}, "random")],
)
def test_acl_node_wins_over_the_instance_id(monkeypatch, on_record, on_resource, node):
    nodes = []

    async def export(self, delivery):
        nodes.append(delivery.fact.node)

    monkeypatch.setattr(OpenLineageExporter, "export", export)
    resource = Resource({"service.instance.id": "random"} | on_resource)
    provider = LoggerProvider(resource=resource, shutdown_on_exit=False)
    with running_sink() as sink:
        provider.add_log_record_processor(LineageLogProcessor(Pipeline.from_dict(config(sink.url))))
        emit_row(provider.get_logger("host"), sample_facts()[0].replace(node=on_record))
        assert provider.force_flush() and nodes == [node]
        provider.shutdown()
