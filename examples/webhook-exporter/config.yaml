# pip install ./examples/webhook-exporter
# acl-lineage send examples/sample-facts.jsonl --config examples/webhook-exporter/config.yaml
exporters:
  webhook:
    endpoint: ${env:WEBHOOK_URL}
    channel: "#data"
service:
  pipelines:
    logs:
      exporters: [webhook]
