# promtool test rules alerts.test.yaml
rule_files: [alerts.yaml]
evaluation_interval: 1m
tests:
  - name: a leak stands for hours and through a stop, and ends when it is mended
    interval: 1m
    input_series:
      - series: acl_lineage_exporter_findings{job="lineage", instance="a", exporter="catalog"}
        values: 0x9 2x180 stale
      - series: acl_lineage_exporter_findings{job="lineage", instance="b", exporter="catalog"}
        values: _x400 2x10 0x10
    alert_rule_test:
      - {eval_time: 5m, alertname: LineageHasAnExposure}
      - &leaks
        eval_time: 3h
        alertname: LineageHasAnExposure
        exp_alerts:
          - exp_labels: {severity: critical, job: lineage, exporter: catalog}
            exp_annotations:
              summary: Withheld data has reached a role in the clear. Run `acl-lineage exposure`.
      - {<<: *leaks, eval_time: 6h}
      - {eval_time: 7h, alertname: LineageHasAnExposure}

  - name: one of two instances dies, beside a target that is not ours
    interval: 1m
    input_series:
      - {series: 'up{job="lineage", instance="a"}', values: 1x9 0x600}
      - {series: 'acl_lineage_problems{job="lineage", instance="a"}', values: 0x9 stale}
      - {series: 'up{job="lineage", instance="b"}', values: 1x610}
      - {series: 'acl_lineage_problems{job="lineage", instance="b"}', values: 0x610}
      - {series: 'up{job="other", instance="c"}', values: 0x610}
    alert_rule_test:
      - {eval_time: 9m, alertname: LineageIsDown}
      - &down
        eval_time: 15m
        alertname: LineageIsDown
        exp_alerts:
          - exp_labels: {severity: critical, job: lineage, instance: a}
            exp_annotations: &silent
              summary: The service does not answer, so no fact is delivered and no leak is noticed.
      - {<<: *down, eval_time: 10h}

  - name: the target has gone, or has never answered
    alert_rule_test:
      - eval_time: 5m
        alertname: LineageIsDown
        exp_alerts:
          - {exp_labels: {severity: critical}, exp_annotations: *silent}

  - name: a dead letter waits until it is retried
    interval: 1m
    input_series:
      - {series: 'acl_lineage_exporter_dead_letters{exporter="marquez"}', values: 1x300 0x10}
      - {series: acl_lineage_problems, values: 1x300 0x10}
    alert_rule_test:
      - eval_time: 4h
        alertname: LineageHasDeadLetters
        exp_alerts:
          - exp_labels: {severity: warning, exporter: marquez}
            exp_annotations:
              summary: marquez could not deliver some facts. See `acl-lineage dead-letters list`.
      - eval_time: 4h
        alertname: LineageHasAProblem
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Something has been wrong for 15 minutes. `acl-lineage status` says what.
      - {eval_time: 305m, alertname: LineageHasDeadLetters}
      - {eval_time: 305m, alertname: LineageHasAProblem}
