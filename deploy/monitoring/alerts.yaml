# Prometheus alert rules for one nodemend engine. `make alerts` tests them.
#
# Only the leader exposes values, so a failover moves each series to another instance, after a gap. The rules therefore
# join the instances with max() first and look at time second, in a subquery. A failover then neither restarts a `for`
# nor hides or repeats an increase.
groups:
  - name: nodemend
    rules:
      - alert: NodemendNoLeader
        expr: absent(nodemend_leader == 1)
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: No nodemend controller leads, or the leader cannot be scraped.
          runbook: docs/reference/runbook.md#nodemendnoleader

      - alert: NodemendNoWorkers
        expr: last_over_time(max(nodemend_workers)[5m:30s]) == 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: No nodemend worker consumes, so no run advances.
          runbook: docs/reference/runbook.md#nodemendnoworkers

      - alert: NodemendBreakerOpen
        expr: last_over_time(max(nodemend_breaker_open)[5m:30s]) == 1
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: More nodes are unhealthy than budget.max_unhealthy allows, so the breaker is open.
          runbook: docs/reference/runbook.md#nodemendbreakeropen

      - alert: NodemendPoolBreakerOpen
        expr: last_over_time(max by (pool) (nodemend_pool_breaker_open)[5m:30s]) == 1
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: The breaker of the pool {{ $labels.pool }} is open.
          runbook: docs/reference/runbook.md#nodemendpoolbreakeropen

      - alert: NodemendFailedNodes
        expr: last_over_time(max(nodemend_runs{state="failed"})[5m:30s]) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "Nodes whose run failed and that wait for a person: {{ $value }}."
          runbook: docs/reference/runbook.md#nodemendfailednodes

      - alert: NodemendHeldNodes
        expr: last_over_time(max(nodemend_runs{state="held"})[5m:30s]) > 0
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: "Nodes that are held, keep their places and wait for a person: {{ $value }}."
          runbook: docs/reference/runbook.md#nodemendheldnodes

      - alert: NodemendLostNodes
        expr: last_over_time(max(nodemend_budget_lost)[5m:30s]) > 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "Nodes that nodemend took and that never came back: {{ $value }}."
          runbook: docs/reference/runbook.md#nodemendlostnodes

      - alert: NodemendUnknownNodes
        expr: increase(max(nodemend_alerts_without_node_total)[1h:30s]) > 0
        labels:
          severity: warning
        annotations:
          summary: In the last hour an alert or a health event named no node, or none that nodemend could match.
          runbook: docs/reference/runbook.md#nodemendunknownnodes

      - alert: NodemendSetAside
        expr: last_over_time(max(nodemend_set_aside)[5m:30s]) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "Watches, nodes or inputs that nodemend goes on without: {{ $value }}."
          runbook: docs/reference/runbook.md#nodemendsetaside

      - alert: NodemendStageTimeouts
        expr: increase(max by (stage) (nodemend_stage_timeouts_total)[15m:30s]) > 0
        labels:
          severity: warning
        annotations:
          summary: Stage {{ $labels.stage }} passed its deadline in the last 15 minutes.
          runbook: docs/reference/runbook.md#nodemendstagetimeouts

      - alert: NodemendStageErrors
        expr: increase(max by (stage) (nodemend_stage_errors_total)[10m:30s]) > 0
        for: 20m
        labels:
          severity: warning
        annotations:
          summary: Stage {{ $labels.stage }} keeps meeting errors of the API server or a provider.
          runbook: docs/reference/runbook.md#nodemendstageerrors

      # A closed window is expected. A pause and the breaker have their own alerts.
      - alert: NodemendQueueOld
        expr: >-
          last_over_time(max(nodemend_queue_age_seconds{code!~"OutsideWindow|Paused|BreakerOpen"})[5m:30s]) > 6 * 3600
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: A run has been queued for more than 6 hours.
          runbook: docs/reference/runbook.md#nodemendqueueold

      - alert: NodemendPausedLong
        expr: last_over_time(max(nodemend_paused)[5m:30s]) == 1
        for: 4h
        labels:
          severity: warning
        annotations:
          summary: nodemend has been paused for more than 4 hours.
          runbook: docs/reference/runbook.md#nodemendpausedlong

      - alert: NodemendIntakeRefusing
        expr: increase(max by (status) (nodemend_intake_refused_total)[10m:30s]) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Intake keeps refusing health events with status {{ $labels.status }}.
          runbook: docs/reference/runbook.md#nodemendintakerefusing

      - alert: NodemendIntakeBacklog
        expr: last_over_time(max(nodemend_intake_backlog)[5m:30s]) > 100
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Requests and health events that wait for the controller: {{ $value }}."
          runbook: docs/reference/runbook.md#nodemendintakebacklog

      - alert: NodemendIntakePoison
        expr: increase(max(nodemend_intake_poison_total)[1h:30s]) > 0
        labels:
          severity: warning
        annotations:
          summary: The controller set aside a request or health event that it could not use in the last hour.
          runbook: docs/reference/runbook.md#nodemendintakepoison

      - alert: NodemendPowerOnOwed
        expr: last_over_time(max(nodemend_power_on_owed)[5m:30s]) > 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "Machines that nodemend may have powered off, and cannot power on: {{ $value }}."
          runbook: docs/reference/runbook.md#nodemendpoweronowed

      - alert: NodemendMachineLeftOff
        expr: last_over_time(max(nodemend_machines_left_off)[5m:30s]) > 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "Fenced machines that are off, and that nothing will power on: {{ $value }}."
          runbook: docs/reference/runbook.md#nodemendmachineleftoff

      - alert: NodemendFenceUnproved
        expr: increase(max(nodemend_fences_total{result="no_proof"})[15m:30s]) > 0
        labels:
          severity: critical
        annotations:
          summary: A dead node could not be proved off in the last 15 minutes, so its pods have not failed over.
          runbook: docs/reference/runbook.md#nodemendfenceunproved

      - alert: NodemendParkedNodes
        expr: last_over_time(max(nodemend_nodes_parked)[5m:30s]) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "Nodes that the engine has parked for repair: {{ $value }}."
          runbook: docs/reference/runbook.md#nodemendparkednodes

      # These series first appear at 1, which increase() does not see. The second half finds one that is younger than
      # the leader's other series, so neither a failover nor a new Prometheus makes an old count look new.
      - alert: NodemendJobCannotStart
        expr: >-
          increase(max by (name, result) (nodemend_jobs_total{result=~"not_started|lost"})[1h:30s]) > 0
          or
          min_over_time(timestamp(max by (name, result) (nodemend_jobs_total{result=~"not_started|lost"}))[1h:30s])
          > scalar(min_over_time(timestamp(max(nodemend_workers))[1h:30s]))
        labels:
          severity: warning
        annotations:
          summary: In the last hour the Job {{ $labels.name }} ended as {{ $labels.result }}, so it did not do its work.
          runbook: docs/reference/runbook.md#nodemendjobcannotstart

      # A chat's digest may wait for 2 minutes.
      - alert: NodemendReceiverDown
        expr: last_over_time(max by (receiver) (nodemend_notification_age_seconds)[5m:30s]) > 5 * 60
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Notifications have waited 10 minutes for the receiver {{ $labels.receiver }}.
          runbook: docs/reference/runbook.md#nodemendreceiverdown

      - alert: NodemendNotificationsDropped
        expr: increase(max by (receiver, why) (nodemend_notifications_dropped_total)[1h:30s]) > 0
        labels:
          severity: warning
        annotations:
          summary: In the last hour notifications for {{ $labels.receiver }} were dropped ({{ $labels.why }}).
          runbook: docs/reference/runbook.md#nodemendnotificationsdropped

      - alert: NodemendHistoryDown
        expr: last_over_time(max(nodemend_history_recording)[5m:30s]) == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The history has not been recorded for 5 minutes, since no API runs or its database is away or full.
          runbook: docs/reference/runbook.md#nodemendhistorydown

      - alert: NodemendHistoryGap
        expr: time() - last_over_time((max(nodemend_history_gap_timestamp_seconds) > 0)[5m:30s]) < 3600
        labels:
          severity: warning
        annotations:
          summary: In the last hour the history got a gap of over a minute, which nothing can fill.
          runbook: docs/reference/runbook.md#nodemendhistorygap
