"""The real opentelemetry-sdk exporters into a whole pipeline."""

import json
import threading

import pytest
from opentelemetry.exporter.otlp.proto.grpc.log_exporter import OTLPLogExporter as GrpcExporter
from opentelemetry.exporter.otlp.proto.http.log_exporter import OTLPLogExporter as HttpExporter
from opentelemetry.sdk.logs import LoggerProvider
from opentelemetry.sdk.logs.export import BatchLogRecordProcessor
from opentelemetry.sdk.resources import Resource

from acl_lineage_pipeline import Pipeline
from tests.formats.otlp.requests import FACTS, ROWS
from tests.peers.process import wait_until
from tests.support import by_time, config_for, sample_events

both_protocols = pytest.mark.parametrize("protocol", ["http", "grpc"])


def pipeline_for(protocol, sink, **exporter):
    receivers = {"otlp": {"protocols": {protocol: {"endpoint": "127.0.0.1:0"}}}}
    exporters = {"openlineage": {"endpoint": sink.url, "timeout": 120, **exporter}}
    return Pipeline.from_dict(config_for(exporters, receivers=receivers))


def books(pipeline):
    return pipeline.status()["receivers"]["otlp"]


def emit_sample(pipeline, as_body=json.dumps):
    ((protocol, address),) = books(pipeline)["endpoints"].items()
    if protocol == "http":
        exporter = HttpExporter(f"http://{address}/v1/logs", timeout=120)
    else:
        exporter = GrpcExporter(address, insecure=True, timeout=120)
    resource = Resource({"service.instance.id": "node-1"})
    provider = LoggerProvider(resource, shutdown_on_exit=False)
    provider.add_log_record_processor(BatchLogRecordProcessor(exporter))
    logger = provider.get_logger("node")
    for row, fact in zip(ROWS, FACTS, strict=True):
        logger.emit(body="an ordinary line")
        logger.emit(
            event_name="acl.lineage",
            body=as_body(row["payload"]),
            timestamp=fact.time_ns,
            attributes={"acl.seq": row["seq"]},
        )
        logger.emit(event_name="page.view", body={"path": "/"})
    provider.force_flush(120_000)
    provider.shutdown()


@both_protocols
@pytest.mark.parametrize(("as_body", "compression"), [(json.dumps, "gzip"), (dict, None)])
def test_records_arrive_as_the_sample_events(protocol, as_body, compression, sink, monkeypatch):
    if compression:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_COMPRESSION", compression)
    with pipeline_for(protocol, sink) as pipeline:
        emit_sample(pipeline, as_body)
        assert pipeline.flush(120)
        counted = books(pipeline)
    assert by_time(sink.events) == sample_events()
    assert (counted["accepted"], counted["ignored"], counted["invalid"]) == (22, 44, 0)


@both_protocols
def test_the_sdk_retries_while_the_queue_is_full(protocol, sink):
    backend_up = threading.Event()
    sink.answer = lambda request: backend_up.wait(120) and 201
    with pipeline_for(protocol, sink, sending_queue={"queue_size": 1}) as pipeline:
        pipeline.submit(ROWS[0])
        sender = threading.Thread(target=emit_sample, args=[pipeline])
        sender.start()
        try:
            wait_until(lambda: books(pipeline)["refused"], "a refusal")
        finally:
            backend_up.set()
            sender.join()
        assert pipeline.flush(120)
        assert books(pipeline)["ignored"] == 44
    assert by_time(sink.events[1:]) == sample_events()
