# Follows files of facts. A local catalog sees the physical sources; the shared backend does not.
#   OPENLINEAGE_URL=https://lineage.example.com acl-lineage run --config examples/two-views.yaml
receivers:
  file_log:
    include: [facts/*.jsonl]
processors:
  physical:
  identity:
    level: none
exporters:
  catalog:
    path: lineage.db
  openlineage:
extensions:
  status:
  telemetry:
service:
  extensions: [status, telemetry]
  pipelines:
    logs/local:
      receivers: [file_log]
      exporters: [catalog]
    logs/shared:
      receivers: [file_log]
      processors: [physical, identity]
      exporters: [openlineage]
