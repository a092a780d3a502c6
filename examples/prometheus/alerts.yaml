# Alert rules for the metrics of the `telemetry` extension.
groups:
  - name: acl-lineage
    rules:
      - alert: LineageIsDown
        # A target that once had our metrics and cannot be scraped, or no such target at all.
        expr: >-
          (up == 0 and on (job, instance) last_over_time(acl_lineage_problems[30d]))
          or on () absent(acl_lineage_problems)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The service does not answer, so no fact is delivered and no leak is noticed.

      - alert: LineageHasAProblem
        expr: acl_lineage_problems > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Something has been wrong for 15 minutes. `acl-lineage status` says what.

      - alert: LineageHasDeadLetters
        expr: acl_lineage_exporter_dead_letters > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.exporter }} could not deliver some facts. See `acl-lineage dead-letters list`."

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
          summary: "{{ $labels.exporter }} rejected or lost facts. `acl-lineage status` says why."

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

      - alert: LineageHasAnExposure
        # It stands until the finding is mended or accepted. While the service is down or is still
        # checking, the last known count holds.
        expr: >-
          (
            max by (job, exporter) (acl_lineage_exporter_findings)
            or max by (job, exporter) (last_over_time(acl_lineage_exporter_findings[30d]))
          ) > 0
        labels: {severity: critical}
        annotations:
          summary: Withheld data has reached a role in the clear. Run `acl-lineage exposure`.
