# For acl-lineage, behind the Collector of collector.yaml. gRPC needs the `grpc` extra.
#   OPENLINEAGE_URL=http://localhost:5000 acl-lineage run --config pipeline.yaml
receivers:
  otlp:
    protocols:
      http:
      grpc:

processors:
  physical:
  identity:

exporters:
  openlineage:
