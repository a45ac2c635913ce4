rule_files: [../../deploy/prometheus-rules.yml]
tests:
  - name: a widespread failure pages once, however many nodes report it
    interval: 1m
    input_series:
      - {series: 'logmq_widespread{job="logmq", instance="a"}', values: "0x5 1x40 0x10"}
      - {series: 'logmq_widespread{job="logmq", instance="b"}', values: "0x5 1x40 0x10"}
      - {series: 'logmq_attempts_total{job="logmq", instance="a", status="failed"}', values: "0+600x56"}
      - {series: 'logmq_attempts_total{job="logmq", instance="a", status="success"}', values: "0x56"}
    alert_rule_test:
      - {eval_time: 4m, alertname: WebhooksFailWidely}
      - eval_time: 8m
        alertname: WebhooksFailWidely
        exp_alerts:
          - exp_labels: {job: logmq, severity: critical}
            exp_annotations:
              summary: "Most tenants' webhooks are failing; see \"Everything is failing\" in the runbook"
      - {eval_time: 40m, alertname: WebhooksMostlyFail}
      - {eval_time: 50m, alertname: WebhooksFailWidely}

  - name: a high share of failures warns, but not on a handful of attempts
    interval: 1m
    input_series:
      - {series: 'logmq_widespread{job="busy", instance="a"}', values: "0x60"}
      - {series: 'logmq_attempts_total{job="busy", instance="a", status="failed"}', values: "0+60x20 1200+900x40"}
      - {series: 'logmq_attempts_total{job="busy", instance="a", status="success"}', values: "0+600x61"}
      - {series: 'logmq_attempts_total{job="quiet", instance="b", status="failed"}', values: "0+1x60"}
      - {series: 'logmq_attempts_total{job="quiet", instance="b", status="success"}', values: "0x60"}
    alert_rule_test:
      - {eval_time: 20m, alertname: WebhooksMostlyFail}
      - eval_time: 55m
        alertname: WebhooksMostlyFail
        exp_alerts:
          - exp_labels: {job: busy, severity: warning}
            exp_annotations:
              summary: "60% of attempts fail; `logmq stats --by tenant --since 15m` says whose"

  - name: a partition without a node pages, but not while its node restarts
    interval: 1m
    input_series:
      - {series: 'logmq_partition_nodes{job="logmq", instance="a", partition="0"}', values: "1x20"}
      - {series: 'logmq_partition_nodes{job="logmq", instance="a", partition="1"}', values: "1 0 1x5 0x12"}
    alert_rule_test:
      - {eval_time: 1m, alertname: LogmqPartitionUnserved}
      - eval_time: 15m
        alertname: LogmqPartitionUnserved
        exp_alerts:
          - exp_labels: {job: logmq, partition: "1", severity: critical}
            exp_annotations:
              summary: "No node serves partition 1, so its entries wait; see broker.serve"

  - name: many new disablings warn, and old ones do not
    interval: 1m
    input_series:
      - {series: 'logmq_destinations_disabled{job="logmq", instance="a"}', values: "500x30 540x40"}
      - {series: 'logmq_destinations_disabled{job="logmq", instance="b"}', values: "500x30 540x40"}
    alert_rule_test:
      - {eval_time: 25m, alertname: WebhookDestinationsDisabled}
      - eval_time: 35m
        alertname: WebhookDestinationsDisabled
        exp_alerts:
          - exp_labels: {job: logmq, severity: warning}
            exp_annotations:
              summary: "40 more destinations are disabled than 15 minutes ago; see `logmq destinations list`"
      - {eval_time: 60m, alertname: WebhookDestinationsDisabled}

  - name: traffic that stops warns, and a service that is always quiet does not
    interval: 1m
    input_series:
      - {series: 'logmq_attempts_total{job="busy", instance="a", status="success"}', values: "0+600x90 54000x30"}
      - {series: 'logmq_attempts_total{job="quiet", instance="b", status="success"}', values: "0x120"}
    alert_rule_test:
      - {eval_time: 90m, alertname: WebhooksStopped}
      - eval_time: 110m
        alertname: WebhooksStopped
        exp_alerts:
          - exp_labels: {job: busy, severity: warning}
            exp_annotations:
              summary: "No attempt has been logged for 15 minutes, though there were many before"
