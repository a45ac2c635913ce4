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
