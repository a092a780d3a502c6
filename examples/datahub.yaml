# export DATAHUB_URL=... DATAHUB_TOKEN=...
# acl-lineage doctor --config examples/datahub.yaml
# acl-lineage send examples/sample-facts.jsonl --config examples/datahub.yaml
receivers:
  otlp:  # OTLP/HTTP on 127.0.0.1:4318

processors:
  identity: {level: client}

exporters:
  datahub:
    # The metadata service, or https://<frontend>/api/gms.
    endpoint: ${env:DATAHUB_URL:-http://localhost:8080}
    auth: {api_key_env: DATAHUB_TOKEN}
    # A run that adds nothing to the catalog is sent at most once in this time.
    repeat_interval: 10m
    namespaces:
      # Join the tables that DataHub's own Postgres connector has catalogued.
      "postgres://pg.prod:5432": {platform: postgres}

extensions:
  status:  # the page, on 127.0.0.1:13133
