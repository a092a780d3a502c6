"""Metrics in Prometheus's text format. As in the Collector, no name gets `_total`."""

from collections.abc import Iterator, Mapping
from itertools import accumulate

from opentelemetry.sdk.metrics.export import Histogram, HistogramDataPoint, Metric, MetricsData, Sum

_HELP_ESCAPES = str.maketrans({"\\": "\\\\", "\n": "\\n"})


def as_text(data: MetricsData | None) -> str:
    return "".join(
        f"{line}\n"
        for resource in (data.resource_metrics if data else ())
        for scope in resource.scope_metrics
        for metric in scope.metrics
        for line in _lines(metric)
    )


def _lines(metric: Metric) -> Iterator[str]:
    name = metric.name
    kinds: dict[type, str] = {Histogram: "histogram", Sum: "counter"}
    yield f"# HELP {name} {(metric.description or '').translate(_HELP_ESCAPES)}"
    yield f"# TYPE {name} {kinds.get(type(metric.data), 'gauge')}"
    for point in metric.data.data_points:
        labels = dict(point.attributes or {})
        if isinstance(point, HistogramDataPoint):
            bounds = [*point.explicit_bounds, "+Inf"]
            for bound, count in zip(bounds, accumulate(point.bucket_counts), strict=True):
                yield f"{name}_bucket{_labels(labels | {'le': bound})} {count}"
            yield f"{name}_sum{_labels(labels)} {point.sum}"
            yield f"{name}_count{_labels(labels)} {point.count}"
        else:
            yield f"{name}{_labels(labels)} {getattr(point, 'value', 0)}"


def _labels(labels: Mapping[str, object]) -> str:
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n"})
    pairs = ",".join(f'{key}="{str(value).translate(escapes)}"' for key, value in labels.items())
    return f"{{{pairs}}}" if pairs else ""
