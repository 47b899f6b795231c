# promtool test rules landfall.rules.test.yml
# Each rule is quiet at first, and then fires for what has gone wrong and nothing else.
rule_files: [landfall.rules.yml]

tests:
  - interval: 1m
    input_series:
      - series: up{job="landfall", instance="a"}
        values: 1 1 0x30
      - series: up{job="landfall", instance="b"}
        values: 1x32
    alert_rule_test:
      - {alertname: LandfallNodeDown, eval_time: 3m}
      - alertname: LandfallNodeDown
        eval_time: 30m
        exp_alerts:
          - exp_labels: {job: landfall, instance: a, severity: warning}
            exp_annotations:
              summary: "a cannot be scraped."

  - interval: 1m
    input_series:
      - series: up{job="landfall", instance="a"}
        values: 1 1 0x30
      - series: landfall_leader{job="landfall", instance="a"}
        values: 1 1 stale
      - series: up{job="landfall-other", instance="b"}
        values: 1x32
      - series: landfall_leader{job="landfall-other", instance="b"}
        values: 1x32
    alert_rule_test:
      - {alertname: LandfallHasNoLeader, eval_time: 3m}
      - alertname: LandfallHasNoLeader
        eval_time: 30m
        exp_alerts:
          - exp_labels: {job: landfall, severity: critical}
            exp_annotations:
              summary: "No node leads, so nothing starts and Landfall sends no alerts."

  - interval: 1m
    input_series:
      - series: landfall_leader{job="landfall", instance="a"}
        values: 1x32
      - series: landfall_leader{job="landfall", instance="b"}
        values: 0 0 1x30
    alert_rule_test:
      - {alertname: LandfallHasSeveralLeaders, eval_time: 3m}
      - alertname: LandfallHasSeveralLeaders
        eval_time: 30m
        exp_alerts:
          - exp_labels: {job: landfall, severity: critical}
            exp_annotations:
              summary: "Several nodes lead. They may not share one database."

  - interval: 1m
    input_series:
      - series: landfall_stalled{job="landfall", instance="a"}
        values: 0x32
      - series: landfall_last_progress_timestamp_seconds{job="landfall", instance="a"}
        values: 0 60x31
      - series: landfall_last_progress_timestamp_seconds{job="landfall", instance="b"}
        values: 0+60x32
    alert_rule_test:
      - {alertname: LandfallStalled, eval_time: 3m}
      - alertname: LandfallStalled
        eval_time: 30m
        exp_alerts:
          - exp_labels: {job: landfall, instance: a, severity: critical}
            exp_annotations:
              summary: "a makes no progress. `landfall status` gives the cause."

  - interval: 1m
    input_series:
      - series: landfall_metrics_complete{job="landfall", instance="a"}
        values: 1 1 0x30
    alert_rule_test:
      - {alertname: LandfallStoreSlow, eval_time: 3m}
      - alertname: LandfallStoreSlow
        eval_time: 30m
        exp_alerts:
          - exp_labels: {job: landfall, instance: a, severity: warning}
            exp_annotations:
              summary: "The store does not answer a in time, so metrics are missing."

  - interval: 1m
    input_series:
      - series: landfall_leader{job="landfall", instance="a"}
        values: 1x32
      - series: landfall_forecast_timestamp_seconds{job="landfall", instance="a"}
        values: 0x32
      - series: landfall_leader{job="landfall-other", instance="b"}
        values: 1x32
      - series: landfall_forecast_timestamp_seconds{job="landfall-other", instance="b"}
        values: 0+60x32
    alert_rule_test:
      - {alertname: LandfallForecastStale, eval_time: 3m}
      - alertname: LandfallForecastStale
        eval_time: 30m
        exp_alerts:
          - exp_labels: {job: landfall, severity: warning}
            exp_annotations:
              summary: "There is no recent forecast, so SLAs at risk go unnoticed."

  - interval: 1m
    input_series:
      - series: landfall_alert_outbox_oldest_age_seconds{job="landfall", instance="a"}
        values: 0+60x32
    alert_rule_test:
      - {alertname: LandfallOutboxStuck, eval_time: 3m}
      - alertname: LandfallOutboxStuck
        eval_time: 30m
        exp_alerts:
          - exp_labels: {job: landfall, severity: critical}
            exp_annotations:
              summary: "A message has waited over ten minutes. See `landfall alerts deliveries`."

  - interval: 1m
    input_series:
      - series: landfall_alert_deliveries_total{job="landfall", channel="slack", status="failed"}
        values: 0x10 1x22
      - series: landfall_alert_deliveries_total{job="landfall", channel="email", status="sent"}
        values: 0+1x32
    alert_rule_test:
      - {alertname: LandfallDeliveriesFailing, eval_time: 3m}
      - alertname: LandfallDeliveriesFailing
        eval_time: 30m
        exp_alerts:
          - exp_labels: {job: landfall, channel: slack, severity: warning}
            exp_annotations:
              summary: "Messages by slack were given up. See `landfall alerts deliveries`."

  - interval: 1m
    input_series:
      - series: landfall_worker_state{job="landfall", worker="w1", state="lost"}
        values: _ _ 1x30
      - series: landfall_worker_state{job="landfall", worker="w2", state="drained"}
        values: 1x32
    alert_rule_test:
      - {alertname: LandfallWorkerUnwell, eval_time: 3m}
      - alertname: LandfallWorkerUnwell
        eval_time: 30m
        exp_alerts:
          - exp_labels: {job: landfall, worker: w1, severity: warning}
            exp_annotations:
              summary: "The worker w1 takes no work. See `landfall workers`."

  - interval: 1m
    input_series:
      - series: landfall_worker_disk_free_bytes{job="landfall", worker="w1"}
        values: 50 50 4x30
      - series: landfall_worker_disk_size_bytes{job="landfall", worker="w1"}
        values: 100x32
    alert_rule_test:
      - {alertname: LandfallWorkerDiskFilling, eval_time: 3m}
      - alertname: LandfallWorkerDiskFilling
        eval_time: 30m
        exp_alerts:
          - exp_labels: {job: landfall, worker: w1, severity: warning}
            exp_annotations:
              summary: "Under 5% of the disk of w1 is free."

  - interval: 1m
    input_series:
      - series: landfall_release_problems{job="landfall", instance="a"}
        values: 0 0 2x30
    alert_rule_test:
      - {alertname: LandfallReleaseHasProblems, eval_time: 3m}
      - alertname: LandfallReleaseHasProblems
        eval_time: 30m
        exp_alerts:
          - exp_labels: {job: landfall, severity: warning}
            exp_annotations:
              summary: "The current release has invalid files. See `landfall status`."

  - interval: 1m
    input_series:
      - series: landfall_http_requests_total{job="landfall", operation="list_runs", code="200"}
        values: 0+10x32
      - series: landfall_http_requests_total{job="landfall", operation="list_runs", code="503"}
        values: 0 0 0+2x30
    alert_rule_test:
      - {alertname: LandfallApiErrors, eval_time: 3m}
      - alertname: LandfallApiErrors
        eval_time: 30m
        exp_alerts:
          - exp_labels: {job: landfall, severity: warning}
            exp_annotations:
              summary: "Over 5% of requests fail. See the service's log."
