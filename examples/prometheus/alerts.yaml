# Alert rules for the metrics of the `telemetry` extension.
groups:
  - name: acl-lineage
    rules:
      - alert: LineageHasNoFacts
        expr: sum by (job, instance) (increase(acl_lineage_receiver_accepted[6h])) == 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: No fact has come for six hours. Is lineage still on in the node?

      - alert: LineageCatalogDrifts
        # A reconcile mends what it finds, so drift that lasts means that something undoes it.
        expr: acl_lineage_exporter_drift > 0
        for: 3h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.exporter }} keeps differing from the facts. Run `acl-lineage plan`."

      - alert: LineageFactsAreLost
        expr: >-
          increase(otelcol_exporter_send_failed_log_records[15m])
          + increase(otelcol_exporter_enqueue_failed_log_records[15m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.exporter }} rejected or lost facts. See `acl-lineage dead-letters list`."

      - alert: LineageQueueIsStuck
        expr: acl_lineage_exporter_queue_age > 1800
        labels: {severity: warning}
        annotations:
          summary: "A fact has waited half an hour for {{ $labels.exporter }}."

      - alert: LineageReloadFailed
        expr: acl_lineage_config_reload_failed == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The service runs its old config. `acl-lineage status` says why.

      - alert: LineageHasANewExposure
        expr: acl_lineage_exporter_findings > min_over_time(acl_lineage_exporter_findings[1h])
        labels: {severity: critical}
        annotations:
          summary: Withheld data has reached a role in the clear. Run `acl-lineage exposure`.
