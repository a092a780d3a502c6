# OTLP in, the three filters, a stored queue, OpenLineage out.
#   OPENLINEAGE_URL=https://lineage.example.com acl-lineage run --config examples/service.yaml
receivers:
  otlp:
    protocols:
      http:
        endpoint: ${env:LISTEN_HOST:-127.0.0.1}:4318
processors:
  sql:
  physical:
  identity:
exporters:
  openlineage:
    sending_queue:
      storage: file_storage
extensions:
  file_storage:
    directory: ./state
  status:
service:
  extensions: [file_storage, status]
  pipelines:
    logs:
      receivers: [otlp]
      processors: [sql, physical, identity]
      exporters: [openlineage]
