# For an OpenTelemetry Collector: tail a file of facts and ordinary logs, and send it to acl-lineage.
#   otelcol-contrib --config collector.yaml
receivers:
  file_log:
    include: ["${env:FACTS_FILE:-facts.jsonl}"]
    start_at: beginning
    max_log_size: 16MiB # the default splits a fact that is over 1 MiB
    retry_on_failure: {enabled: true, max_elapsed_time: 0s}

exporters:
  otlp_http:
    endpoint: ${env:LINEAGE_OTLP_HTTP:-http://127.0.0.1:4318}
    retry_on_failure: &never_give_up
      initial_interval: 1s
      max_elapsed_time: 0s
    sending_queue: &in_order
      num_consumers: 1
      block_on_overflow: true
  otlp_grpc:
    endpoint: ${env:LINEAGE_OTLP_GRPC:-127.0.0.1:4317}
    tls: {insecure: true}
    retry_on_failure: *never_give_up
    sending_queue: *in_order

service:
  pipelines:
    logs:
      receivers: [file_log]
      exporters: ["${env:LINEAGE_EXPORTER:-otlp_http}"] # or otlp_grpc
