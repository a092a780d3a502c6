"""Turns the status object into OpenTelemetry metrics, on a provider of our own."""

import re
import time
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

from opentelemetry.metrics import Observation
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader, MetricsData
from opentelemetry.sdk.resources import Resource

from acl_lineage_pipeline.component import Host
from acl_lineage_pipeline.facts import Fact

from ._descriptions import DESCRIPTIONS, describe

_FAILED = ("rejected", "lost_retries", "lost_key", "lost_stopped")
# The Collector's names, and the counters of ours that add up to each.
_COLLECTOR: dict[str, dict[str, tuple[str, ...]]] = {
    "receivers": {
        "otelcol_receiver_accepted_log_records": ("accepted",),
        "otelcol_receiver_refused_log_records": ("refused",),
        "otelcol_receiver_failed_log_records": ("invalid",),
    },
    "processors": {"otelcol_processor_incoming_items": ("incoming",)},
    "exporters": {
        "otelcol_exporter_sent_log_records": ("sent",),
        "otelcol_exporter_send_failed_log_records": _FAILED,
        "otelcol_exporter_enqueue_failed_log_records": ("lost_queue",),
        "otelcol_exporter_queue_size": ("queue_fill",),
        "otelcol_exporter_queue_capacity": ("queue_capacity",),
    },
    "extensions": {},
}
_GAUGE_ENDINGS = (
    *("_size", "_capacity", "_fill", "_age", "_bytes", "_in_flight", "_files"),
    *("_dead_letters", "_drift", "_problems", "_reload_failed", "_definitions"),
)
_PIPELINE_NUMBERS = ("definitions", "definitions_evicted", "stale")
_LAG_BOUNDS = [0.005, 0.02, 0.1, 0.5, 2.0, 10.0, 60.0, 600.0, 3600.0]


class Metrics:
    """The instruments, each made when its number first shows in the status."""

    def __init__(self) -> None:
        self._reader = InMemoryMetricReader()
        self._provider = MeterProvider(
            metric_readers=[self._reader],
            resource=Resource.create({"service.name": "acl-lineage-pipeline"}),
            shutdown_on_exit=False,
        )
        self._meter = self._provider.get_meter("acl_lineage_pipeline")
        self._lag = self._meter.create_histogram(
            "acl_lineage_exporter_delivery_lag",
            "s",
            "From a fact's own time to its delivery.",
            explicit_bucket_boundaries_advisory=_LAG_BOUNDS,
        )
        self._readings: dict[str, list[Observation]] = {}

    def sent(self, exporter: str, fact: Fact) -> None:
        """Record how long after its own time a fact was delivered."""
        self._lag.record(max(0, time.time_ns() - fact.time_ns) / 1e9, {"exporter": exporter})

    def collect(self, host: Host) -> MetricsData | None:
        """Read the host's status, and return every metric's present value."""
        status, gauges = host.status(), _declared_gauges(host)
        for observations in self._readings.values():
            observations.clear()
        for name, value, labels, description in _readings(status):
            if name not in self._readings:
                self._readings[name] = []
                callbacks = [partial(self._observe, name)]
                description = gauges.get(name) or description or DESCRIPTIONS[name]
                if name in gauges or name.endswith(_GAUGE_ENDINGS):
                    self._meter.create_observable_gauge(name, callbacks, "", description)
                else:
                    self._meter.create_observable_counter(name, callbacks, "", description)
            self._readings[name].append(Observation(value, labels))
        return self._reader.get_metrics_data()

    def _observe(self, name: str, _options: object) -> list[Observation]:
        return self._readings[name]

    def close(self) -> None:
        self._provider.shutdown()


def _name(label: str, key: str) -> str:
    return f"acl_lineage_{label}_{re.sub(r'[^A-Za-z0-9]', '_', key)}"


def _declared_gauges(host: Host) -> dict[str, str]:
    """Return the gauges that components declare, as descriptions by metric name."""
    return {
        _name(label, key): description
        for label, components in (("exporter", host.exporters), ("extension", host.extensions))
        for component in components.values()
        for key, description in component.gauges.items()
    }


class _Reading(NamedTuple):
    metric: str
    value: float
    labels: dict[str, str]
    description: str = ""
    """Empty for the metrics in `DESCRIPTIONS`."""


def _readings(status: dict[str, Any]) -> Iterator[_Reading]:
    """Yield each number of the status object under its metric's name."""
    yield _Reading("otelcol_process_uptime", status["uptime"], {})
    yield _Reading("acl_lineage_problems", len(status["problems"]), {})
    yield _Reading("acl_lineage_config_reloads", status["config"]["reloads"], {})
    yield _Reading("acl_lineage_config_reload_failed", int(bool(status["config"]["error"])), {})
    for pipeline, values in status["pipelines"].items():
        for key in _PIPELINE_NUMBERS:
            yield _Reading(_name("pipeline", key), values[key], {"pipeline": pipeline})
    for kind, collector_names in _COLLECTOR.items():
        label = kind.removesuffix("s")
        for component, values in status[kind].items():
            labels = {label: component}
            for name, counters in collector_names.items():
                yield _Reading(name, sum(values.get(counter, 0) for counter in counters), labels)
            if kind == "processors":
                outgoing = values["incoming"] - values["dropped"] - values["failed"]
                yield _Reading("otelcol_processor_outgoing_items", outgoing, labels)
            for key, value in values.items():
                if type(value) in (int, float):
                    yield _Reading(_name(label, key), value, labels, describe(label, key))
