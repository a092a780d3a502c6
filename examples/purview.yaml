# Facts over OTLP to Microsoft Purview. See docs/reference/backends/purview.md.
#   export PURVIEW_URL=https://NAME.purview.azure.com PURVIEW_TOKEN=...
#   acl-lineage doctor --config examples/purview.yaml
#   acl-lineage send examples/sample-facts.jsonl --config examples/purview.yaml
receivers:
  otlp:  # OTLP/HTTP on 127.0.0.1:4318

processors:
  identity: {level: client}

exporters:
  purview:
    endpoint: ${env:PURVIEW_URL:-https://api.purview-service.microsoft.com}
    auth: {api_key_env: PURVIEW_TOKEN}
    # A token lasts about an hour. For a service, install the `purview` extra, set
    # AZURE_CLIENT_SECRET, and sign in through Entra in place of `auth`:
    # entra:
    #   credential: client_secret  # or workload_identity, managed_identity
    #   tenant_id: your-tenant-id
    #   client_id: your-application-id
    # Join the tables that Purview's own scan found. Spell the host as the scan does.
    namespaces:
      "postgres://pg.prod:5432":
        - type: postgresql_table
          qualified_name: "postgresql://servers/pg.prod:5432/dbs/{database}/schemas/{schema}/tables/{table}"
    repeat_interval: 5m  # a run that adds nothing is looked at once in this time

extensions:
  status:  # the page, on 127.0.0.1:13133
