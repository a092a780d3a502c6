"""Hints for people who write the Collector's keys and components that do not exist here."""

_ALWAYS_CHECKED = "certificates are always checked: name a private CA in `ca_file`"
_QUEUES = "each exporter's `sending_queue`"

# By the end of the key's path.
_KEYS = {
    "retry_on_failure::randomization_factor": "remove it; the waits are set by `initial_interval`",
    "retry_on_failure::max_elapsed_time": "remove it to wait out any outage, or use `max_retries`",
    "sending_queue::enabled": "remove it; there is always a queue",
    "sending_queue::block_on_overflow": "use `on_overflow: backpressure` or `drop`",
    "sending_queue::sizer": "`queue_size` counts facts, and `max_size` bytes",
    "sending_queue::batch": "use `batch_size`",
    "sending_queue::wait_for_result": "remove it; a fact is on disk when it is accepted",
    "tls::insecure": "remove it; an `http://` endpoint uses no TLS",
    "tls::insecure_skip_verify": _ALWAYS_CHECKED,
    "tls::server_name_override": _ALWAYS_CHECKED,
    "auth::authenticator": "`auth` itself names the variable or file that holds the key",
    "::max_request_body_size": "use `service.limits.max_request_size`",
    "::max_recv_msg_size_mib": "use `service.limits.max_request_size`",
    "::max_log_size": "use `service.limits.max_fact_size`",
    "::logs_endpoint": "use `endpoint`, the base URL",
    "::create_directory": "remove it; a missing directory is made",
    "::connectors": "there are none; several pipelines may share a receiver",
    "service::telemetry::metrics": "metrics come from the `telemetry` extension",
}
_COMPONENTS = {
    ("receivers", "otlp_json_file"): "`file_log` reads OTLP JSON too",
    ("receivers", "otlpjsonfile"): "`file_log` reads OTLP JSON too",
    ("processors", "batch"): f"remove it; batching is `batch_size` in {_QUEUES}",
    ("processors", "memory_limiter"): f"remove it; memory is bounded by `max_size` in {_QUEUES}",
    ("exporters", "otlp"): "use `otlp_http`",
    ("exporters", "otlp_grpc"): "use `otlp_http`",
    ("exporters", "logging"): "use `debug`",
    ("extensions", "health_check"): "use `status`, which serves /healthz and /readyz",
    ("extensions", "bearertokenauth"): "use `auth` in the exporter or the listener",
}


def instead_of_key(path: str, key: str) -> str | None:
    """Return what to do in place of a Collector key at `path`, if we know it."""
    return next((hint for end, hint in _KEYS.items() if f"{path}::{key}".endswith(end)), None)


def instead_of_component(kind: str, name: str) -> str | None:
    """Return what to use in place of a Collector component, if we know it."""
    return _COMPONENTS.get((kind, name))
