groups:
  - name: logmq
    rules:
      - alert: LogmqDown
        expr: up{job="logmq"} == 0 or logmq_ready == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "logmq on {{ $labels.instance }} is not running; entries wait in the broker"
      - alert: LogmqDependencyDown
        expr: logmq_dependency_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "logmq on {{ $labels.instance }} cannot use its {{ $labels.dependency }}"
      - alert: LogmqBacklogGrows
        expr: logmq_backlog_entries > 10000 and deriv(logmq_backlog_entries[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Entries come faster than they are saved; `logmq status` names the bottleneck"
      - alert: LogmqPartitionUnserved
        expr: max by (job, partition) (logmq_partition_nodes) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No node serves partition {{ $labels.partition }}, so its entries wait; see broker.serve"
      - alert: LogmqEntryStuck
        expr: logmq_oldest_entry_age_seconds > 1800
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "An entry has been unfinished for over 30 minutes"
      - alert: LogmqSinkBehind
        expr: logmq_sink_behind == 1 or logmq_sink_buffer_full == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Sink {{ $labels.sink }} is failing or too slow"
      - alert: LogmqDropsEvents
        expr: increase(logmq_sink_dropped_total[5m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Events for sink {{ $labels.sink }} were dropped: {{ $labels.reason }}"
      - alert: LogmqIntakeDrops
        expr: increase(logmq_intake_dropped_total[5m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "The intake dropped entries, since the stream is past intake.max_backlog"
      - alert: LogmqSourceRejects
        expr: increase(logmq_source_rejected_total[5m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "A sink is so far behind that entries go to the source's dead-letter queue"
      - alert: LogmqDeadLetters
        expr: increase(logmq_dead_letters_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "There are new dead letters; see `logmq dlq list`"
      - alert: LogmqCrashLoop
        expr: sum without (role) (increase(logmq_restarts_total[10m])) > 3
        labels: {severity: warning}
        annotations:
          summary: "logmq's processes on {{ $labels.instance }} keep dying"

  # These are about the webhooks themselves. Each fires once for a job, not once for each node.
  - name: webhooks
    rules:
      - alert: WebhooksFailWidely
        expr: max by (job) (logmq_widespread) == 1
        labels: {severity: critical}
        annotations:
          summary: "Most tenants' webhooks are failing; see \"Everything is failing\" in the runbook"
      - alert: WebhooksMostlyFail
        expr: >
          sum by (job) (increase(logmq_attempts_total{status="failed"}[10m]))
            / (sum by (job) (increase(logmq_attempts_total[10m])) > 100) > 0.5
          unless max by (job) (logmq_widespread) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of attempts fail; `logmq stats --by tenant --since 15m` says whose"
      - alert: WebhookDestinationsDisabled
        expr: >
          max by (job) (logmq_destinations_disabled)
            - max by (job) (logmq_destinations_disabled offset 15m) >= 10
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} more destinations are disabled than 15 minutes ago; see `logmq destinations list`"
      - alert: WebhooksStopped
        expr: >
          sum by (job) (increase(logmq_attempts_total[15m])) == 0
            and sum by (job) (increase(logmq_attempts_total[1h] offset 15m)) > 1000
        labels: {severity: warning}
        annotations:
          summary: "No attempt has been logged for 15 minutes, though there were many before"
