import httpx
import pytest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from prometheus_client.parser import text_string_to_metric_families

from acl_lineage_pipeline import ConfigError, Pipeline
from acl_lineage_pipeline.exporters.openlineage import OpenLineageExporter
from tests.peers.process import wait_until
from tests.support import config_for, running_sink, sample_rows

EXPORTER = 'openlineage/a"b'


def started(sink, telemetry):
    exporters, extensions = {EXPORTER: {"endpoint": sink.url}}, {"telemetry": telemetry}
    pipeline = Pipeline.from_dict(
        config_for(exporters, processors={"physical": None}, extensions=extensions)
    )
    pipeline.submit([*sample_rows(), "{"])
    assert pipeline.flush()
    return pipeline


def test_prometheus_text(sink):
    with started(sink, {"prometheus": {"endpoint": "127.0.0.1:0"}}) as pipeline:
        url = f"http://{pipeline.status()['extensions']['telemetry']['endpoint']}/metrics"
        httpx.get(url)
        text = httpx.get(url).text
    families = {family.name: family for family in text_string_to_metric_families(text)}
    values = {name: family.samples[-1].value for name, family in families.items()}
    expected = {
        "otelcol_receiver_accepted_log_records": 22,
        "otelcol_receiver_failed_log_records": 1,
        "otelcol_processor_outgoing_items": 17,
        "otelcol_exporter_sent_log_records": 17,
        "otelcol_exporter_queue_capacity": 10_000,
        "acl_lineage_exporter_parent_dropped": 1,
        "acl_lineage_exporter_queue_age": 0,
        "acl_lineage_config_reload_failed": 0,
        "acl_lineage_pipeline_stale": 0,
        "acl_lineage_exporter_delivery_lag": 17,
    }
    assert {name: values[name] for name in expected} == expected
    assert all(family.documentation.endswith(".") for family in families.values())
    assert families["otelcol_exporter_queue_size"].type == "gauge"
    assert families["otelcol_exporter_queue_size"].samples[0].labels == {"exporter": EXPORTER}


def test_otlp(sink):
    def pushed_sent():
        for request in collector.requests[-1:]:
            [resource] = ExportMetricsServiceRequest.FromString(request.body).resource_metrics
            for metric in resource.scope_metrics[0].metrics:
                if metric.name == "otelcol_exporter_sent_log_records":
                    return metric.sum.data_points[0].as_int
        return None

    with running_sink() as collector:
        push = {"otlp": {"endpoint": collector.url, "interval": "50ms"}}
        with started(sink, push) as pipeline:
            wait_until(lambda: pushed_sent() == 17, "the count to be pushed")
            assert "endpoint" not in pipeline.status()["extensions"]["telemetry"]
    assert collector.requests[0].path == "/v1/metrics"


def test_a_component_says_which_of_its_numbers_are_gauges(sink, monkeypatch):
    monkeypatch.setattr(OpenLineageExporter, "status", lambda self: {"findings": 2, "calls": 3})
    monkeypatch.setattr(OpenLineageExporter, "gauges", {"findings": "Open findings."})
    with started(sink, {"prometheus": {"endpoint": "127.0.0.1:0"}}) as pipeline:
        with pytest.raises(ConfigError):
            pipeline.reload({"exporter": {}})
        text = httpx.get(
            f"http://{pipeline.status()['extensions']['telemetry']['endpoint']}/metrics"
        ).text
    assert "# TYPE acl_lineage_exporter_findings gauge" in text
    assert "# TYPE acl_lineage_exporter_calls counter" in text
    assert "acl_lineage_config_reload_failed gauge\nacl_lineage_config_reload_failed 1\n" in text
