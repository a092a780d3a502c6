# OTLP in, two filters, a store in ./state, OpenLineage out.
#   OPENLINEAGE_URL=https://lineage.example.com acl-lineage run --config examples/service.yaml
receivers:
  otlp:
    protocols:
      http:
        endpoint: ${env:LISTEN_HOST:-127.0.0.1}:4318
        # Beyond loopback, set LISTEN_AUTH to `{token_env: NAME}`, as the Dockerfile does.
        auth: ${env:LISTEN_AUTH:-}
processors:
  physical:
  identity:
exporters:
  openlineage:
extensions:
  file_storage:
    directory: ./state
  status:
