# Alerts about Landfall itself, for when it cannot send its own. Jobs are named `landfall…`.
groups:
  - name: landfall
    rules:
      - alert: LandfallNodeDown
        expr: up{job=~"landfall.*"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped."

      - alert: LandfallHasNoLeader
        expr: count by (job) (up{job=~"landfall.*"}) unless sum by (job) (landfall_leader) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No node leads, so nothing starts and Landfall sends no alerts."

      - alert: LandfallHasSeveralLeaders
        expr: sum by (job) (landfall_leader) > 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Several nodes lead. They may not share one database."

      - alert: LandfallStalled
        expr: landfall_stalled == 1 or time() - landfall_last_progress_timestamp_seconds > 120
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} makes no progress. `landfall status` gives the cause."

      - alert: LandfallStoreSlow
        expr: landfall_metrics_complete == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The store does not answer {{ $labels.instance }} in time, so metrics are missing."

      - alert: LandfallForecastStale
        expr: >-
          max by (job) (landfall_leader) == 1
          unless max by (job) (time() - landfall_forecast_timestamp_seconds) < 900
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "There is no recent forecast, so SLAs at risk go unnoticed."

      - alert: LandfallOutboxStuck
        expr: max by (job) (landfall_alert_outbox_oldest_age_seconds) > 600
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "A message has waited over ten minutes. See `landfall alerts deliveries`."

      - alert: LandfallDeliveriesFailing
        expr: >-
          sum by (job, channel) (increase(landfall_alert_deliveries_total{status="failed"}[30m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "Messages by {{ $labels.channel }} were given up. See `landfall alerts deliveries`."

      - alert: LandfallWorkerUnwell
        expr: >-
          max by (job, worker) (landfall_worker_state{state=~"lost|silent|faulty|low_on_memory"})
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The worker {{ $labels.worker }} takes no work. See `landfall workers`."

      - alert: LandfallWorkerDiskFilling
        expr: >-
          max by (job, worker) (landfall_worker_disk_free_bytes / landfall_worker_disk_size_bytes) < 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Under 5% of the disk of {{ $labels.worker }} is free."

      - alert: LandfallReleaseHasProblems
        expr: max by (job) (landfall_release_problems) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The current release has invalid files. See `landfall status`."

      - alert: LandfallApiErrors
        expr: >-
          sum by (job) (rate(landfall_http_requests_total{code=~"5..", operation!="get_health"}[10m]))
          / sum by (job) (rate(landfall_http_requests_total[10m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Over 5% of requests fail. See the service's log."
