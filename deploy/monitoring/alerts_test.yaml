# Run with `make alerts`. A sample is a minute; "1x9" is ten samples and "_x9" is nine that are missing.
# Instance a leads first. Where it goes stale and b begins, the leader has changed.
rule_files: [alerts.yaml]
evaluation_interval: 1m
tests:
  - name: a failover is not a lack of leader
    interval: 1m
    input_series:
      - series: nodemend_leader{instance="a"}
        values: 1x9 stale
      - series: nodemend_leader{instance="b"}
        values: 0x11 1x20
    alert_rule_test:
      - {eval_time: 9m, alertname: NodemendNoLeader, exp_alerts: []}
      - {eval_time: 11m, alertname: NodemendNoLeader, exp_alerts: []}
      - {eval_time: 16m, alertname: NodemendNoLeader, exp_alerts: []}
      - {eval_time: 30m, alertname: NodemendNoLeader, exp_alerts: []}

  - name: only a standby is left, until it takes over
    interval: 1m
    input_series:
      - series: nodemend_leader{instance="a"}
        values: 1x9 stale
      - series: nodemend_leader{instance="b"}
        values: 0x19 1x9
    alert_rule_test:
      - {eval_time: 14m, alertname: NodemendNoLeader, exp_alerts: []}
      - eval_time: 15m
        alertname: NodemendNoLeader
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No nodemend controller leads, or the leader cannot be scraped.
              runbook: docs/reference/runbook.md#nodemendnoleader
      - {eval_time: 20m, alertname: NodemendNoLeader, exp_alerts: []}

  - name: no controller can be scraped
    interval: 1m
    input_series:
      - series: nodemend_leader{instance="a"}
        values: 1x9 stale
      - series: nodemend_leader{instance="b"}
        values: 0x9 stale
    alert_rule_test:
      - {eval_time: 14m, alertname: NodemendNoLeader, exp_alerts: []}
      - eval_time: 15m
        alertname: NodemendNoLeader
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No nodemend controller leads, or the leader cannot be scraped.
              runbook: docs/reference/runbook.md#nodemendnoleader

  - name: no worker consumes across a failover, then no longer
    interval: 1m
    input_series:
      - series: nodemend_workers{instance="a"}
        values: 2x9 0x1 stale
      - series: nodemend_workers{instance="b"}
        values: _x14 0x5 2x9
    alert_rule_test:
      - {eval_time: 9m, alertname: NodemendNoWorkers, exp_alerts: []}
      - {eval_time: 14m, alertname: NodemendNoWorkers, exp_alerts: []}
      - eval_time: 15m
        alertname: NodemendNoWorkers
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No nodemend worker consumes, so no run advances.
              runbook: docs/reference/runbook.md#nodemendnoworkers
      - {eval_time: 20m, alertname: NodemendNoWorkers, exp_alerts: []}
      - {eval_time: 30m, alertname: NodemendNoWorkers, exp_alerts: []}

  - name: no worker consumes for a moment before a failover
    interval: 1m
    input_series:
      - series: nodemend_workers{instance="a"}
        values: 2x9 0 stale
      - series: nodemend_workers{instance="b"}
        values: _x13 2x9
    alert_rule_test:
      - {eval_time: 12m, alertname: NodemendNoWorkers, exp_alerts: []}
      - {eval_time: 15m, alertname: NodemendNoWorkers, exp_alerts: []}
      - {eval_time: 20m, alertname: NodemendNoWorkers, exp_alerts: []}

  - name: the breaker is open across a failover, then no longer
    interval: 1m
    input_series:
      - series: nodemend_breaker_open{instance="a"}
        values: 0x9 1x1 stale
      - series: nodemend_breaker_open{instance="b"}
        values: _x14 1x5 0x9
    alert_rule_test:
      - {eval_time: 9m, alertname: NodemendBreakerOpen, exp_alerts: []}
      - {eval_time: 14m, alertname: NodemendBreakerOpen, exp_alerts: []}
      - eval_time: 15m
        alertname: NodemendBreakerOpen
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: More nodes are unhealthy than budget.max_unhealthy allows, so the breaker is open.
              runbook: docs/reference/runbook.md#nodemendbreakeropen
      - {eval_time: 20m, alertname: NodemendBreakerOpen, exp_alerts: []}
      - {eval_time: 30m, alertname: NodemendBreakerOpen, exp_alerts: []}

  - name: the breaker is open for a moment before a failover
    interval: 1m
    input_series:
      - series: nodemend_breaker_open{instance="a"}
        values: 0x9 1 stale
      - series: nodemend_breaker_open{instance="b"}
        values: _x13 0x9
    alert_rule_test:
      - {eval_time: 12m, alertname: NodemendBreakerOpen, exp_alerts: []}
      - {eval_time: 15m, alertname: NodemendBreakerOpen, exp_alerts: []}
      - {eval_time: 20m, alertname: NodemendBreakerOpen, exp_alerts: []}

  - name: nodes have failed across a failover, then no longer
    interval: 1m
    input_series:
      - series: nodemend_runs{state="failed", instance="a"}
        values: 0x9 2x1 stale
      - series: nodemend_runs{state="failed", instance="b"}
        values: _x14 2x5 0x9
      - series: nodemend_runs{state="held", instance="b"}
        values: _x14 7x20
    alert_rule_test:
      - {eval_time: 9m, alertname: NodemendFailedNodes, exp_alerts: []}
      - {eval_time: 14m, alertname: NodemendFailedNodes, exp_alerts: []}
      - eval_time: 15m
        alertname: NodemendFailedNodes
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "Nodes whose run failed and that wait for a person: 2."
              runbook: docs/reference/runbook.md#nodemendfailednodes
      - {eval_time: 20m, alertname: NodemendFailedNodes, exp_alerts: []}
      - {eval_time: 30m, alertname: NodemendFailedNodes, exp_alerts: []}

  - name: nodes have failed for a moment before a failover
    interval: 1m
    input_series:
      - series: nodemend_runs{state="failed", instance="a"}
        values: 0x9 2 stale
      - series: nodemend_runs{state="failed", instance="b"}
        values: _x13 0x9
    alert_rule_test:
      - {eval_time: 12m, alertname: NodemendFailedNodes, exp_alerts: []}
      - {eval_time: 15m, alertname: NodemendFailedNodes, exp_alerts: []}
      - {eval_time: 20m, alertname: NodemendFailedNodes, exp_alerts: []}

  - name: a node stays held, another is lost, and a watch stays broken
    interval: 1m
    input_series:
      - series: nodemend_runs{state="held", instance="a"}
        values: 0x9 1x80
      - series: nodemend_budget_lost{instance="a"}
        values: 0x9 2x80
      - series: nodemend_set_aside{instance="a"}
        values: 0x9 1x80
    alert_rule_test:
      - {eval_time: 69m, alertname: NodemendHeldNodes, exp_alerts: []}
      - eval_time: 71m
        alertname: NodemendHeldNodes
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "Nodes that are held, keep their places and wait for a person: 1."
              runbook: docs/reference/runbook.md#nodemendheldnodes
      - {eval_time: 14m, alertname: NodemendLostNodes, exp_alerts: []}
      - eval_time: 16m
        alertname: NodemendLostNodes
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: "Nodes that nodemend took and that never came back: 2."
              runbook: docs/reference/runbook.md#nodemendlostnodes
      - {eval_time: 24m, alertname: NodemendSetAside, exp_alerts: []}
      - eval_time: 26m
        alertname: NodemendSetAside
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "Watches, nodes or inputs that nodemend goes on without: 1."
              runbook: docs/reference/runbook.md#nodemendsetaside

  - name: an alert names no node
    interval: 1m
    input_series:
      - series: nodemend_alerts_without_node_total{instance="a"}
        values: 0x9 1x80
    alert_rule_test:
      - {eval_time: 9m, alertname: NodemendUnknownNodes, exp_alerts: []}
      - eval_time: 11m
        alertname: NodemendUnknownNodes
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: In the last hour an alert or a health event named no node, or none that nodemend could match.
              runbook: docs/reference/runbook.md#nodemendunknownnodes
      - {eval_time: 75m, alertname: NodemendUnknownNodes, exp_alerts: []}

  - name: a timeout that only the next leader shows
    interval: 1m
    input_series:
      - series: nodemend_stage_timeouts_total{stage="drain", instance="a"}
        values: 3x9 stale
      - series: nodemend_stage_timeouts_total{stage="drain", instance="b"}
        values: _x12 4x70
    alert_rule_test:
      - {eval_time: 11m, alertname: NodemendStageTimeouts, exp_alerts: []}
      - eval_time: 12m
        alertname: NodemendStageTimeouts
        exp_alerts:
          - exp_labels: {severity: warning, stage: drain}
            exp_annotations:
              summary: Stage drain passed its deadline in the last 15 minutes.
              runbook: docs/reference/runbook.md#nodemendstagetimeouts
      - eval_time: 23m
        alertname: NodemendStageTimeouts
        exp_alerts:
          - exp_labels: {severity: warning, stage: drain}
            exp_annotations:
              summary: Stage drain passed its deadline in the last 15 minutes.
              runbook: docs/reference/runbook.md#nodemendstagetimeouts
      - {eval_time: 28m, alertname: NodemendStageTimeouts, exp_alerts: []}

  - name: a timeout of long ago is not news after a failover, or after Redis is lost
    interval: 1m
    input_series:
      - series: nodemend_stage_timeouts_total{stage="drain", instance="a"}
        values: 3x9 stale
      - series: nodemend_stage_timeouts_total{stage="drain", instance="b"}
        values: _x12 3x7 0x9
    alert_rule_test:
      - {eval_time: 13m, alertname: NodemendStageTimeouts, exp_alerts: []}
      - {eval_time: 19m, alertname: NodemendStageTimeouts, exp_alerts: []}
      - {eval_time: 25m, alertname: NodemendStageTimeouts, exp_alerts: []}

  - name: a timeout is not repeated when the first leader returns
    interval: 1m
    input_series:
      - series: nodemend_stage_timeouts_total{stage="drain", instance="a"}
        values: 3x9 stale _x1 4x35
      - series: nodemend_stage_timeouts_total{stage="drain", instance="b"}
        values: _x10 4x1 stale
    alert_rule_test:
      - eval_time: 12m
        alertname: NodemendStageTimeouts
        exp_alerts:
          - exp_labels: {severity: warning, stage: drain}
            exp_annotations:
              summary: Stage drain passed its deadline in the last 15 minutes.
              runbook: docs/reference/runbook.md#nodemendstagetimeouts
      - {eval_time: 26m, alertname: NodemendStageTimeouts, exp_alerts: []}

  - name: poison that only the next leader shows
    interval: 1m
    input_series:
      - series: nodemend_intake_poison_total{instance="a"}
        values: 3x9 stale
      - series: nodemend_intake_poison_total{instance="b"}
        values: _x12 4x70
    alert_rule_test:
      - {eval_time: 11m, alertname: NodemendIntakePoison, exp_alerts: []}
      - eval_time: 12m
        alertname: NodemendIntakePoison
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The controller set aside a request or health event that it could not use in the last hour.
              runbook: docs/reference/runbook.md#nodemendintakepoison
      - eval_time: 68m
        alertname: NodemendIntakePoison
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The controller set aside a request or health event that it could not use in the last hour.
              runbook: docs/reference/runbook.md#nodemendintakepoison
      - {eval_time: 73m, alertname: NodemendIntakePoison, exp_alerts: []}

  - name: poison of long ago is not news after a failover, or after Redis is lost
    interval: 1m
    input_series:
      - series: nodemend_intake_poison_total{instance="a"}
        values: 3x9 stale
      - series: nodemend_intake_poison_total{instance="b"}
        values: _x12 3x7 0x9
    alert_rule_test:
      - {eval_time: 13m, alertname: NodemendIntakePoison, exp_alerts: []}
      - {eval_time: 19m, alertname: NodemendIntakePoison, exp_alerts: []}
      - {eval_time: 25m, alertname: NodemendIntakePoison, exp_alerts: []}

  - name: poison is not repeated when the first leader returns
    interval: 1m
    input_series:
      - series: nodemend_intake_poison_total{instance="a"}
        values: 3x9 stale _x1 4x80
      - series: nodemend_intake_poison_total{instance="b"}
        values: _x10 4x1 stale
    alert_rule_test:
      - eval_time: 12m
        alertname: NodemendIntakePoison
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The controller set aside a request or health event that it could not use in the last hour.
              runbook: docs/reference/runbook.md#nodemendintakepoison
      - {eval_time: 71m, alertname: NodemendIntakePoison, exp_alerts: []}

  - name: errors go on across a failover, then stop
    interval: 1m
    input_series:
      - series: nodemend_stage_errors_total{stage="remediate", instance="a"}
        values: 0x4 2+2x4 stale
      - series: nodemend_stage_errors_total{stage="remediate", instance="b"}
        values: _x12 16+2x17 50x20
    alert_rule_test:
      - {eval_time: 24m, alertname: NodemendStageErrors, exp_alerts: []}
      - eval_time: 25m
        alertname: NodemendStageErrors
        exp_alerts:
          - exp_labels: {severity: warning, stage: remediate}
            exp_annotations:
              summary: Stage remediate keeps meeting errors of the API server or a provider.
              runbook: docs/reference/runbook.md#nodemendstageerrors
      - {eval_time: 41m, alertname: NodemendStageErrors, exp_alerts: []}

  - name: a burst of errors before a failover
    interval: 1m
    input_series:
      - series: nodemend_stage_errors_total{stage="remediate", instance="a"}
        values: 0x4 20 40x3 stale
      - series: nodemend_stage_errors_total{stage="remediate", instance="b"}
        values: _x12 40x30
    alert_rule_test:
      - {eval_time: 7m, alertname: NodemendStageErrors, exp_alerts: []}
      - {eval_time: 25m, alertname: NodemendStageErrors, exp_alerts: []}
      - {eval_time: 32m, alertname: NodemendStageErrors, exp_alerts: []}

  - name: refusals go on across a failover, then stop
    interval: 1m
    input_series:
      - series: nodemend_intake_refused_total{status="401", instance="a"}
        values: 0x4 2+2x4 stale
      - series: nodemend_intake_refused_total{status="401", instance="b"}
        values: _x12 16+2x17 50x20
    alert_rule_test:
      - {eval_time: 19m, alertname: NodemendIntakeRefusing, exp_alerts: []}
      - eval_time: 20m
        alertname: NodemendIntakeRefusing
        exp_alerts:
          - exp_labels: {severity: warning, status: "401"}
            exp_annotations:
              summary: Intake keeps refusing health events with status 401.
              runbook: docs/reference/runbook.md#nodemendintakerefusing
      - {eval_time: 41m, alertname: NodemendIntakeRefusing, exp_alerts: []}

  - name: a burst of refusals before a failover
    interval: 1m
    input_series:
      - series: nodemend_intake_refused_total{status="401", instance="a"}
        values: 0x4 20 40x3 stale
      - series: nodemend_intake_refused_total{status="401", instance="b"}
        values: _x12 40x30
    alert_rule_test:
      - {eval_time: 7m, alertname: NodemendIntakeRefusing, exp_alerts: []}
      - {eval_time: 20m, alertname: NodemendIntakeRefusing, exp_alerts: []}
      - {eval_time: 27m, alertname: NodemendIntakeRefusing, exp_alerts: []}

  - name: a run waits for the budget across a failover, then starts
    interval: 1m
    input_series:
      - series: nodemend_queue_age_seconds{code="BudgetFull", instance="a"}
        values: 21360+60x19 stale
      - series: nodemend_queue_age_seconds{code="BudgetFull", instance="b"}
        values: _x22 22680+60x17 0x9
    alert_rule_test:
      - {eval_time: 34m, alertname: NodemendQueueOld, exp_alerts: []}
      - eval_time: 35m
        alertname: NodemendQueueOld
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: A run has been queued for more than 6 hours.
              runbook: docs/reference/runbook.md#nodemendqueueold
      - {eval_time: 40m, alertname: NodemendQueueOld, exp_alerts: []}

  - name: old runs that wait for a window, a pause or the breaker, and a young one
    interval: 1m
    input_series:
      - series: nodemend_queue_age_seconds{code="OutsideWindow", instance="a"}
        values: 90000+60x60
      - series: nodemend_queue_age_seconds{code="Paused", instance="a"}
        values: 90000+60x60
      - series: nodemend_queue_age_seconds{code="BreakerOpen", instance="a"}
        values: 90000+60x60
      - series: nodemend_queue_age_seconds{code="GroupFull", instance="a"}
        values: 0+60x60
    alert_rule_test:
      - {eval_time: 60m, alertname: NodemendQueueOld, exp_alerts: []}

  - name: a pause lasts across a failover, then ends
    interval: 1m
    input_series:
      - series: nodemend_paused{instance="a"}
        values: 0x9 1x109 stale
      - series: nodemend_paused{instance="b"}
        values: _x122 1x137 0x9
    alert_rule_test:
      - {eval_time: 249m, alertname: NodemendPausedLong, exp_alerts: []}
      - eval_time: 250m
        alertname: NodemendPausedLong
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: nodemend has been paused for more than 4 hours.
              runbook: docs/reference/runbook.md#nodemendpausedlong
      - {eval_time: 260m, alertname: NodemendPausedLong, exp_alerts: []}

  - name: a backlog lasts across a failover, then drains
    interval: 1m
    input_series:
      - series: nodemend_intake_backlog{instance="a"}
        values: 0x4 500x4 stale
      - series: nodemend_intake_backlog{instance="b"}
        values: _x12 500x7 3x20
    alert_rule_test:
      - {eval_time: 14m, alertname: NodemendIntakeBacklog, exp_alerts: []}
      - eval_time: 15m
        alertname: NodemendIntakeBacklog
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "Requests and health events that wait for the controller: 500."
              runbook: docs/reference/runbook.md#nodemendintakebacklog
      - {eval_time: 20m, alertname: NodemendIntakeBacklog, exp_alerts: []}
      - {eval_time: 35m, alertname: NodemendIntakeBacklog, exp_alerts: []}

  - name: the next leader drains what a failover left
    interval: 1m
    input_series:
      - series: nodemend_intake_backlog{instance="a"}
        values: 0x9 stale
      - series: nodemend_intake_backlog{instance="b"}
        values: _x12 500x1 0x20
    alert_rule_test:
      - {eval_time: 13m, alertname: NodemendIntakeBacklog, exp_alerts: []}
      - {eval_time: 22m, alertname: NodemendIntakeBacklog, exp_alerts: []}

  - name: nodemend_power_on_owed rises, and falls again
    interval: 1m
    input_series:
      - series: nodemend_power_on_owed{instance="a"}
        values: 0x4 2x9 0x9
    alert_rule_test:
      - {eval_time: 9m, alertname: NodemendPowerOnOwed, exp_alerts: []}
      - eval_time: 10m
        alertname: NodemendPowerOnOwed
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: "Machines that nodemend may have powered off, and cannot power on: 2."
              runbook: docs/reference/runbook.md#nodemendpoweronowed
      - {eval_time: 16m, alertname: NodemendPowerOnOwed, exp_alerts: []}

  - name: a fenced machine is left off for a while
    interval: 1m
    input_series:
      - series: nodemend_machines_left_off{instance="a"}
        values: 0x4 1x9 0x9
    alert_rule_test:
      - {eval_time: 6m, alertname: NodemendMachineLeftOff, exp_alerts: []}
      - eval_time: 7m
        alertname: NodemendMachineLeftOff
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: "Fenced machines that are off, and that nothing will power on: 1."
              runbook: docs/reference/runbook.md#nodemendmachineleftoff
      - {eval_time: 16m, alertname: NodemendMachineLeftOff, exp_alerts: []}

  - name: one fence frees its pods, and a later one finds no proof
    interval: 1m
    input_series:
      - series: nodemend_fences_total{instance="a", result="freed"}
        values: 0x1 1x38
      - series: nodemend_fences_total{instance="a", result="no_proof"}
        values: 0x9 1x30
    alert_rule_test:
      - {eval_time: 9m, alertname: NodemendFenceUnproved, exp_alerts: []}
      - eval_time: 10m
        alertname: NodemendFenceUnproved
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: A dead node could not be proved off in the last 15 minutes, so its pods have not failed over.
              runbook: docs/reference/runbook.md#nodemendfenceunproved
      - {eval_time: 26m, alertname: NodemendFenceUnproved, exp_alerts: []}

  - name: nodemend_nodes_parked rises, and falls again
    interval: 1m
    input_series:
      - series: nodemend_nodes_parked{instance="a"}
        values: 0x4 2x9 0x9
    alert_rule_test:
      - {eval_time: 9m, alertname: NodemendParkedNodes, exp_alerts: []}
      - eval_time: 10m
        alertname: NodemendParkedNodes
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "Nodes that the engine has parked for repair: 2."
              runbook: docs/reference/runbook.md#nodemendparkednodes
      - {eval_time: 16m, alertname: NodemendParkedNodes, exp_alerts: []}

  - name: the breaker of one pool is open for a while
    interval: 1m
    input_series:
      - series: nodemend_pool_breaker_open{instance="a", pool="h100"}
        values: 0x4 1x9 0x9
      - series: nodemend_pool_breaker_open{instance="a", pool="default"}
        values: 0x24
    alert_rule_test:
      - {eval_time: 9m, alertname: NodemendPoolBreakerOpen, exp_alerts: []}
      - eval_time: 10m
        alertname: NodemendPoolBreakerOpen
        exp_alerts:
          - exp_labels: {severity: critical, pool: h100}
            exp_annotations:
              summary: The breaker of the pool h100 is open.
              runbook: docs/reference/runbook.md#nodemendpoolbreakeropen
      - {eval_time: 16m, alertname: NodemendPoolBreakerOpen, exp_alerts: []}

  - name: a Job cannot start for the first time, and later again
    interval: 1m
    input_series:
      - series: nodemend_workers{instance="a"}
        values: 2x170
      - series: nodemend_jobs_total{instance="a", name="logs", result="not_started"}
        values: _x10 1x89 2x70
      - series: nodemend_jobs_total{instance="a", name="burn-in", result="failed"}
        values: _x5 1+1x165
    alert_rule_test:
      - {eval_time: 9m, alertname: NodemendJobCannotStart, exp_alerts: []}
      - eval_time: 10m
        alertname: NodemendJobCannotStart
        exp_alerts:
          - exp_labels: {severity: warning, name: logs, result: not_started}
            exp_annotations:
              summary: In the last hour the Job logs ended as not_started, so it did not do its work.
              runbook: docs/reference/runbook.md#nodemendjobcannotstart
      - eval_time: 65m
        alertname: NodemendJobCannotStart
        exp_alerts:
          - exp_labels: {severity: warning, name: logs, result: not_started}
            exp_annotations:
              summary: In the last hour the Job logs ended as not_started, so it did not do its work.
              runbook: docs/reference/runbook.md#nodemendjobcannotstart
      - {eval_time: 71m, alertname: NodemendJobCannotStart, exp_alerts: []}
      - {eval_time: 99m, alertname: NodemendJobCannotStart, exp_alerts: []}
      - eval_time: 100m
        alertname: NodemendJobCannotStart
        exp_alerts:
          - exp_labels: {severity: warning, name: logs, result: not_started}
            exp_annotations:
              summary: In the last hour the Job logs ended as not_started, so it did not do its work.
              runbook: docs/reference/runbook.md#nodemendjobcannotstart
      - {eval_time: 165m, alertname: NodemendJobCannotStart, exp_alerts: []}

  - name: an old count of Jobs is not new to a new Prometheus, after a failover, or when Redis loses it
    interval: 1m
    input_series:
      - series: nodemend_workers{instance="a"}
        values: 2x9 stale
      - series: nodemend_workers{instance="b"}
        values: _x20 2x30
      - series: nodemend_jobs_total{instance="a", name="logs", result="not_started"}
        values: 3x9 stale
      - series: nodemend_jobs_total{instance="b", name="logs", result="not_started"}
        values: _x20 3x9 stale
    alert_rule_test:
      - {eval_time: 0m, alertname: NodemendJobCannotStart, exp_alerts: []}
      - {eval_time: 9m, alertname: NodemendJobCannotStart, exp_alerts: []}
      - {eval_time: 15m, alertname: NodemendJobCannotStart, exp_alerts: []}
      - {eval_time: 21m, alertname: NodemendJobCannotStart, exp_alerts: []}
      - {eval_time: 31m, alertname: NodemendJobCannotStart, exp_alerts: []}
      - {eval_time: 50m, alertname: NodemendJobCannotStart, exp_alerts: []}

  - name: a Job is lost during a failover
    interval: 1m
    input_series:
      - series: nodemend_workers{instance="a"}
        values: 2x9 stale
      - series: nodemend_workers{instance="b"}
        values: _x13 2x9
      - series: nodemend_jobs_total{instance="b", name="burn-in", result="lost"}
        values: _x13 1x9
    alert_rule_test:
      - {eval_time: 12m, alertname: NodemendJobCannotStart, exp_alerts: []}
      - eval_time: 13m
        alertname: NodemendJobCannotStart
        exp_alerts:
          - exp_labels: {severity: warning, name: burn-in, result: lost}
            exp_annotations:
              summary: In the last hour the Job burn-in ended as lost, so it did not do its work.
              runbook: docs/reference/runbook.md#nodemendjobcannotstart

  - name: a receiver is down across a failover, while a chat only waits for its digests
    interval: 1m
    input_series:
      - series: nodemend_notification_age_seconds{instance="a", receiver="tickets"}
        values: 0+60x7 stale
      - series: nodemend_notification_age_seconds{instance="b", receiver="tickets"}
        values: _x10 600+60x4 0x9
      - series: nodemend_notification_age_seconds{instance="a", receiver="chat"}
        values: 125x7 stale
      - series: nodemend_notification_age_seconds{instance="b", receiver="chat"}
        values: _x10 125x14
    alert_rule_test:
      - {eval_time: 10m, alertname: NodemendReceiverDown, exp_alerts: []}
      - eval_time: 11m
        alertname: NodemendReceiverDown
        exp_alerts:
          - exp_labels: {severity: warning, receiver: tickets}
            exp_annotations:
              summary: Notifications have waited 10 minutes for the receiver tickets.
              runbook: docs/reference/runbook.md#nodemendreceiverdown
      - {eval_time: 15m, alertname: NodemendReceiverDown, exp_alerts: []}

  - name: a notification is refused during a failover, and an old count stays quiet
    interval: 1m
    input_series:
      - series: nodemend_notifications_dropped_total{instance="a", receiver="tickets", why="refused"}
        values: 0x9 stale
      - series: nodemend_notifications_dropped_total{instance="b", receiver="tickets", why="refused"}
        values: _x12 1x70
      - series: nodemend_notifications_dropped_total{instance="a", receiver="tickets", why="queue_full"}
        values: 7x9 stale
      - series: nodemend_notifications_dropped_total{instance="b", receiver="tickets", why="queue_full"}
        values: _x12 7x70
    alert_rule_test:
      - {eval_time: 11m, alertname: NodemendNotificationsDropped, exp_alerts: []}
      - eval_time: 12m
        alertname: NodemendNotificationsDropped
        exp_alerts:
          - exp_labels: {severity: warning, receiver: tickets, why: refused}
            exp_annotations:
              summary: In the last hour notifications for tickets were dropped (refused).
              runbook: docs/reference/runbook.md#nodemendnotificationsdropped
      - {eval_time: 75m, alertname: NodemendNotificationsDropped, exp_alerts: []}

  - name: the database is away across a failover, and leaves a gap
    interval: 1m
    input_series:
      - series: nodemend_history_recording{instance="a"}
        values: 1 1 0x2 stale
      - series: nodemend_history_recording{instance="b"}
        values: _x6 0x3 1x70
      - series: nodemend_history_gap_timestamp_seconds{instance="b"}
        values: _x6 0x3 600x70
    alert_rule_test:
      - {eval_time: 6m, alertname: NodemendHistoryDown, exp_alerts: []}
      - eval_time: 8m
        alertname: NodemendHistoryDown
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The history has not been recorded for 5 minutes, since no API runs or its database is away or full.
              runbook: docs/reference/runbook.md#nodemendhistorydown
      - {eval_time: 11m, alertname: NodemendHistoryDown, exp_alerts: []}
      - {eval_time: 8m, alertname: NodemendHistoryGap, exp_alerts: []}
      - eval_time: 11m
        alertname: NodemendHistoryGap
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: In the last hour the history got a gap of over a minute, which nothing can fill.
              runbook: docs/reference/runbook.md#nodemendhistorygap
      - {eval_time: 71m, alertname: NodemendHistoryGap, exp_alerts: []}
