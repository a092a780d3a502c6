# Lineage and role tags into Marquez:
#   acl-lineage doctor --config examples/marquez.yaml
#   acl-lineage send examples/sample-facts.jsonl --config examples/marquez.yaml
receivers:
  otlp:  # OTLP/HTTP on 127.0.0.1:4318

processors:
  identity: {level: client}

exporters:
  marquez:
    endpoint: ${env:MARQUEZ_URL:-http://localhost:5000}
    auth: {api_key_env: MARQUEZ_TOKEN}  # only a proxy in front of Marquez asks for one
    repeat_interval: 5m  # a run that adds nothing is sent at most once in this time
    # Where Airflow, dbt or Spark already report the same tables under other names:
    # namespaces:
    #   postgres://pg.prod:5432: {namespace: "postgres://db.internal:5432"}
