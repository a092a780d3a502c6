# export OPENMETADATA_URL=... OPENMETADATA_TOKEN=...   (the JWT of a bot that has IngestionBotRole)
# acl-lineage doctor --config examples/openmetadata.yaml
# acl-lineage send examples/sample-facts.jsonl --config examples/openmetadata.yaml
receivers:
  otlp:  # OTLP/HTTP on 127.0.0.1:4318

exporters:
  openmetadata:
    endpoint: ${env:OPENMETADATA_URL:-http://localhost:8585}
    auth: {api_key_env: OPENMETADATA_TOKEN}
    # A run that adds nothing to the catalog is sent at most once in this time.
    repeat_interval: 10m
    # To join the tables that OpenMetadata's own connector has catalogued:
    # namespaces:
    #   "postgres://pg.prod:5432": {service: pg_prod}
